package blobs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tugctl/tug/controller/internal/seal"
)

// A blob's file is a row of sealed chunks: its size in 8 bytes, then its content
// in pieces of chunkSize. Each is sealed for its blob and its place in the row.
const (
	sizeBytes = 8
	chunkSize = 256 << 10
)

var errDamaged = errors.New("its file is damaged")

func place(digest string, chunk int) string { return fmt.Sprintf("blob/%s/%d", digest, chunk) }

// writeSealed reads content to its end, where a wrong blob shows itself.
func writeSealed(w io.Writer, key *seal.Key, digest string, size int64, content io.Reader) error {
	plain := binary.BigEndian.AppendUint64(nil, uint64(size))
	buffer := make([]byte, min(size, chunkSize))
	for chunk := 0; len(plain) > 0; chunk++ {
		if _, err := w.Write(key.Seal(place(digest, chunk), plain)); err != nil {
			return err
		}
		plain = buffer[:min(size, chunkSize)]
		if _, err := io.ReadFull(content, plain); err != nil {
			return err
		}
		size -= int64(len(plain))
	}
	_, err := io.Copy(io.Discard, content)
	return err
}

// unsealed reads a blob's content from its file.
type unsealed struct {
	file     *os.File
	key      *seal.Key
	overhead int64
	digest   string
	chunk    int
	plain    []byte
	left     int64
}

func readSealed(file *os.File, key *seal.Key, digest string) (content io.Reader, size int64, err error) {
	u := &unsealed{file: file, key: key, overhead: int64(len(key.Seal("", nil))), digest: digest}
	first, err := u.next(sizeBytes)
	if err != nil {
		return nil, 0, err
	}
	u.left = int64(binary.BigEndian.Uint64(first))
	return u, u.left, nil
}

func (u *unsealed) next(size int64) ([]byte, error) {
	sealed := make([]byte, size+u.overhead)
	if _, err := io.ReadFull(u.file, sealed); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errDamaged
	} else if err != nil {
		return nil, err
	}
	plain, err := u.key.Open(place(u.digest, u.chunk), sealed)
	if err != nil {
		return nil, errDamaged
	}
	u.chunk++
	return plain, nil
}

func (u *unsealed) Read(p []byte) (n int, err error) {
	if len(u.plain) == 0 {
		if u.left == 0 {
			return 0, io.EOF
		}
		if u.plain, err = u.next(min(u.left, chunkSize)); err != nil {
			return 0, err
		}
		u.left -= int64(len(u.plain))
	}
	n = copy(p, u.plain)
	u.plain = u.plain[n:]
	return n, nil
}
