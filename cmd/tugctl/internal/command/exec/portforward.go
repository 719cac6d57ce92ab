package exec

import (
	"cmp"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/pipes"
)

func portForwardCommand(s *session.Session) *cobra.Command {
	var (
		project session.ProjectFlags
		slot    uint32
	)
	cmd := &cobra.Command{
		Use:   "port-forward SERVICE [LOCAL:]PORT",
		Short: "Reach a service's port from this machine",
		Long: `Listen on this machine's loopback, and carry each TCP connection to a port in one of a service's containers.

The port need not be published. LOCAL is the port here, which is the same number unless
you name it, and a free port if it is empty or 0. The command runs until it is interrupted.
After a release, new connections go to the new container.`,
		Example: `  tugctl port-forward db 5432
  tugctl port-forward db 15432:5432
  tugctl port-forward --index 2 web :8000`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return cli.Usagef("name a service and a port, as in `tugctl port-forward db 5432`")
			}
			local, port, err := parsePorts(args[1])
			if err := cmp.Or(err, checkIndex(cmd, slot)); err != nil {
				return err
			}
			ctx := cmd.Context()
			return s.WithProject(ctx, &project, func(c *client.Client, name string) error {
				var printing sync.Mutex
				forwarder := pipes.Forwarder{
					Client: c, Replica: pipes.Replica{Project: name, Service: args[0], Slot: slot}, Port: port,
					Failed: func(err error) {
						printing.Lock()
						defer printing.Unlock()
						s.Log.Linef("A connection failed: %s", err)
					},
				}
				if err := forwarder.Check(ctx); err != nil {
					return err
				}
				listener, err := pipes.Listen(local)
				if err != nil {
					return err
				}
				s.Out.Linef("Forwarding 127.0.0.1:%d to port %d of %s", listener.Port, port, args[0])
				return forwarder.Serve(ctx, listener)
			})
		},
	}
	cmd.Flags().Uint32Var(&slot, "index", 0, "the `slot` of the replica (default: the first that is ready)")
	project.Register(cmd)
	return cmd
}

func parsePorts(text string) (local, remote uint16, err error) {
	here, there, both := strings.Cut(text, ":")
	if !both {
		there = here
	}
	from, notLocal := strconv.ParseUint(cmp.Or(here, "0"), 10, 16)
	to, notRemote := strconv.ParseUint(there, 10, 16)
	if notLocal != nil || notRemote != nil || to == 0 {
		return 0, 0, cli.Usagef("%q is not PORT or LOCAL:PORT, with TCP ports from 1 to 65535; the address is always loopback", text)
	}
	return uint16(from), uint16(to), nil
}
