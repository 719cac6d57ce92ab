package ingress

import (
	"context"
	"fmt"
	"net"

	"github.com/tugctl/tug/nodeagent/internal/child"
)

// connect reaches the running process if it has the right addresses, and else a new one.
func (s *Supervisor) connect(ctx context.Context) (net.Conn, error) {
	f, want := folder(s.config.Dir), settings{
		HTTP: s.config.HTTP, HTTPS: s.config.HTTPS,
		TrustedProxies: s.config.TrustedProxies, ProxyProtocol: s.config.ProxyProtocol,
	}
	if have, err := readSettings(f); err != nil || !have.equal(want) {
		if err := f.Stop(); err != nil {
			return nil, err
		}
	}
	return f.Connect(ctx, child.Launch{Command: s.config.Command, Patience: s.patience, Before: func() error {
		s.setDown()
		return prepare(f, want)
	}})
}

func prepare(f child.Folder, s settings) error {
	// Trying the ports here finds the usual failures without starting anything.
	plain, secure, err := s.listen()
	if err != nil {
		return err
	}
	_, _ = plain.Close(), secure.Close()
	if err := writeSettings(f, s); err != nil {
		return fmt.Errorf("the ingress cannot use its folder: %w", err)
	}
	return nil
}
