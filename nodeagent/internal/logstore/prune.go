package logstore

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tugctl/tug/internal/model"
)

const (
	// The logs take at most maxSize, and one part in diskShare of their file system.
	maxSize, diskShare = 1 << 30, 50
	// They give way so that maxReserve, or one part in reserveShare, stays free, and leastInodes.
	maxReserve, reserveShare, leastInodes = 5 << 30, 20, 1000
	// sparedFailures of a service's newest failed containers keep their logs for as long as it has others.
	sparedFailures = 3

	// lookEvery is how often the free space is measured while there are logs.
	lookEvery = 5 * time.Minute
	// expirySlack is how long a log may stay on the disk when it is too old to be read.
	expirySlack = time.Hour
)

// limit returns how much of the disk the logs may take now.
func (s *Store) limit() int64 {
	d := s.measure(filepath.Dir(s.dir))
	if d.GetProblem() != "" {
		return maxSize // Not knowing the disk is no reason to empty it.
	}
	if d.GetInodes() > 0 && d.GetFreeInodes() < leastInodes {
		return 0
	}
	size, free := int64(d.GetSize()), int64(d.GetFree())
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(min(maxSize, size/diskShare, s.used+free-min(maxReserve, size/reserveShare)), 0)
}

// Run keeps the logs within their bounds until ctx ends.
func (s *Store) Run(ctx context.Context) {
	// Until the logs have been counted, the limit leaves out the room that they have themselves.
	for s.prune(maxSize); ; {
		limit := s.limit()
		s.mu.Lock()
		used, oldest := s.used, s.oldest
		s.mu.Unlock()
		var look <-chan time.Time
		if !oldest.IsZero() {
			if look = time.After(lookEvery); used > limit || time.Since(oldest) > model.LogRetention+expirySlack {
				s.prune(limit)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-s.grown:
		case <-look:
		}
	}
}

// A usage is what a project, or one of its services, has on the disk.
type usage struct {
	size int64
	// services are a project's.
	services []*usage
	// logs are a service's. Once they are ranked, the first is the first to go.
	logs   []entry
	ranked bool
}

func largest(all []*usage) *usage {
	return slices.MaxFunc(all, func(a, b *usage) int { return cmp.Compare(a.size, b.size) })
}

// prune removes the logs that are too old. Beyond the limit, the largest service of the largest project gives up its
// logs, until there is room for a while. What cannot be removed is tried again the next time.
func (s *Store) prune(limit int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	projects := s.expire()
	if s.used <= limit {
		return
	}
	for s.used > limit-limit/10 {
		project := largest(projects)
		service := largest(project.services)
		service.rank()
		log := service.logs[0]
		// The note comes first, so that a kill drops no log in silence.
		_ = markDropped(filepath.Dir(log.path), log.time)
		_ = os.Remove(log.path)
		service.logs = service.logs[1:]
		service.size, project.size, s.used = service.size-log.size, project.size-log.size, s.used-log.size
	}
}

// expire removes the files that are too old and the folders that are empty, and counts the rest.
func (s *Store) expire() (projects []*usage) {
	s.used, s.oldest = 0, time.Time{}
	owners, _ := readFolder(s.dir)
	for _, owner := range owners {
		project := &usage{}
		folders, _ := readFolder(owner.path)
		for _, folder := range folders {
			service := s.expireIn(folder.path)
			project.services, project.size = append(project.services, service), project.size+service.size
		}
		_ = os.Remove(owner.path)
		projects, s.used = append(projects, project), s.used+project.size
	}
	return projects
}

func (s *Store) expireIn(folder string) *usage {
	service := &usage{}
	files, _ := readFolder(folder)
	for _, f := range files {
		if f.isExpired() {
			_ = os.Remove(f.path)
			continue
		}
		if s.oldest.IsZero() || f.time.Before(s.oldest) {
			s.oldest = f.time
		}
		if f.size > 0 {
			service.logs, service.size = append(service.logs, f), service.size+f.size
		}
	}
	_ = os.Remove(folder)
	return service
}

// rank moves the logs of the newest failures behind the others.
func (u *usage) rank() {
	if u.ranked {
		return
	}
	var spared []entry
	for i := len(u.logs) - 1; i >= 0 && len(spared) < sparedFailures; i-- {
		if about, _ := describe(u.logs[i].path); about.GetFailed() {
			spared = slices.Insert(spared, 0, u.logs[i])
			u.logs = slices.Delete(u.logs, i, i+1)
		}
	}
	u.logs, u.ranked = append(u.logs, spared...), true
}
