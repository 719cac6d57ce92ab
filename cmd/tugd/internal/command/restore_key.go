package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/tugctl/tug/internal/recovery"
)

const (
	keyVariable = "TUG_RECOVERY_KEY"
	// longestKeyFile is in bytes.
	longestKeyFile = 64 << 10
)

var errNoKey = errors.New("it needs the recovery key; type it at a terminal, pipe it in, or set " + keyVariable)

// askForKey takes the recovery key from the environment or, if that is free, from standard input.
func askForKey(ctx context.Context, log io.Writer, inputIsFree bool) (recovery.Key, error) {
	text := os.Getenv(keyVariable)
	if text == "" && !inputIsFree {
		return recovery.Key{}, errors.New("it is encrypted; set " + keyVariable + " to the recovery key, or name the file")
	}
	if text == "" {
		var err error
		if text, err = readKey(ctx, log); err != nil {
			return recovery.Key{}, fmt.Errorf("reading the recovery key: %w", err)
		}
	}
	if strings.TrimSpace(text) == "" {
		return recovery.Key{}, errNoKey
	}
	return recovery.ParseKey(text)
}

// readKey reads standard input. At a terminal it prompts, and shows nothing of what is typed.
func readKey(ctx context.Context, log io.Writer) (string, error) {
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, longestKeyFile)) }
	input := int(os.Stdin.Fd())
	if state, err := term.GetState(input); err == nil {
		fmt.Fprint(log, "Recovery key: ")
		defer fmt.Fprintln(log)
		defer func() { _ = term.Restore(input, state) }() // An interrupt would leave the echo off.
		read = func() ([]byte, error) { return term.ReadPassword(input) }
	}
	type result struct {
		text []byte
		err  error
	}
	done := make(chan result, 1)
	go func() {
		text, err := read()
		done <- result{text, err}
	}()
	select {
	case r := <-done:
		return string(r.text), r.err
	case <-ctx.Done():
		return "", errors.New("interrupted")
	}
}
