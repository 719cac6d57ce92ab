// Package ingress runs a node's Caddy as a process that outlives the agent,
// and keeps its routes in step with the node's plans.
package ingress

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Config says how to run the ingress.
type Config struct {
	// Dir is its folder, which is made with mode 0700.
	Dir string
	// Command, with Dir as one more argument, runs Serve.
	Command []string
	// HTTP and HTTPS are where it listens. An unspecified address is every
	// interface, IPv4 and IPv6.
	HTTP, HTTPS netip.AddrPort
	// Changed says that Status(project) may differ, or with "" that Problem
	// may. It must not block.
	Changed func(project string)
	Logger  *slog.Logger
}

// Status is how far the ingress has followed one project's plans.
type Status struct {
	// Serial is that of the newest plan in force.
	Serial string
	// Busy lists the upstreams with open requests that this plan does not route to.
	Busy []string
	// Problem says why the project's routes cannot be served.
	Problem string
}

// A Supervisor keeps the ingress process running, with the right routes.
type Supervisor struct{ config Config }

// New returns a supervisor that does nothing until Run.
func New(config Config) *Supervisor { return &Supervisor{config: config} }

// Run starts or adopts the process, and leaves it running when ctx ends.
func (s *Supervisor) Run(ctx context.Context) { <-ctx.Done() }

// Set replaces a project's routes, or with nil removes them. It never blocks.
func (s *Supervisor) Set(project string, plan *tugv1.NodePlan) {}

// Status says how far the ingress has followed a project's plans.
func (s *Supervisor) Status(project string) Status { return Status{Problem: s.Problem()} }

// Problem says why the ingress is not serving, if it is not.
func (s *Supervisor) Problem() string { return errors.ErrUnsupported.Error() }

// Serve is the ingress process. It serves until ctx ends.
func Serve(ctx context.Context, dir string) error { return errors.ErrUnsupported }

// Stop ends the process in dir, if there is one.
func Stop(dir string) error { return nil }
