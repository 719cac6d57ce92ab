package tugd

import (
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/nodeagent"
)

// ingressCommand is the process that an agent starts. It reads no variables,
// since it inherits the agent's.
func ingressCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "ingress DIR",
		Short:  "Serve a node's routes; its agent starts this",
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return cli.Usagef("only an agent runs this; for an ingress node, run `tugd agent --ingress`")
			}
			return nodeagent.ServeIngress(cmd.Context(), args[0])
		},
	}
}

// ingressFlags say where an ingress listens.
type ingressFlags struct{ http, https string }

func (f *ingressFlags) register(flags *pflag.FlagSet, http, https string) {
	flags.StringVar(&f.http, "http-listen", http, "the `[IP]:PORT` on which the ingress takes HTTP")
	flags.StringVar(&f.https, "https-listen", https, "the `[IP]:PORT` on which the ingress takes HTTPS")
}

func (f *ingressFlags) config() (*nodeagent.IngressConfig, error) {
	http, err := parseListen("--http-listen", f.http)
	if err != nil {
		return nil, err
	}
	https, err := parseListen("--https-listen", f.https)
	if err != nil {
		return nil, err
	}
	if http.Port() == https.Port() && (http == https || http.Addr().IsUnspecified() || https.Addr().IsUnspecified()) {
		return nil, cli.Usagef("--http-listen and --https-listen both take port %d; change one", http.Port())
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find this program, to start the ingress with: %w", err)
	}
	return &nodeagent.IngressConfig{HTTP: http, HTTPS: https, Command: []string{self, "ingress"}}, nil
}

// parseListen takes a missing IP for every interface.
func parseListen(flag, text string) (netip.AddrPort, error) {
	full := text
	if strings.HasPrefix(text, ":") {
		full = "0.0.0.0" + text
	} else if port, ok := strings.CutPrefix(text, "localhost:"); ok {
		full = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(full)
	if err != nil || address.Port() == 0 || address.Addr().Zone() != "" || address.Addr().IsMulticast() {
		return address, cli.Usagef("%s %q is not :PORT or IP:PORT, such as :8080 or 127.0.0.1:8080", flag, text)
	}
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port()), nil
}
