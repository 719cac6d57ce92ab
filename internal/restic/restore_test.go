package restic

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

// slowReader stands for a database that builds an index before it reads on.
type slowReader struct{ got bytes.Buffer }

func (s *slowReader) Write(p []byte) (int, error) {
	if s.got.Len() == 0 {
		time.Sleep(stopGrace + time.Second)
	}
	return s.got.Write(p)
}

func TestADumpWaitsForItsReader(t *testing.T) {
	t.Parallel()
	// It fits in a pipe, so restic ends long before the reader does.
	r, dump := newRepository(t), strings.Repeat("row\n", 12_000)
	summary, err := r.BackupStream(t.Context(), "dump", strings.NewReader(dump), BackupOptions{})
	must(t, err)
	var slow slowReader
	if err := r.Dump(t.Context(), summary.Snapshot, "/dump", &slow); err != nil || slow.got.String() != dump {
		t.Errorf("got %d of %d bytes: %v", slow.got.Len(), len(dump), err)
	}
	gone, to := io.Pipe()
	gone.Close()
	if err := r.Dump(t.Context(), summary.Snapshot, "/dump", to); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a reader that has gone gave %v", err)
	}
}
