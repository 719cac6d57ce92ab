package rsync

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
)

// A stream carries one request and then its replies, in gob. For a batch, rsync's own protocol follows: as it is
// towards the source, and inside replies from it.

type question int

const (
	askSize question = iota + 1
	askListing
	askDigests
	askBatch
)

type request struct {
	Question question
	Settle   bool
	Files    []entry
	Batch    batch
}

type reply struct {
	// Output is from rsync. The first reply without any is the last.
	Output []byte

	Size    Size
	Listing listing
	Digests map[string]uint64
	// Exit is set if rsync failed, and Problem if anything else did.
	Exit    *exitError
	Problem string
}

// relay stands in for rsync's remote shell, and joins rsync to file descriptors 3 and 4. It ignores its arguments.
const relay = `sh -c 'exec 5<&0; cat <&5 >&4 & exec cat <&3' relay`

// Serve answers one stream from a Dial. It only reads the tree, and the caller chooses none of rsync's arguments.
// Each write to out must be sent on at once. A read of in may still be pending when it returns.
func (t Tree) Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	buffered, replies := bufio.NewReader(in), gob.NewEncoder(out)
	var q request
	if err := gob.NewDecoder(buffered).Decode(&q); err != nil {
		return err
	}
	var last reply
	err := q.validate()
	if err == nil {
		switch q.Question {
		case askSize:
			last.Size, err = Measure(ctx, t.Path, t.Exclude)
		case askListing:
			last.Listing, err = t.list(ctx, q.Settle)
		case askDigests:
			last.Digests, err = t.digests(ctx, q.Files)
		case askBatch:
			err = t.serveBatch(ctx, q.Batch, buffered, replies)
		default:
			err = errors.New("the request is from a newer version of Tug; upgrade this node")
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		last.Exit = exit
	} else if err != nil {
		last.Problem = err.Error()
	}
	return replies.Encode(last)
}

func (q request) validate() error {
	paths := q.Batch.Paths
	for _, e := range q.Files {
		paths = append(paths, e.Path)
	}
	for _, path := range paths {
		if !isInside(path) {
			return fmt.Errorf("%q is not a path inside the data", path)
		}
	}
	return nil
}

func (t Tree) serveBatch(ctx context.Context, b batch, in io.Reader, replies *gob.Encoder) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, err := t.sender(ctx, b, "peer:.", "--rsh="+relay, "--blocking-io")
	if err != nil {
		return err
	}
	theirInput, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer theirInput.Close()
	defer input.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	p.ExtraFiles = []*os.File{theirInput, theirOutput}
	go func() {
		_, _ = io.Copy(input, in) // rsync fails if its input is cut short.
		input.Close()
	}()
	ended := make(chan error, 1)
	go func() {
		ended <- p.run(ctx)
		theirOutput.Close()
	}()
	if _, err := io.CopyBuffer(outputWriter{replies}, struct{ io.Reader }{output}, make([]byte, 256<<10)); err != nil {
		cancel()
	}
	return <-ended
}

type outputWriter struct{ replies *gob.Encoder }

func (w outputWriter) Write(p []byte) (int, error) { return len(p), w.replies.Encode(reply{Output: p}) }
