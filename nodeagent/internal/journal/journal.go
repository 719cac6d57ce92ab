// Package journal keeps timed lines of text on disk, in one log for each owner, within one bound for all.
//
// A log is a folder of segments, which are only ever appended to or removed whole. Each line is the time in Unix
// nanoseconds, a space and the text; or the time, "!" and how many lines were dropped there. Several processes may
// write and read at once.
package journal

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// A Store is a folder of logs.
type Store struct {
	Dir string
	// MaxBytes bounds all logs together. The largest log gives up its oldest lines first.
	MaxBytes int64
	// MaxAge is how long a line can be read. It leaves the disk at most segmentSpan later.
	MaxAge time.Duration
}

const (
	// segmentSpan is how long a segment takes new lines.
	segmentSpan = 24 * time.Hour
	// blockSize is the unit in which files take up a disk.
	blockSize = 4 << 10

	// stampDigits is the most that a line's time has.
	stampDigits = 19

	textMark, dropMark = ' ', '!'
)

// segmentSize is small enough for a thousand logs to have a whole segment each.
func (s Store) segmentSize() int64 { return max(s.MaxBytes/1024, blockSize) }

// ProjectLog names a project's log. The ID keeps it from reading that of an earlier project with its name.
func ProjectLog(project, id string) string { return url.PathEscape(project + "@" + id) }

func (s Store) folder(log string) string { return filepath.Join(s.Dir, log) }

// Remove removes a log. A writer that adds to it later begins it anew.
func (s Store) Remove(log string) error { return os.RemoveAll(s.folder(log)) }

// A segment is one file of a log. Its name has its number, which counts up by one, and when it was begun.
type segment struct {
	number, begun int64
}

const segmentName = "%012d-%d"

func (g segment) path(folder string) string {
	return filepath.Join(folder, fmt.Sprintf(segmentName, g.number, g.begun))
}

// segments lists those of a log's folder, oldest first.
func segments(folder string) ([]segment, error) {
	files, err := os.ReadDir(folder)
	list := make([]segment, 0, len(files))
	for _, file := range files {
		var g segment
		if _, err := fmt.Sscanf(file.Name(), segmentName, &g.number, &g.begun); err == nil {
			list = append(list, g)
		}
	}
	return list, err
}
