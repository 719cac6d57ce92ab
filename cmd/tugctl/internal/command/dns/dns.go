// Package dns has the commands under `tugctl dns`.
package dns

import (
	"cmp"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/validate"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "dns",
		Short: "Get certificates through DNS, for wildcards and private servers",
		Long: `Hosts in a zone that you add are proved to the ACME server with a TXT record, so it
need not reach them. Tug writes no other records.`,
		Example: `  tugctl dns add example.com --cloudflare
  tugctl dns ls`,
		SuggestFor: []string{"acme", "cert", "certificate", "zone"},
	}
	cmd.AddCommand(addCommand(s), listCommand(s), removeCommand(s))
	return []*cobra.Command{cmd}
}

// zoneName reads the one argument. It quotes no other, since that may be a token.
func zoneName(cmd *cobra.Command, args []string) (string, error) {
	if len(args) != 1 {
		return "", cli.Usagef("%s takes one zone, such as example.com, and no token or key", cmd.Name())
	}
	return plainName(args[0]), nil
}

func plainName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func withPort(server string) string {
	if _, _, err := net.SplitHostPort(server); err == nil {
		return server
	}
	return net.JoinHostPort(strings.Trim(server, "[]"), "53")
}

type zoneFlags struct {
	cloudflare           bool
	server               string
	domains, nameservers []string
	wait                 time.Duration
}

// zone returns all of a zone but its secret.
func (f *zoneFlags) zone(name string) (*tugv1.DnsZone, error) {
	zone := &tugv1.DnsZone{Name: name}
	switch {
	case f.cloudflare == (f.server != ""):
		return nil, cli.Usagef("give either --cloudflare or --rfc2136 SERVER")
	case f.cloudflare:
		zone.Provider = &tugv1.DnsZone_Cloudflare{Cloudflare: &tugv1.CloudflareDns{}}
	default:
		zone.Provider = &tugv1.DnsZone_Rfc2136{Rfc2136: &tugv1.Rfc2136Dns{Server: withPort(f.server)}}
	}
	for _, domain := range f.domains {
		zone.Domains = append(zone.Domains, plainName(domain))
	}
	for _, server := range f.nameservers {
		zone.Nameservers = append(zone.Nameservers, withPort(server))
	}
	if f.wait != 0 {
		zone.Wait = durationpb.New(f.wait)
	}
	if err := validate.DNSZoneSettings(zone); err != nil {
		return nil, cli.Usagef("%w", err)
	}
	return zone, nil
}

func addCommand(s *session.Session) *cobra.Command {
	var flags zoneFlags
	cmd := &cobra.Command{
		Use:   "add ZONE --cloudflare|--rfc2136 SERVER",
		Short: "Let the cluster answer ACME challenges in a zone",
		Long: `Read a Cloudflare API token or a TSIG key from standard input or a prompt, try it by
writing and deleting a TXT record, and store it. A key is a file from tsig-keygen or
keymgr, or ALGORITHM:NAME:SECRET. Adding a zone again replaces all of its settings.`,
		Example: `  tugctl dns add example.com --cloudflare
  tugctl dns add example.com --rfc2136 ns1.example.com < tug.key
  tugctl dns add acme.example.net --cloudflare --domain example.com < token.txt`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			name, err := zoneName(cmd, args)
			if err != nil {
				return err
			}
			zone, err := flags.zone(name)
			if err != nil {
				return err
			}
			return s.WithClient(ctx, func(c *client.Client) error {
				prompt := "Cloudflare API token"
				if !flags.cloudflare {
					prompt = "TSIG key, as ALGORITHM:NAME:SECRET"
				}
				input, err := terminal.ReadHidden(ctx, s.Log, "", prompt)
				if err != nil {
					return err
				}
				if err := cmp.Or(setSecret(zone, input), validate.DNSZone(zone)); err != nil {
					return err
				}
				if _, err = client.Call(ctx, c, c.DNS.SetDnsZone, &tugv1.SetDnsZoneRequest{Zone: zone}); err == nil {
					s.Out.Linef("Wrote and deleted a test record in %s, which now answers the challenges for %s", name, domainsOf(zone))
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&flags.cloudflare, "cloudflare", false, "write records through Cloudflare's API")
	cmd.Flags().StringVar(&flags.server, "rfc2136", "", "send dynamic updates to this primary `server`, as HOST or HOST:PORT")
	cmd.Flags().StringSliceVar(&flags.domains, "domain", nil,
		"use the zone only for the hosts at and under this `name`, or for this one wildcard (repeatable)")
	cmd.Flags().StringSliceVar(&flags.nameservers, "nameserver", nil,
		"wait for a record to reach this `server`, instead of those that the zone lists (repeatable)")
	cli.DurationVar(cmd.Flags(), &flags.wait, "wait", 0, "ask no name server, and give a record this `time` to spread")
	session.HideUnknownFlags(cmd)
	return cmd
}

func domainsOf(zone *tugv1.DnsZone) string {
	return cmp.Or(strings.Join(zone.GetDomains(), ", "), zone.GetName())
}

func listCommand(s *session.Session) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the zones, without tokens or keys",
		Example: `  tugctl dns ls --json`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				list, err := client.Call(cmd.Context(), c, c.DNS.ListDnsZones, &tugv1.ListDnsZonesRequest{})
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				rows := [][]string{{"ZONE", "DOMAINS", "PROVIDER", "WAITS FOR"}}
				for _, zone := range list.GetZones() {
					rows = append(rows, rowOf(zone))
				}
				s.Out.Table("", rows)
				return nil
			})
		},
	}
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func rowOf(zone *tugv1.DnsZone) []string {
	provider, awaited := "Cloudflare", cmp.Or(strings.Join(zone.GetNameservers(), ", "), "its name servers")
	if updates := zone.GetRfc2136(); updates != nil {
		provider = updates.GetServer() + ", key " + updates.GetKeyName()
	}
	if zone.GetWait() != nil {
		awaited = zone.GetWait().AsDuration().String()
	}
	return []string{zone.GetName(), domainsOf(zone), provider, awaited}
}

func removeCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "rm ZONE",
		Aliases: []string{"remove"},
		Short:   "Forget a zone and its token or key",
		Long: `The zone's hosts keep their certificates, and are renewed over HTTP. It is refused while
a wildcard host depends on the zone.`,
		Example: `  tugctl dns rm example.com`,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := zoneName(cmd, args)
			if err != nil {
				return err
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				_, err := client.Call(cmd.Context(), c, c.DNS.RemoveDnsZone, &tugv1.RemoveDnsZoneRequest{Name: name})
				if err == nil {
					s.Out.Linef("Removed the zone %s", name)
				}
				return err
			})
		},
	}
}
