// Package archive is the format of a backup: a line that names the format,
// entries that each follow their length, an empty entry, and the SHA-256 of all
// that. It holds no file names, so it cannot say where anything is written.
package archive

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// magic and format make the first line.
	magic  = "tug backup "
	format = 1
)

// Writer writes an archive's blobs, and its end.
type Writer struct {
	out io.Writer
	sum hash.Hash
}

// NewWriter writes all that comes before the blobs.
func NewWriter(out io.Writer, header *tugv1.BackupHeader, records []*tugv1.BackupRecord) (*Writer, error) {
	sum := sha256.New()
	w := &Writer{out: io.MultiWriter(out, sum), sum: sum}
	if _, err := fmt.Fprintf(w.out, "%s%d\n", magic, format); err != nil {
		return nil, err
	}
	if err := w.write(&tugv1.BackupEntry{Entry: &tugv1.BackupEntry_Header{Header: header}}); err != nil {
		return nil, err
	}
	for _, record := range records {
		if err := w.write(&tugv1.BackupEntry{Entry: &tugv1.BackupEntry_Record{Record: record}}); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// WritePart adds the next part of a stream of blobs.
func (w *Writer) WritePart(part *tugv1.BlobPart) error {
	return w.write(&tugv1.BackupEntry{Entry: &tugv1.BackupEntry_Part{Part: part}})
}

// Finish ends the archive. Without it, a reader finds the archive cut short.
func (w *Writer) Finish() error {
	if err := w.write(&tugv1.BackupEntry{}); err != nil {
		return err
	}
	_, err := w.out.Write(w.sum.Sum(nil))
	return err
}

func (w *Writer) write(entry *tugv1.BackupEntry) error {
	_, err := protodelim.MarshalTo(w.out, entry)
	return err
}
