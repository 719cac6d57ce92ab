package command

import (
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/controller"
	"github.com/tugctl/tug/internal/statedir"
	"github.com/tugctl/tug/nodeagent"
)

func (d *daemon) devCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a whole cluster on this machine, on loopback only",
		Long: `Run a controller, its etcd and one node named dev, on loopback only. With the
default data folder, tugctl finds it by itself. Its ingress stops with it, and takes
every certificate from the cluster's local CA.`,
		Example: `  tugd dev
  tugd dev --data-dir .tug --listen 127.0.0.1:7450    # then: export TUG_CONFIG=.tug/admin.yaml`,
	}
	dataDir := dataDirFlag(cmd, statedir.Dev)
	listen := cmd.Flags().String("listen", defaultListen, "the loopback `HOST:PORT` to serve tugctl on")
	domain := ingressDomainFlag(cmd.Flags())
	var listeners ingressFlags
	listeners.register(cmd.Flags(), "127.0.0.1:7080", "127.0.0.1:7444")
	var resources capacityFlags
	resources.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host, port, err := splitAddress("--listen", *listen)
		if err != nil {
			return err
		}
		if host == "localhost" {
			host = "127.0.0.1"
		}
		if !net.ParseIP(host).IsLoopback() {
			return notOnLoopback("--listen", *listen)
		}
		ingress, err := listeners.config()
		switch {
		case err != nil:
			return err
		case !ingress.HTTP.Addr().IsLoopback():
			return notOnLoopback("--http-listen", listeners.http)
		case !ingress.HTTPS.Addr().IsLoopback():
			return notOnLoopback("--https-listen", listeners.https)
		}
		ingress.StopWithAgent = true
		capacity, err := resources.config()
		if err != nil {
			return err
		}
		config := controller.Config{
			Listen:     net.JoinHostPort(host, strconv.Itoa(int(port))),
			EtcdListen: "127.0.0.1:0", Alone: true, LocalCertificates: true,
		}
		if config.IngressDomain, err = domain(); err != nil {
			return err
		}
		if config.DataDir, err = dataDir(); err != nil {
			return err
		}
		if err := checkDocker(cmd.Context()); err != nil {
			return err
		}
		return d.runBoth(cmd.Context(), config, nodeagent.Config{Name: "dev", Ingress: ingress, Capacity: capacity})
	}
	return cmd
}

func notOnLoopback(flag, address string) error {
	return cli.Usagef("%s %q is not on loopback; write 127.0.0.1:PORT or, for a cluster that other machines can reach, "+
		"run `tugd controller --agent`", flag, address)
}
