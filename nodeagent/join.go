package nodeagent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

const (
	joinTimeout = 10 * time.Second
	joinRetry   = 100 * time.Millisecond
)

// join trades the configured token for a credential, and saves that.
func join(ctx context.Context, cfg Config, dir *datadir.Dir) (*pki.Credential, error) {
	if cfg.Token == nil {
		return nil, errors.New("this node has not joined a cluster; get a token with `tugctl node token` and pass it as --join")
	}
	text, err := cfg.Token(ctx)
	if err != nil {
		return nil, err
	}
	token, err := pki.ParseToken(text)
	if err != nil {
		return nil, err
	}
	request := &tugv1.JoinRequest{Secret: token.GetSecret(), Name: cfg.Name}
	if cfg.Name == "" {
		host, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("read the host name: %w; pass --name", err)
		}
		request.Name, request.NameIsDefault = strings.ToLower(host), true
	}
	key, err := lastingKey(dir.KeyFile())
	if err != nil {
		return nil, fmt.Errorf("make the node's key: %w", err)
	}
	if request.Csr, err = pki.Request(key); err != nil {
		return nil, fmt.Errorf("%s: %w; delete it to make a new key", dir.KeyFile(), err)
	}
	response, err := askToJoin(ctx, token, request)
	if err != nil {
		return nil, fmt.Errorf("cannot join: %w", err)
	}

	credential := &pki.Credential{
		Addresses:   token.GetAddresses(),
		CA:          response.GetCaCertificate(),
		Certificate: response.GetCertificate(),
		Key:         key,
	}
	if _, err := credential.Identity(); err != nil {
		return nil, fmt.Errorf("cannot join: the controller's answer is unusable: %w", err)
	}
	if err := dir.ForgetCluster(); err != nil {
		return nil, err
	}
	if err := credential.Save(dir.CredentialFile()); err != nil {
		return nil, fmt.Errorf("save the node's credential: %w", err)
	}
	return credential, os.Remove(dir.KeyFile())
}

// lastingKey returns the same key at every call. The controller binds the
// node's name to it, so it must survive an answer that gets lost.
func lastingKey(path string) (string, error) {
	saved, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return string(saved), err
	}
	key, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	return key, datadir.WriteFile(path, []byte(key))
}

// askToJoin waits for a controller that is still starting, but not for one that refuses.
func askToJoin(ctx context.Context, token *tugv1.JoinToken, request *tugv1.JoinRequest) (*tugv1.JoinResponse, error) {
	// gRPC passes on only the text of a handshake's error.
	var otherCluster atomic.Bool
	config := pki.JoinTLS(token.GetCaHash())
	verify := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		err := verify(state)
		otherCluster.Store(errors.Is(err, pki.ErrOtherCluster))
		return err
	}
	conn, err := link.DialTLS(token.GetAddresses(), config)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	where := strings.Join(token.GetAddresses(), ", ")
	for {
		response, err := tugv1.NewAgentServiceClient(conn).Join(ctx, request)
		answer := status.Convert(err)
		switch {
		case err == nil:
			return response, nil
		case answer.Code() != codes.Unavailable && answer.Code() != codes.DeadlineExceeded:
			return nil, errors.New(answer.Message())
		case otherCluster.Load():
			return nil, fmt.Errorf("the token is for another cluster than the one at %s; get a new one with `tugctl node token`", where)
		case !sleep(ctx, joinRetry):
			return nil, fmt.Errorf("no controller answered at %s within %v (%s); check that it runs, and that this machine can reach it",
				where, joinTimeout, answer.Message())
		}
	}
}

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
