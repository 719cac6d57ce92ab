// Package statearchive writes the cluster's state, with its files and images, as an archive.
package statearchive

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/controller/internal/blobsync"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/archive"
	"github.com/tugctl/tug/internal/blob"
)

// partSize is the size up to which an archive's small entries share a write.
const partSize = 256 << 10

// Source is where a leader has the state.
type Source struct {
	Term     *store.Term
	Blobs    *blobs.Store
	Standbys *blobsync.Hub
}

// State is the cluster's state at one instant.
type State struct {
	header    *tugv1.BackupHeader
	records   []*tugv1.BackupRecord
	inventory blobs.Inventory
	blobs     *blobs.Store
}

// Read returns the state as it is now.
func (s Source) Read(ctx context.Context) (*State, error) {
	dump, err := s.Term.Dump(ctx)
	if err != nil {
		return nil, errdefs.Unavailable.Wrap(err)
	}
	// No release in the dump may be younger than this, or it would pass for one made after the restore.
	header := &tugv1.BackupHeader{TakenAt: timestamppb.Now(), SealingKey: s.Term.Key.Secret()}
	inventory, err := s.Standbys.FetchInventory(ctx, dump.BlobRefs)
	if err != nil {
		return nil, err
	}
	return &State{header: header, records: dump.Records, inventory: inventory, blobs: s.Blobs}, nil
}

// TakenAt returns the instant.
func (s *State) TakenAt() time.Time { return s.header.TakenAt.AsTime() }

// Fingerprint is [store.Fingerprint]. It is empty for a state that lacks files, which a later one may have.
func (s *State) Fingerprint() (string, error) {
	if len(s.inventory.Absent) > 0 {
		return "", nil
	}
	return store.Fingerprint(s.records)
}

// Notice says what the archive will lack, if anything. What is lost already is no reason to leave the rest without a backup.
func (s *State) Notice() string {
	if len(s.inventory.Absent) == 0 {
		return ""
	}
	return fmt.Sprintf("the backup lacks %d of the files and image parts that releases use, "+
		"since no controller that is up has them; deploy those projects again, and take another", len(s.inventory.Absent))
}

// Write writes the archive.
func (s *State) Write(to io.Writer) error {
	err := s.write(bufio.NewWriterSize(to, partSize))
	if blobs.IsAbsent(err) {
		return errdefs.Aborted.Errorf(
			"a file or image on the controller's disk turned out to be damaged, and was discarded; take the backup again")
	}
	return err
}

func (s *State) write(out *bufio.Writer) error {
	w, err := archive.NewWriter(out, s.header, s.records)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(s.inventory.Present, blob.MaxDigests) {
		if err := s.blobs.Send(nil, some, w.WritePart); err != nil {
			return err
		}
	}
	if err := w.Finish(); err != nil {
		return err
	}
	return out.Flush()
}
