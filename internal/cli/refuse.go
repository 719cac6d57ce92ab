package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

type notBuiltError struct{ what string }

func (e notBuiltError) Error() string { return "`" + e.what + "` is not built yet" }

// Refuse makes a program refuse commands, such as "node drain", and flags, such
// as "deploy --pull", by name. They stay out of its help.
func Refuse(root *cobra.Command, entries ...string) {
	for _, entry := range entries {
		refusal := notBuiltError{root.Name() + " " + entry}
		words := strings.Fields(entry)
		last := words[len(words)-1]
		parent, rest, err := root.Find(words[:len(words)-1])
		if err != nil || len(rest) > 0 {
			panic("no command for " + entry)
		}
		if name, ok := strings.CutPrefix(last, "--"); ok {
			flag := parent.Flags().VarPF(refusedFlag{refusal}, name, "", "")
			flag.Hidden, flag.NoOptDefVal = true, "true"
			continue
		}
		parent.AddCommand(&cobra.Command{
			Use:                last,
			Long:               refusal.Error() + ".",
			Hidden:             true,
			DisableFlagParsing: true,
			RunE:               func(*cobra.Command, []string) error { return refusal },
		})
	}
}

// refusedFlag is a flag that can only be turned off.
type refusedFlag struct{ refusal error }

func (refusedFlag) String() string { return "false" }
func (refusedFlag) Type() string   { return "bool" }

func (f refusedFlag) Set(value string) error {
	if value == "false" {
		return nil
	}
	return f.refusal
}
