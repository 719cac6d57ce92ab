package blobs

import (
	"io"

	"github.com/tugctl/tug/controller/internal/seal"
)

// Controllers is the sender of all that other controllers send.
const Controllers = "controllers"

// partialName keeps each sender's partial blobs apart, since a whole blob is proof that its sender has the content.
func (s *Store) partialName(sender, digest string) string { return s.name(digest + "/" + sender) }

// Offsets returns how many bytes the store has of the blobs whose transfer from a sender broke off.
func (s *Store) Offsets(sender string, digests []string) map[string]int64 {
	offsets := map[string]int64{}
	for _, digest := range digests {
		if size := s.folder.PartialSize(s.partialName(sender, digest)); size > 0 {
			offsets[digest] = inWholeChunks(size, s.key)
		}
	}
	return offsets
}

// inWholeChunks returns how much content the first bytes of a blob's file hold.
func inWholeChunks(fileSize int64, key *seal.Key) int64 {
	overhead := int64(len(key.Seal("", nil)))
	return (fileSize - sizeBytes - overhead) / (chunkSize + overhead) * chunkSize
}

func (s *Store) takePartial(sender, digest string) (io.ReadCloser, error) {
	file, err := s.folder.TakePartial(s.partialName(sender, digest))
	if err != nil {
		return nil, err
	}
	content, _, err := readSealed(file, s.key, digest)
	if err != nil {
		file.Close()
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content, file}, nil
}
