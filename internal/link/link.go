// Package link opens gRPC connections to controllers, with the limits and
// deadlines that both ends must agree on.
package link

import (
	"crypto/tls"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/tugctl/tug/internal/pki"
)

const (
	// maxMessage is far above gRPC's default of 4 MiB, which the plan of a
	// project with hundreds of replicas on one node can pass.
	maxMessage = 64 << 20
	// pingAfter is the shortest silence that a gRPC client will wait before a ping.
	pingAfter = 10 * time.Second
	// pingTimeout is also how long the server's kernel waits for an acknowledgement, so it must
	// outlast the queue of a link that has just slowed down.
	pingTimeout = 10 * time.Second
)

// The headers of every answer to an operator, by which tugctl keeps up with the controllers.
const (
	// AddressesHeader lists every controller's addresses.
	AddressesHeader = "tug-addresses"
	// FormerHeader lists the addresses that only removed controllers had.
	FormerHeader = "tug-former-addresses"
	// LevelHeader is the protocol level that every controller has reached.
	LevelHeader = "tug-level"
)

// Dial connects to the first of the credential's controllers that answers, and
// to another when that one fails. Like grpc.NewClient, it does not wait.
func Dial(c *pki.Credential, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	config, err := c.ClientTLS()
	if err != nil {
		return nil, err
	}
	return DialTLS(c.Addresses, config, options...)
}

// DialTLS is Dial for a client that has no credential yet.
func DialTLS(addresses []string, config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	if len(addresses) == 0 {
		return nil, errors.New("the credential lists no controller address")
	}
	var state resolver.State
	for _, address := range addresses {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
	}
	controllers := manual.NewBuilderWithScheme("tug")
	controllers.InitialState(state)
	return grpc.NewClient("tug:///controller", append([]grpc.DialOption{
		grpc.WithResolvers(controllers),
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(answering{credentials.NewTLS(config)}),
		// A proxy would be asked for the host "controller".
		grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage), grpc.ForceCodecV2(newCodec())),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second,
			},
			MinConnectTimeout: 5 * time.Second,
		}),
	}, options...)...)
}

// ServerOptions are the other end of Dial. They make the server ping too, so
// that a half-open connection hides no dead peer, and a live server is never silent.
func ServerOptions(config *tls.Config) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(answering{credentials.NewTLS(config)}),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(maxMessage / 4),
		grpc.ConnectionTimeout(10 * time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Second, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2}),
	}
}
