package command

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/internal/validate"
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

// ingressFlags say where an ingress listens, and whom it believes.
type ingressFlags struct {
	http, https    string
	trustedProxies []string
	proxyProtocol  bool
}

func (f *ingressFlags) register(flags *pflag.FlagSet, http, https string) {
	flags.StringVar(&f.http, "http-listen", http, "the `[IP]:PORT` on which the ingress takes HTTP")
	flags.StringVar(&f.https, "https-listen", https, "the `[IP]:PORT` on which the ingress takes HTTPS")
	flags.StringSliceVar(&f.trustedProxies, "trusted-proxy", nil,
		"the `CIDR` or IP of a load balancer or CDN whose word on a client's address and scheme counts; repeatable")
	flags.BoolVar(&f.proxyProtocol, "proxy-protocol", false, "take the PROXY protocol, v1 or v2, from the trusted proxies")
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
	proxies, err := f.proxies()
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find this program, to start the ingress with: %w", err)
	}
	return &nodeagent.IngressConfig{
		HTTP: http, HTTPS: https, TrustedProxies: proxies, ProxyProtocol: f.proxyProtocol, Command: []string{self, "ingress"},
	}, nil
}

// proxies returns the trusted proxies in order, so that another spelling of them does not replace the ingress.
func (f *ingressFlags) proxies() (proxies []netip.Prefix, _ error) {
	for _, text := range strings.Fields(strings.Join(f.trustedProxies, " ")) {
		prefix, err := validate.ClientPrefix(text)
		if err != nil {
			return nil, cli.Usagef("--trusted-proxy: %v", err)
		}
		proxies = append(proxies, prefix)
	}
	if f.proxyProtocol && len(proxies) == 0 {
		return nil, cli.Usagef("--proxy-protocol is taken only from trusted proxies, and there are none; " +
			"add --trusted-proxy with the load balancer's address")
	}
	slices.SortFunc(proxies, netip.Prefix.Compare)
	return slices.Compact(proxies), nil
}
