package command

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/cmd/tugctl/internal/session"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
)

// completionTimeout is how long a press of Tab may wait for the cluster.
const completionTimeout = 2 * time.Second

// lister returns the names that a command could be given.
type lister func(context.Context, *client.Client, *cobra.Command) ([]string, error)

// completeNames makes a command and those below it complete -p, and a first argument
// that their usage line calls SERVICE, JOB or NODE. If it ends in dots, later ones complete too.
func completeNames(s *session.Session, cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		completeNames(s, sub)
	}
	if cmd.Flags().Lookup("project-name") != nil {
		_ = cmd.RegisterFlagCompletionFunc("project-name",
			func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
				return namesFor(s, cmd, projectNames, typed), cobra.ShellCompDirectiveNoFileComp
			}) // It fails only for a flag that has a completion already.
	}
	words := slices.DeleteFunc(strings.Fields(cmd.Use), func(word string) bool { return word == "[flags]" })
	if len(words) < 2 {
		return
	}
	first := strings.TrimLeft(words[1], "[")
	list := serviceNames
	switch {
	case strings.HasPrefix(first, "NODE"):
		list = nodeNames
	case strings.HasPrefix(first, "JOB"):
		list = jobNames
	case !strings.HasPrefix(first, "SERVICE"):
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 && !strings.Contains(first, "...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		names := slices.DeleteFunc(namesFor(s, cmd, list, typed), func(name string) bool {
			return slices.Contains(args, name)
		})
		if !strings.Contains(first, "=") {
			return names, cobra.ShellCompDirectiveNoFileComp
		}
		for i := range names {
			names[i] += "="
		}
		return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
}

// namesFor returns none after any failure, since a message would land in the user's command line.
func namesFor(s *session.Session, cmd *cobra.Command, list lister, typed string) (names []string) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	_ = s.WithClient(ctx, func(c *client.Client) (err error) {
		names, err = list(ctx, c, cmd)
		return err
	})
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, typed) || cli.Line(name) != name
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func projectNames(ctx context.Context, c *client.Client, _ *cobra.Command) (names []string, err error) {
	response, err := c.ListProjects(ctx, &tugv1.ListProjectsRequest{})
	for _, project := range response.GetProjects() {
		names = append(names, project.GetName())
	}
	return names, err
}

func nodeNames(ctx context.Context, c *client.Client, _ *cobra.Command) (names []string, err error) {
	response, err := c.ListNodes(ctx, &tugv1.ListNodesRequest{})
	for _, node := range response.GetNodes() {
		names = append(names, node.GetName())
	}
	return names, err
}

func serviceNames(ctx context.Context, c *client.Client, cmd *cobra.Command) (names []string, err error) {
	project, err := chosenProject(ctx, c, cmd)
	for _, replica := range project.GetReplicas() {
		names = append(names, replica.GetService())
	}
	return names, err
}

func jobNames(ctx context.Context, c *client.Client, cmd *cobra.Command) (names []string, err error) {
	project, err := chosenProject(ctx, c, cmd)
	for _, job := range project.GetJobs() {
		names = append(names, job.GetName())
	}
	return names, err
}

// chosenProject returns the project that the flags typed so far name, or nil.
func chosenProject(ctx context.Context, c *client.Client, cmd *cobra.Command) (*tugv1.ProjectStatus, error) {
	// A flag that the command lacks is as one not given.
	var flags session.ProjectFlags
	flags.Options.Environ = os.Environ()
	flags.Options.ProjectName, _ = cmd.Flags().GetString("project-name")
	flags.Options.Files, _ = cmd.Flags().GetStringArray("file")
	flags.Options.EnvFiles, _ = cmd.Flags().GetStringArray("env-file")
	if flags.Options.ProjectName == "" && slices.Contains(flags.Options.Files, "-") {
		return nil, nil // Standard input is the user's terminal.
	}
	name, err := flags.RequireName(ctx)
	if err != nil {
		return nil, err
	}
	response, err := c.GetProject(ctx, &tugv1.GetProjectRequest{Project: name})
	return response.GetProject(), err
}
