// Package credential has the commands under `tugctl credential` and `tugctl context`.
package credential

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/validate"
)

// Commands returns the top-level commands of this package.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{credentialCommand(s), contextCommand(s)}
}

func credentialCommand(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credential",
		Short: "Give people and CI their own access to the cluster",
		Example: `  tugctl credential create shop-ci --role deploy --project shop
  tugctl credential ls`,
	}
	cmd.AddCommand(credentialCreateCommand(s), credentialListCommand(s), credentialRevokeCommand(s))
	return cmd
}

func credentialCreateCommand(s *session.Session) *cobra.Command {
	var (
		request   tugv1.CreateCredentialRequest
		role, ttl string
		addresses []string
	)
	cmd := &cobra.Command{
		Use:   "create NAME --role ROLE",
		Short: "Make a credential, and print it once",
		Long: `Print a credential as one token, for TUG_CREDENTIAL or "tugctl context add". Its key is
made here, and the cluster cannot show it again.

  read     sees status, history, events and logs, but no secret or environment
  deploy   also deploys, rolls back, scales, sets secrets and runs commands
  admin    also deletes data and, without --project, manages the cluster

Without --project, deploy and admin are root on every node. With it, a file may not
reach the node or other projects. A refused deploy names the --allow that it needs.`,
		Example: `  tugctl credential create dashboard --role read --ttl 365d
  tugctl credential create shop-ci --role deploy --project shop \
    --allow host=shop.example.com --allow 'image=ghcr.io/example/*' > shop-ci.txt`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if request.Name, err = credentialName(args); err != nil {
				return err
			}
			request.Role = tugv1.Role(tugv1.Role_value["ROLE_"+strings.ToUpper(role)])
			if request.Role == tugv1.Role_ROLE_UNSPECIFIED {
				return cli.Usagef("give --role read, deploy or admin")
			}
			lifetime, err := parseLifetime(ttl)
			if err != nil {
				return err
			}
			request.Ttl = durationpb.New(lifetime)
			if err := checkAddresses(addresses); err != nil {
				return err
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				return createCredential(cmd.Context(), s, c, &request, addresses)
			})
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "read, deploy or admin")
	cmd.Flags().StringSliceVarP(&request.Projects, "project", "p", nil,
		"limit it to the project of this `name`, which need not exist, or to a pattern such as shop-pr-*; repeatable")
	cmd.Flags().StringArrayVar(&request.Allow, "allow", nil,
		"let its projects use this `KEY[=VALUE]`, where one * stands for any text; repeatable")
	cmd.Flags().StringVar(&ttl, "ttl", "90d", "how long it works: a `duration` such as 12h or 30d")
	cmd.Flags().StringSliceVar(&addresses, "address", nil,
		"where its holder reaches a controller, as `HOST:PORT`; repeatable (default: as you do)")
	return cmd
}

func credentialName(args []string) (string, error) {
	if len(args) != 1 {
		return "", cli.Usagef("name one credential, such as shop-ci")
	}
	if err := validate.CredentialName(args[0]); err != nil {
		return "", cli.Usagef("%w", err)
	}
	return args[0], nil
}

func parseLifetime(text string) (time.Duration, error) {
	lifetime, err := cli.ParseDuration(text)
	if err != nil || lifetime <= 0 || lifetime > 3650*cli.Day {
		return 0, cli.Usagef("--ttl must be a time such as 12h or 30d, of at most 3650d")
	}
	return lifetime, nil
}

func createCredential(
	ctx context.Context, s *session.Session, c *client.Client, request *tugv1.CreateCredentialRequest, addresses []string,
) error {
	issued, expiry, err := c.IssueCredential(ctx, request, addresses)
	if err != nil {
		return err
	}
	text, err := issued.Token()
	if err != nil {
		return err
	}
	s.Out.Linef("%s", text)
	if s.Out.Err() != nil {
		return errors.Join(s.Out.Err(),
			fmt.Errorf("the credential is lost; run `tugctl credential revoke %s`, and create it again", request.Name))
	}
	s.Log.Linef("Created %s, which works at %s until %s. It is not shown again.",
		request.Name, strings.Join(issued.Addresses, ", "), describe.LocalTime(expiry))
	s.Log.Linef("Keep it in TUG_CREDENTIAL, or give it to `tugctl context add NAME`.")
	if request.Role != tugv1.Role_ROLE_READ && len(request.Projects) == 0 {
		s.Log.Linef("Note: it is not limited with --project, so its holder can become root on every node")
	}
	return nil
}

func credentialListCommand(s *session.Session) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the credentials, and what each may do",
		Example: `  tugctl credential ls --json`,
		Args:    cli.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				list, err := client.Call(cmd.Context(), c, c.Credentials.ListCredentials, &tugv1.ListCredentialsRequest{})
				if err != nil {
					return err
				}
				if asJSON {
					return s.Out.JSON(list)
				}
				rows := [][]string{{"NAME", "ROLE", "PROJECTS", "EXPIRES", "CREATED BY", "ALLOWS"}}
				for _, held := range list.GetCredentials() {
					projects, expires := strings.Join(held.GetProjects(), ","), describe.LocalTime(held.GetExpiresAt())
					if projects == "" {
						projects = "(all)"
					}
					if time.Now().After(held.GetExpiresAt().AsTime()) {
						expires = "expired"
					}
					rows = append(rows, []string{
						held.GetName(), describe.Enum(held.GetRole()), projects,
						expires, held.GetCreatedBy(), strings.Join(held.GetAllow(), " "),
					})
				}
				s.Out.Table("", rows)
				return nil
			})
		},
	}
	session.JSONFlag(cmd, &asJSON)
	return cmd
}

func credentialRevokeCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "End a credential, and its open logs and commands",
		Long: `The credential stops working at once, and its name is free again. What it has
deployed keeps running, and credentials that it has created keep working.`,
		Example:    `  tugctl credential revoke shop-ci`,
		SuggestFor: []string{"rm"},
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := credentialName(args)
			if err != nil {
				return err
			}
			return s.WithClient(cmd.Context(), func(c *client.Client) error {
				request := &tugv1.RevokeCredentialRequest{Name: name}
				_, err := client.Call(cmd.Context(), c, c.Credentials.RevokeCredential, request)
				if err == nil {
					s.Out.Linef("Revoked %s", name)
				}
				return err
			})
		},
	}
}
