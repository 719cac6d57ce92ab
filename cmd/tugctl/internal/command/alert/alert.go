// Package alert has the commands under `tugctl alert`. They quote no argument, since one may be a secret URL.
package alert

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/validate"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "alert",
		Short: "Send alerts to a webhook, Slack or ntfy",
		Long: `Each receiver gets one message when something goes wrong in the cluster, and one
more when it is over. ` + "`tugctl status --check`" + ` shows what is wrong now.`,
		Example: `  tugctl alert add ops - --format slack
  tugctl alert test ops`,
		SuggestFor: []string{"alerts", "notify"},
	}
	cmd.AddCommand(addCommand(s), listCommand(s), removeCommand(s), testCommand(s))
	return []*cobra.Command{cmd}
}

func addCommand(s *session.Session) *cobra.Command {
	var (
		format    string
		heartbeat bool
	)
	cmd := &cobra.Command{
		Use:   "add NAME URL|-",
		Short: "Set a receiver of alerts or heartbeats",
		Long: `Store a URL, in place of any of that name. With -, it is read from standard input
or a prompt, which keeps it out of the shell's history. It must be HTTPS, or HTTP
on a private network, and is never shown again.

With --heartbeat, the URL gets no alerts, but a GET request every minute. A monitor
outside the cluster can then tell you when they stop.`,
		Example: `  tugctl alert add ops - --format slack < webhook.txt
  tugctl alert add phone https://ntfy.example.com/tug --format ntfy
  tugctl alert add monitor - --heartbeat`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return cli.Usagef("add takes a name and a URL, or - to read the URL from standard input")
			}
			receiver := &tugv1.AlertReceiver{Name: args[0], Url: args[1], Format: map[string]tugv1.AlertFormat{
				"json":  tugv1.AlertFormat_ALERT_FORMAT_JSON,
				"slack": tugv1.AlertFormat_ALERT_FORMAT_SLACK,
				"ntfy":  tugv1.AlertFormat_ALERT_FORMAT_NTFY,
			}[format]}
			if heartbeat {
				if cmd.Flags().Changed("format") {
					return cli.Usagef("a heartbeat has no format; add another receiver for the alerts")
				}
				receiver.Format = tugv1.AlertFormat_ALERT_FORMAT_HEARTBEAT
			}
			return add(cmd, s, receiver)
		},
	}
	cmd.Flags().StringVar(&format, "format", "json", "the `kind` of message: json, slack or ntfy")
	cmd.Flags().BoolVar(&heartbeat, "heartbeat", false, "call the URL every minute, and send it no alerts")
	return cmd
}

func add(cmd *cobra.Command, s *session.Session, receiver *tugv1.AlertReceiver) error {
	ctx := cmd.Context()
	if err := validate.ReceiverName(receiver.Name); err != nil {
		return cli.Usagef("%w", err)
	}
	if receiver.Url == "-" {
		input, err := terminal.ReadHidden(ctx, s.Log, "", "URL of "+receiver.Name)
		if err != nil {
			return err
		}
		receiver.Url = string(terminal.TrimByteOrderMark(input))
	}
	receiver.Url = strings.TrimSpace(strings.TrimPrefix(receiver.Url, "\ufeff"))
	if err := validate.AlertReceiver(receiver); err != nil {
		return cli.Usagef("%w", err)
	}
	return s.WithClient(ctx, func(c *client.Client) error {
		_, err := client.Call(ctx, c, c.Alerts.SetAlertReceiver, &tugv1.SetAlertReceiverRequest{Receiver: receiver})
		if err == nil {
			s.Out.Linef("Stored the receiver %[1]s. Try it with `tugctl alert test %[1]s`.", receiver.Name)
		}
		return err
	})
}

func listCommand(s *session.Session) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the receivers, and how their deliveries go",
		Example: `  tugctl alert ls --json`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				list, err := client.Call(cmd.Context(), c, c.Alerts.ListAlertReceivers, &tugv1.ListAlertReceiversRequest{})
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				rows := [][]string{{"NAME", "FORMAT", "HOST", "DELIVERY"}}
				for _, status := range list.GetReceivers() {
					r := status.GetReceiver()
					format := strings.ToLower(strings.TrimPrefix(r.GetFormat().String(), "ALERT_FORMAT_"))
					rows = append(rows, []string{r.GetName(), format, r.GetUrl(), describe.Delivery(status)})
				}
				s.Out.Table("", rows)
				return nil
			})
		},
	}
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func removeCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"remove"},
		Short:   "Remove a receiver, and the messages that wait for it",
		Example: `  tugctl alert rm ops`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return cli.Usagef("rm takes one receiver's name")
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				_, err := client.Call(cmd.Context(), c, c.Alerts.RemoveAlertReceiver, &tugv1.RemoveAlertReceiverRequest{Name: args[0]})
				if err == nil {
					s.Out.Linef("Removed the receiver %s", args[0])
				}
				return err
			})
		},
	}
}

func testCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "test [NAME]",
		Short:   "Send a test message to a receiver, or to all",
		Long:    `The leader sends it as it would an alert. The command fails unless each receiver accepts it.`,
		Example: `  tugctl alert test ops`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return cli.Usagef("test takes at most one receiver's name")
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				request := &tugv1.TestAlertReceiversRequest{Name: strings.Join(args, "")}
				response, err := client.Call(cmd.Context(), c, c.Alerts.TestAlertReceivers, request)
				for _, name := range slices.Sorted(maps.Keys(response.GetProblems())) {
					if problem := response.GetProblems()[name]; problem != "" {
						s.Out.Linef("%s: failed: %s", name, problem)
						err = cli.Exit(1)
					} else {
						s.Out.Linef("%s: accepted", name)
					}
				}
				return err
			})
		},
	}
}
