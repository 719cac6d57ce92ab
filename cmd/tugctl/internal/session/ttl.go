package session

import (
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/cmd/internal/cli"
)

// TTLFlag adds --ttl, a preview's time to live. The target stays nil unless the flag is given.
func TTLFlag(cmd *cobra.Command, target **durationpb.Duration, usage string) {
	cmd.Flags().Var(ttlFlag{target}, "ttl", usage)
}

type ttlFlag struct{ target **durationpb.Duration }

func (ttlFlag) Type() string { return "duration" }

func (f ttlFlag) String() string {
	if *f.target == nil {
		return ""
	}
	return (*f.target).AsDuration().String()
}

func (f ttlFlag) Set(text string) error {
	ttl, err := cli.ParseDuration(text)
	if err == nil && ttl <= 0 {
		return errors.New("write a time above 0, or leave out --ttl for a permanent project")
	}
	*f.target = durationpb.New(ttl)
	return err
}
