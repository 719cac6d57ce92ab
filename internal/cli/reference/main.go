// Reference prints docs/cli.md from the help of tugctl and tugd. `make docs` runs it.
package main

import (
	"fmt"
	"log"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tugctl/tug/internal/cli"
	"github.com/tugctl/tug/internal/cli/tugctl"
	"github.com/tugctl/tug/internal/cli/tugd"
)

const opening = "# Commands\n\n" +
	"`make docs` writes this page from each command's `--help`. [Usage](usage.md) has what they share: output,\n" +
	"exit codes, and how files and credentials are found. `STATE` is the [state folder](usage.md#tugd).\n"

func main() {
	text, err := page()
	if err == nil {
		_, err = fmt.Print(text)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func page() (string, error) {
	state, err := cli.StateFolder()
	if err != nil {
		return "", err
	}
	all := append(family(tugctl.Command()), family(tugd.Command())...)
	var w strings.Builder
	w.WriteString(opening + "\n| Command | What it does |\n|---|---|\n")
	for _, cmd := range all {
		path := cmd.CommandPath()
		fmt.Fprintf(&w, "| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), cell.Replace(cmd.Short))
	}
	for _, cmd := range all {
		describe(&w, cmd, state)
	}
	return w.String(), nil
}

// family returns a command and all below it that help lists.
func family(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			all = append(all, family(sub)...)
		}
	}
	return all
}

// cell keeps text as it is within a table.
var cell = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "\n", " ")

func describe(w *strings.Builder, cmd *cobra.Command, state string) {
	heading, usage := "##", cmd.Use
	if cmd.HasParent() {
		heading, usage = "###", cmd.Parent().CommandPath()+" "+cmd.Use
	}
	about := cmd.Long
	if about == "" {
		about = cmd.Short + "."
	}
	// Help is laid out for a terminal, so it is shown as it is.
	fmt.Fprintf(w, "\n%s %s\n\n```text\n%s\n\n%s\n", heading, cmd.CommandPath(), usage, about)
	if len(cmd.Aliases) > 0 {
		fmt.Fprintf(w, "\nAliases: %s\n", strings.Join(cmd.Aliases, ", "))
	}
	if cmd.Example != "" {
		fmt.Fprintf(w, "\nExamples:\n%s\n", cmd.Example)
	}
	w.WriteString("```\n")

	if !cmd.HasAvailableLocalFlags() {
		return
	}
	w.WriteString("\n| Flag | Meaning |\n|---|---|\n")
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		kind, meaning := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + kind)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		switch flag.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			meaning += " (default: " + strings.Replace(flag.DefValue, state, "STATE", 1) + ")"
		}
		fmt.Fprintf(w, "| `%s` | %s |\n", strings.ReplaceAll(name, "|", `\|`), cell.Replace(meaning))
	})
}
