package tugd

import (
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/controller"
	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/nodeagent"
)

func (d *daemon) devCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole cluster on this machine, on loopback only",
		Long: `Run a controller, its etcd and one node named dev, on loopback only. With the
default data folder, tugctl finds it by itself.`,
		Example: `  tugd dev
  tugd dev --data-dir .tug --listen 127.0.0.1:7444    # then: export TUG_CONFIG=.tug/admin.yaml`,
	}
	dataDir := dataDirFlag(cmd, cli.DevFolder)
	listen := cmd.Flags().String("listen", defaultListen, "the loopback `HOST:PORT` to serve tugctl on")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host, port, err := splitAddress("--listen", *listen)
		if err != nil {
			return err
		}
		if host == "localhost" {
			host = "127.0.0.1"
		}
		if !net.ParseIP(host).IsLoopback() {
			return cli.Usagef("--listen %q is not on loopback; for a cluster that other machines can reach, run `tugd controller --agent`", *listen)
		}
		config := controller.Config{Listen: net.JoinHostPort(host, strconv.Itoa(int(port))), EtcdListen: "127.0.0.1:0"}
		if config.DataDir, err = dataDir(); err != nil {
			return err
		}
		if err := checkDocker(cmd.Context()); err != nil {
			return err
		}
		return d.runBoth(cmd.Context(), config, nodeagent.Config{Name: "dev"})
	}
	return cmd
}
