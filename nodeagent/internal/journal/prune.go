package journal

import (
	"cmp"
	"os"
	"slices"
	"time"
)

// pruneEvery is how much a writer may add before it prunes. Pruning leaves room for two writers to do so, with a
// whole queue more each.
func (s Store) pruneEvery() int64 { return s.MaxBytes / 32 }

// A usage is what one log has on disk.
type usage struct {
	total int64
	// files has the oldest first.
	files []file
}

type file struct {
	path string
	size int64
}

// prune enforces the bounds. It returns when the next segment will be too old, or zero if there is none.
// What it cannot remove it tries again the next time.
func (s Store) prune() (next time.Time) {
	var (
		logs  []*usage
		total int64
	)
	for _, log := range s.logs() {
		u, expiry := s.expire(s.folder(log))
		if len(u.files) == 0 {
			continue
		}
		logs, total = append(logs, u), total+u.total
		if next.IsZero() || expiry.Before(next) {
			next = expiry
		}
	}
	for total > s.MaxBytes-4*s.pruneEvery() {
		largest := slices.MaxFunc(logs, func(a, b *usage) int { return cmp.Compare(a.total, b.total) })
		oldest := largest.files[0]
		_ = os.Remove(oldest.path)
		largest.files, largest.total, total = largest.files[1:], largest.total-oldest.size, total-oldest.size
	}
	return next
}

// expire removes a log's segments that are too old, and its folder with the last. It returns the others, and when the
// first of those will be too old.
func (s Store) expire(folder string) (u *usage, next time.Time) {
	u = &usage{}
	list, _ := segments(folder)
	for _, g := range list {
		path, expiry := g.path(folder), time.Unix(g.begun, 0).Add(segmentSpan+s.MaxAge)
		if !expiry.After(time.Now()) {
			_ = os.Remove(path)
		} else if info, err := os.Stat(path); err == nil {
			if len(u.files) == 0 {
				next = expiry
			}
			u.files = append(u.files, file{path, onDisk(info.Size())})
			u.total += onDisk(info.Size())
		}
	}
	// A folder that was empty before may be about to get its first segment.
	if len(list) > 0 && len(u.files) == 0 {
		_ = os.Remove(folder)
	}
	return u, next
}

func (s Store) logs() (names []string) {
	folders, _ := os.ReadDir(s.Dir)
	for _, folder := range folders {
		if folder.IsDir() {
			names = append(names, folder.Name())
		}
	}
	return names
}
