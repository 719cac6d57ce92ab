package logstore

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// A file has the lines in gzip, then a ContainerLog, then that message's size in two bytes. Each line has a head
// before its text: the time in Unix nanoseconds, the size of the text, and 1 for standard error.
const (
	headSize    = 8 + 2 + 1
	trailerSize = 2
)

var (
	bigEndian  = binary.BigEndian
	errDamaged = errors.New("its kept log is damaged")
)

// A draft is a log's file while it is written.
type draft struct {
	file     *os.File
	buffered *bufio.Writer
	packed   *gzip.Writer

	lines uint32
	// size counts the bytes before they are packed.
	size  int64
	first *timestamppb.Timestamp
}

func newDraft(folder string) (*draft, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(folder, "")
	if err != nil {
		return nil, err
	}
	return &draft{file: file}, nil
}

// add takes a line of at most 64 KiB.
func (d *draft) add(line *tugv1.LogLine) error {
	if d.lines == 0 {
		d.packed, _ = gzip.NewWriterLevel(d.file, gzip.BestSpeed) // The level is valid.
		d.buffered, d.first = bufio.NewWriter(d.packed), line.GetTime()
	}
	var head [headSize]byte
	bigEndian.PutUint64(head[:], uint64(line.GetTime().AsTime().UnixNano()))
	bigEndian.PutUint16(head[8:], uint16(len(line.GetText())))
	if line.GetStderr() {
		head[10] = 1
	}
	d.lines, d.size = d.lines+1, d.size+headSize+int64(len(line.GetText()))
	_, _ = d.buffered.Write(head[:]) // The next write returns its error.
	_, err := d.buffered.Write(line.GetText())
	return err
}

// finish ends a file that has lines, and returns its size.
func (d *draft) finish(about *tugv1.ContainerLog) (int64, error) {
	trailer, err := proto.Marshal(about)
	if err := errors.Join(err, d.buffered.Flush(), d.packed.Close()); err != nil {
		return 0, err
	}
	if _, err := d.file.Write(bigEndian.AppendUint16(trailer, uint16(len(trailer)))); err != nil {
		return 0, err
	}
	size, err := d.file.Seek(0, io.SeekCurrent)
	at := about.GetRemovedAt().AsTime()
	return size, errors.Join(err, os.Chtimes(d.file.Name(), at, at))
}

// close removes the file, unless it has been renamed. It does nothing on nil.
func (d *draft) close() {
	if d != nil {
		_ = d.file.Close()
		_ = os.Remove(d.file.Name())
	}
}

// A Log is a kept log that is open. It stays readable if it is pruned.
type Log struct {
	About *tugv1.ContainerLog

	file *os.File
	// packedSize is where the lines end.
	packedSize int64
}

// Open returns a container's log, which must be closed, or nil if none is kept.
func (s *Store) Open(owner *tugv1.LogOwner, service, id string) (*Log, error) {
	l, err := openLog(filepath.Join(s.serviceFolder(owner, service), datadir.FileName(id)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return l, err
}

func openLog(path string) (*Log, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	l := &Log{About: &tugv1.ContainerLog{}, file: file}
	if l.readTrailer() != nil || l.About.GetId() == "" {
		l.Close()
		return nil, errDamaged
	}
	return l, nil
}

func (l *Log) readTrailer() error {
	end, err := l.file.Seek(-trailerSize, io.SeekEnd)
	if err != nil {
		return err
	}
	size := make([]byte, trailerSize)
	if _, err := l.file.ReadAt(size, end); err != nil {
		return err
	}
	trailer := make([]byte, bigEndian.Uint16(size))
	l.packedSize = end - int64(len(trailer))
	if _, err := l.file.ReadAt(trailer, l.packedSize); err != nil {
		return err
	}
	return proto.Unmarshal(trailer, l.About)
}

// describe fails for a file that is no log, such as the droppedMark.
func describe(path string) (*tugv1.ContainerLog, error) {
	l, err := openLog(path)
	if err != nil {
		return nil, err
	}
	l.Close()
	return l.About, nil
}

// Close releases the file.
func (l *Log) Close() { _ = l.file.Close() }

// Read is a Source that gives every line, whatever the options.
func (l *Log) Read(ctx context.Context, _ *tugv1.LogsOptions, emit func(*tugv1.LogLine) error) error {
	packed, err := gzip.NewReader(io.NewSectionReader(l.file, 0, l.packedSize))
	if err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	lines := bufio.NewReader(packed)
	for head := make([]byte, headSize); ctx.Err() == nil; {
		if _, err := io.ReadFull(lines, head); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		line := &tugv1.LogLine{
			Time: timestamppb.New(time.Unix(0, int64(bigEndian.Uint64(head)))),
			Text: make([]byte, bigEndian.Uint16(head[8:])), Stderr: head[10] == 1,
		}
		if _, err := io.ReadFull(lines, line.Text); err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		if err := emit(line); err != nil {
			return err
		}
	}
	return ctx.Err()
}
