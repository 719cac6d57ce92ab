package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
)

// strain holds 48 MiB, writes 8 MiB to a file, and then spins and fetches a URL until it is stopped.
func strain(ctx context.Context, args []string) error {
	if len(args) != 2 {
		return errors.New("usage: strain FILE URL")
	}
	held := bytes.Repeat([]byte{1}, 48<<20)
	defer runtime.KeepAlive(held)
	if err := os.WriteFile(args[0], held[:8<<20], 0o644); err != nil {
		return err
	}
	for ctx.Err() == nil {
		_ = get(ctx, io.Discard, args[1:]) // The server may start later.
		for range 20 {
			bytes.Count(held, []byte{0})
		}
	}
	return nil
}
