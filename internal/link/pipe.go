package link

// The sizes of the parts of a pipe. For each message, gRPC zeroes a buffer from a pool whose largest sizes are 32 KiB
// and 1 MiB. So a part is just small enough for one of those to hold its message.
const (
	// MaxPipePart is the most bytes in one message.
	MaxPipePart = 1 << 20
	// CopyPart is for files.
	CopyPart = MaxPipePart - envelope
	// ConnectionPart is for a forwarded connection, of which there may be many.
	ConnectionPart = 32<<10 - envelope

	envelope = 64
)

// MaxPipes is how many forwarded connections and copies one project may have open.
const MaxPipes = 250

// PipeReader reads the parts of a pipe as one stream.
type PipeReader struct {
	next func() ([]byte, error)
	rest []byte
	err  error
}

// NewPipeReader returns a reader that calls next for each part, until that fails.
func NewPipeReader(next func() ([]byte, error)) *PipeReader { return &PipeReader{next: next} }

func (r *PipeReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.rest, r.err = r.next()
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
