package rsync

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
)

// capabilities is what a client of rsync 3.2 or later tells its server: nanosecond times of links, a safe file list,
// xattrs with hard links, the seed's order and a choice of checksum. Both ends then pick the fastest that they share.
const capabilities = "-e.LsfxCv"

// Dial opens a stream to a Tree's Serve, which gets requests as its input. The stream must break when ctx ends.
type Dial func(ctx context.Context, requests io.Reader) (replies io.ReadCloser, err error)

// SourceError is a failure that the other end has reported, as opposed to a broken stream.
type SourceError struct{ Problem string }

func (e *SourceError) Error() string { return e.Problem }

// NewRemote returns a copy at dst of a tree that another node serves. The parent of dst must exist.
func NewRemote(dial Dial, dst string) *Copy { return newCopy(dial, dst) }

// Measure returns the size of the tree at the other end.
func (d Dial) Measure(ctx context.Context) (Size, error) {
	last, err := d.ask(ctx, request{Question: askSize}, nil, io.Discard)
	return last.Size, err
}

func (d Dial) list(ctx context.Context, settle bool) (listing, error) {
	last, err := d.ask(ctx, request{Question: askListing, Settle: settle}, nil, io.Discard)
	if err != nil {
		return listing{}, err
	}
	return last.Listing, last.Listing.validate()
}

func (d Dial) digests(ctx context.Context, files []entry) (map[string]uint64, error) {
	q := request{Question: askDigests}
	for _, e := range files {
		q.Files = append(q.Files, entry{Path: e.Path, Stamp: e.Stamp})
	}
	last, err := d.ask(ctx, q, nil, io.Discard)
	return last.Digests, err
}

func (d Dial) send(ctx context.Context, b batch, dst string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := newProcess(ctx, append(append([]string{"--server"}, b.options()...), capabilities, ".", dst)...)
	if b.InDirectory {
		p.writes = dst
	}
	theirInput, input, err := os.Pipe()
	if err != nil {
		return err
	}
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return errors.Join(err, theirInput.Close(), input.Close())
	}
	defer output.Close()
	p.Stdin, p.Stdout = theirInput, theirOutput
	ended := make(chan error, 1)
	go func() {
		ended <- p.run(ctx)
		theirInput.Close()
		theirOutput.Close()
	}()
	_, sendErr := d.ask(ctx, request{Question: askBatch, Batch: b}, output, input)
	input.Close()
	_, senderExited := errors.AsType[*exitError](sendErr)
	if sendErr != nil && !senderExited {
		cancel()
	}
	output.Close()
	receiveErr := <-ended
	exit, receiverExited := errors.AsType[*exitError](receiveErr)
	switch {
	case sendErr == nil:
		return receiveErr
	case senderExited && !isPartial(sendErr) && receiveErr != nil && (!receiverExited || exit.Stderr != ""):
		return fmt.Errorf("here, %w; at the source, %w", receiveErr, sendErr)
	}
	return sendErr
}

// ask sends a request and then more, unless that is nil. It writes rsync's output to out, and returns the last reply.
func (d Dial) ask(ctx context.Context, q request, more io.Reader, out io.Writer) (reply, error) {
	requests, writer := io.Pipe()
	defer requests.Close()
	go func() {
		err := gob.NewEncoder(writer).Encode(q)
		if err == nil && more != nil {
			_, err = io.Copy(writer, more)
		}
		writer.CloseWithError(err)
	}()
	stream, err := d(ctx, requests)
	if err != nil {
		return reply{}, err
	}
	defer stream.Close()
	replies := gob.NewDecoder(stream)
	for buffer := []byte(nil); ; {
		r := reply{Output: buffer[:0]}
		if err := replies.Decode(&r); err != nil {
			if ctx.Err() != nil {
				return reply{}, ctx.Err()
			}
			return reply{}, fmt.Errorf("the connection broke: %w", err)
		}
		switch {
		case len(r.Output) > 0:
			buffer = r.Output
			_, _ = out.Write(buffer) // If rsync has ended here, the last reply says more about why.
		case r.Exit != nil:
			return r, r.Exit
		case r.Problem != "":
			return r, &SourceError{Problem: r.Problem}
		default:
			return r, nil
		}
	}
}
