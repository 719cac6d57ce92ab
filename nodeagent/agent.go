// Package nodeagent makes one node match the plans that its cluster's
// controllers send, and reports what it finds.
package nodeagent

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// Config describes a node.
type Config struct {
	// DataDir holds the node's credential, saved plans and hosts files.
	DataDir string
	// Name is the node's name. Empty means the name that it joined under or,
	// when it joins, the host name in lower case.
	Name string
	// Address, if set, is where other nodes reach this one. It must be one of
	// this machine's addresses.
	Address netip.Addr
	// Labels are what placement rules match.
	Labels []string
	// Ingress says that the node runs the ingress.
	Ingress bool
	// Token returns a join token. It is called only if the node has not joined,
	// and may be nil.
	Token func(context.Context) (string, error)
	// Logger gets the agent's log. Nil means slog's default.
	Logger *slog.Logger
}

// Run runs the agent until ctx ends, and then returns nil. It leaves every
// container as it is.
func Run(ctx context.Context, cfg Config) error {
	dir, err := datadir.Open(cfg.DataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := join(ctx, cfg, dir); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
