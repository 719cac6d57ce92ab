// Package cli holds the conventions that tugctl and tugd share: exit codes,
// usage errors, and text that is safe on a terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tugctl/tug/internal/version"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

type usageError struct{ error }

// Usagef returns an error about the command line itself, for which Run exits with 2.
func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// Exit is an error for which Run exits with that code, and prints nothing.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// Run executes a program and returns its exit code. The first SIGINT or SIGTERM
// ends the command's context, and a second one ends the process.
func Run(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root.Version = version.String()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return FlagError(err) })
	requireSubcommands(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[Exit](err); ok {
		return int(code)
	}
	fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), Text(err.Error()))
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintf(os.Stderr, "See `%s --help`.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// FlagError makes a usage error of a failure to parse or set a flag.
func FlagError(err error) error {
	return usageError{err}
}

// NoArgs refuses any argument that is not a flag. It does not quote the
// argument, which may be a token that lost its flag.
func NoArgs(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if cmd.Flags().Lookup("project-name") != nil {
		return Usagef("%s takes no arguments; name a project with -p and a file with -f", cmd.Name())
	}
	return Usagef("%s takes no arguments, only flags", cmd.Name())
}

// requireSubcommands makes a missing or unknown subcommand a usage error, where
// cobra would print the help and succeed.
func requireSubcommands(group *cobra.Command) {
	if !group.HasSubCommands() {
		return
	}
	group.Args = cobra.ArbitraryArgs
	group.SuggestionsMinimumDistance = 2
	// The flags are those of the command that was meant.
	group.FParseErrWhitelist.UnknownFlags = true
	group.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			var names []string
			for _, sub := range cmd.Commands() {
				if sub.IsAvailableCommand() {
					names = append(names, sub.Name())
				}
			}
			return Usagef("name a command: %s", strings.Join(names, ", "))
		}
		if similar := suggestions(cmd, args[0]); len(similar) > 0 {
			return Usagef("unknown command %q; did you mean %s?", args[0], strings.Join(similar, " or "))
		}
		return Usagef("unknown command %q", args[0])
	}
	for _, sub := range group.Commands() {
		requireSubcommands(sub)
	}
}

// suggestions prefers a command that names the word as its own synonym. Any two short words are spelt alike.
func suggestions(group *cobra.Command, typed string) []string {
	for _, sub := range group.Commands() {
		if slices.Contains(sub.SuggestFor, typed) {
			return []string{sub.Name()}
		}
	}
	return group.SuggestionsFor(typed)
}
