package validate

import (
	"errors"
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// MaxMessage is the most bytes in a deploy's message.
const MaxMessage = 1000

// maxCommit is the length of a SHA-256 in hexadecimal.
const maxCommit = 64

// Revision checks what a deploy says of its files, which may be nil.
func Revision(r *tugv1.Revision) error {
	switch {
	case len(r.GetCommit()) > maxCommit || strings.Trim(r.GetCommit(), "0123456789abcdef") != "":
		return errors.New("a deploy's commit must be a git object name in lower-case hexadecimal")
	case len(r.GetMessage()) > MaxMessage:
		return fmt.Errorf("a deploy's message takes at most %d bytes; shorten it", MaxMessage)
	}
	return nil
}
