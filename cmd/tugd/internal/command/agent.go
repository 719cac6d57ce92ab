package command

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/statedir"
	"github.com/tugctl/tug/nodeagent"
)

// nodeFlags describe a node, whether its agent runs alone or beside a controller.
type nodeFlags struct {
	name, address string
	dataPort      uint16
	labels        []string
	dockerConfig  string
	withIngress   bool
	ingress       ingressFlags
	capacity      capacityFlags
	flags         *pflag.FlagSet
}

func (n *nodeFlags) flagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("node", pflag.ContinueOnError)
	flags.StringVar(&n.name, "name", "", "the node's `name` (default: the token's, else the host's)")
	flags.StringVar(&n.address, "address", "",
		"the `IP` at which other nodes reach this one; published ports bind to it (default: none, so to 127.0.0.1)")
	flags.Uint16Var(&n.dataPort, "data-port", 0,
		"the TCP `port` on --address for moving data and for backups to this node (default: 7445)")
	flags.StringSliceVar(&n.labels, "label", nil, "a `label` for placement rules, such as ssd or zone=a; repeatable")
	flags.StringVar(&n.dockerConfig, "docker-config", "",
		"also pull with the logins and credential helpers of the config.json in this `folder`, such as /root/.docker")
	flags.BoolVar(&n.withIngress, "ingress", false, "serve the cluster's routes from this node")
	n.ingress.register(flags, ":80", ":443")
	n.capacity.register(flags)
	n.flags = flags
	return flags
}

func (n *nodeFlags) config() (nodeagent.Config, error) {
	config := nodeagent.Config{Name: n.name, Labels: slices.Compact(slices.Sorted(slices.Values(n.labels)))}
	config.DataPort = n.dataPort
	if n.address != "" {
		ip, err := netip.ParseAddr(n.address)
		config.Address = ip.Unmap()
		if err != nil || ip.Zone() != "" || config.Address.IsUnspecified() || ip.IsMulticast() {
			return config, cli.Usagef("--address %q is not the address of one machine; "+
				"give this node's own IP with no port, such as 10.0.0.2", n.address)
		}
	}
	// The unit has another working directory, and a mistyped folder would show only at the next failover.
	if config.DockerConfig = n.dockerConfig; n.dockerConfig != "" {
		if info, err := os.Stat(n.dockerConfig); err != nil || !info.IsDir() || !filepath.IsAbs(n.dockerConfig) {
			return config, cli.Usagef("--docker-config %q is not the absolute path of a folder; "+
				"give the one that holds config.json, such as /root/.docker", n.dockerConfig)
		}
	}
	var err error
	if config.Capacity, err = n.capacity.config(); err != nil {
		return config, err
	}
	if config.Ingress, err = n.ingressConfig(); err != nil {
		return config, err
	}
	if config.WireGuardCommand, err = wireGuardProcess(); err != nil {
		return config, err
	}
	return config, cli.CheckNode(n.name, n.labels)
}

// ingressConfig returns nil for a node without an ingress.
func (n *nodeFlags) ingressConfig() (*nodeagent.IngressConfig, error) {
	if n.withIngress {
		return n.ingress.config()
	}
	for _, name := range []string{"http-listen", "https-listen", "trusted-proxy", "proxy-protocol"} {
		if n.flags.Changed(name) {
			return nil, cli.Usagef("--%s (%s) is for an ingress node; add --ingress", name, variableFor(name))
		}
	}
	return nil, nil
}

func (d *daemon) agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run a node of a cluster",
		Long: `Run the containers that the cluster places on this machine, in the Docker that
DOCKER_HOST names or the local one. The agent dials the controller, and opens its data port
only while data moves from it, or backups are kept on it.
With --ingress it also keeps a proxy running, which outlives it.`,
		Example: `  tugd agent --service --join TOKEN --address 10.0.0.2    # under systemd
  tugd agent --join TOKEN --address 10.0.0.4 --ingress
  TUG_JOIN=TOKEN tugd agent --name db1 --address 10.0.0.3 --label ssd`,
	}
	var node nodeFlags
	cmd.Flags().AddFlagSet(node.flagSet())
	dataDir := dataDirFlag(cmd, statedir.Agent)
	token := cmd.Flags().String("join", "",
		"a `token` from \"tugctl node token\"; needed only the first time, and to come back after \"tugctl node rm\"")
	controllers := cmd.Flags().StringSlice("controller", nil,
		"a controller's `HOST:PORT`, for when those that the node knows have moved; repeatable")
	service := serviceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := node.config()
		if err != nil {
			return err
		}
		for _, address := range *controllers {
			if err := checkDialable("--controller", address); err != nil {
				return err
			}
		}
		config.Controllers = *controllers
		if config.DataDir, err = dataDir(); err != nil {
			return err
		}
		if *token != "" {
			parsed, err := pki.ParseToken(*token)
			if err != nil {
				return err
			}
			config.Controllers = append(config.Controllers, parsed.GetAddresses()...)
			config.Token = func(context.Context) (string, error) { return *token, nil }
		}
		if *service {
			if err := checkDocker(cmd.Context()); err != nil {
				return err
			}
			if err := refuseSecondNode(cmd.Context(), "controller", statedir.Controller, statedir.Agent); err != nil {
				return err
			}
			return startService(cmd, func() bool { return nodeagent.HasJoined(config.DataDir) })
		}
		config.Logger = d.log
		return d.runAgent(cmd.Context(), config)
	}
	return cmd
}
