package cli

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const retryPause = 100 * time.Millisecond

// Retry repeats a call while it fails with UNAVAILABLE, for at most patience
// after its first failure, and returns its last error.
func Retry(ctx context.Context, patience time.Duration, call func() error) error {
	err := call()
	giveUp := time.After(patience)
	for status.Code(err) == codes.Unavailable {
		select {
		case <-ctx.Done():
			return err
		case <-giveUp:
			return err
		case <-time.After(retryPause):
			err = call()
		}
	}
	return err
}
