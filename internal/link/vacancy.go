package link

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A controller that knows of no leader hangs up on gRPC, so that the client
// moves on to the next. Only a client that offers this protocol is told why.
const (
	vacancyProtocol = "tug-vacancy"
	vacancyTimeout  = 2 * time.Second
	maxVacancy      = 16 << 10
)

// TellVacancy answers AskVacancy on a new connection, if its client has a certificate of the cluster.
func TellVacancy(ctx context.Context, conn net.Conn, server *tls.Config, vacancy *tugv1.Vacancy) {
	ctx, cancel := context.WithTimeout(ctx, vacancyTimeout)
	defer cancel()
	config := server.Clone()
	config.NextProtos, config.ClientAuth = []string{vacancyProtocol}, tls.RequireAndVerifyClientCert
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if !slices.Contains(hello.SupportedProtos, vacancyProtocol) {
			_ = conn.Close() // An alert would read as a refusal of the client.
			return nil, errors.ErrUnsupported
		}
		return nil, nil
	}
	secure := tls.Server(conn, config)
	defer secure.Close()
	if data, err := proto.Marshal(vacancy); err == nil && secure.HandshakeContext(ctx) == nil {
		_, _ = secure.Write(data)
	}
}

// AskVacancy returns what the controller at an address says of having no leader, or nil if a leader answers there.
func AskVacancy(ctx context.Context, address string, client *tls.Config) (*tugv1.Vacancy, error) {
	deadline := time.Now().Add(vacancyTimeout)
	dialer := tls.Dialer{NetDialer: &net.Dialer{Deadline: deadline}, Config: client.Clone()}
	dialer.Config.NextProtos = []string{"h2", vacancyProtocol}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetReadDeadline(deadline); err != nil {
		return nil, err
	}
	if conn.(*tls.Conn).ConnectionState().NegotiatedProtocol != vacancyProtocol {
		// A refusal of the client's certificate comes after the handshake.
		_, err := conn.Read(make([]byte, 1))
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(conn, maxVacancy))
	if err != nil {
		return nil, err
	}
	vacancy := &tugv1.Vacancy{}
	return vacancy, proto.Unmarshal(data, vacancy)
}
