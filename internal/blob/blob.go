// Package blob moves content by its digest, verified and in bounded memory.
package blob

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"
)

const (
	// MaxSize is the most bytes in one blob.
	MaxSize = 64 << 30
	// MaxDigests is the most digests in one request.
	MaxDigests = 10_000

	algorithm = "sha256:"
)

// ErrMismatch means that content is not what its digest and size say.
var ErrMismatch = errors.New("the content does not match its digest")

// Digest returns the digest of some content.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return algorithm + hex.EncodeToString(sum[:])
}

// DigestOf reads r to its end, and returns the digest and size of what it held.
func DigestOf(r io.Reader) (digest string, size int64, err error) {
	sum := sha256.New()
	size, err = io.Copy(sum, r)
	return format(sum), size, err
}

func format(sum hash.Hash) string { return algorithm + hex.EncodeToString(sum.Sum(nil)) }

// CheckDigest refuses all but "sha256:" and 64 lower-case hex digits.
func CheckDigest(digest string) error {
	digits, ok := strings.CutPrefix(digest, algorithm)
	if !ok || len(digits) != 2*sha256.Size || strings.Trim(digits, "0123456789abcdef") != "" {
		return fmt.Errorf("%.80q is not a digest, which is %q and 64 hex digits", digest, algorithm)
	}
	return nil
}

// Source is where a blob's content can be read, any number of times.
type Source struct {
	Size int64
	Open func() (io.ReadCloser, error)
	// Name is what messages call it, such as a file's path. It may be empty.
	Name string
}

// Set is the blobs that a client can offer, by digest.
type Set map[string]Source

// AddBytes adds content, which must not change afterwards, and returns its digest.
func (s Set) AddBytes(content []byte) string {
	digest := Digest(content)
	s[digest] = Source{
		Size: int64(len(content)),
		Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
	}
	return digest
}

// AddFile hashes a file and adds it. The file is read again if it is uploaded.
func (s Set) AddFile(path string) (digest string, size int64, err error) {
	open := func() (io.ReadCloser, error) { return os.Open(path) }
	file, err := open()
	if err != nil {
		return "", 0, err
	}
	defer file.Close()
	if digest, size, err = DigestOf(file); err != nil {
		return "", 0, err
	}
	s[digest] = Source{Size: size, Open: open, Name: path}
	return digest, size, nil
}

// verified reads a blob. Only the right content reaches io.EOF; any other ends in ErrMismatch.
type verified struct {
	content io.Reader
	digest  string
	left    int64
	sum     hash.Hash
}

func verify(content io.Reader, digest string, size int64) *verified {
	return &verified{content: content, digest: digest, left: size, sum: sha256.New()}
}

func (v *verified) Read(p []byte) (int, error) {
	n, err := v.content.Read(p)
	v.sum.Write(p[:n])
	v.left -= int64(n)
	if v.left < 0 || (errors.Is(err, io.EOF) && (v.left > 0 || format(v.sum) != v.digest)) {
		return 0, fmt.Errorf("blob %s: %w", v.digest, ErrMismatch)
	}
	return n, err
}
