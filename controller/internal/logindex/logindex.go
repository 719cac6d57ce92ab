// Package logindex remembers which nodes may have a project's logs, and whose logs are to be deleted. A project's own
// state says where it runs now, so the index has only the places that it has left.
package logindex

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	// recordAge is how long a removed project's record stays. An access log can stay on a disk that long.
	recordAge = model.LogRetention + 24*time.Hour
	// maxRemoved bounds the records of removed projects, and maxSites the sites of one record.
	maxRemoved, maxSites = 2000, 2000
)

// An Index has the records by project name and ID. A record that it has returned never changes.
type Index map[string]map[string]*tugv1.LogRecord

// New returns the index of stored records.
func New(records []*tugv1.LogRecord) Index {
	x := Index{}
	for _, r := range records {
		x.put(r)
	}
	return x
}

func (x Index) put(r *tugv1.LogRecord) {
	name := r.GetOwner().GetProject()
	if x[name] == nil {
		x[name] = map[string]*tugv1.LogRecord{}
	}
	x[name][r.GetOwner().GetProjectId()] = r
}

// Of returns a project's record, which may be empty.
func (x Index) Of(s *tugv1.ProjectState) *tugv1.LogRecord {
	return cmp.Or(x[s.Name][s.Id], &tugv1.LogRecord{Owner: &tugv1.LogOwner{Project: s.Name, ProjectId: s.Id}})
}

// LastRemoved returns the record of the last project that had a name, if its logs may still be there, or else nil.
func (x Index) LastRemoved(name string, now time.Time) (last *tugv1.LogRecord) {
	for _, r := range x[name] {
		if last == nil || byRemoval(r, last) > 0 {
			last = r
		}
	}
	if last.GetDeleted() || now.Sub(last.GetRemovedAt().AsTime()) > model.LogRetention {
		return nil
	}
	return last
}

func byRemoval(a, b *tugv1.LogRecord) int { return a.RemovedAt.AsTime().Compare(b.RemovedAt.AsTime()) }

// Follow takes in one step of a project, and returns the records that have changed.
func (x Index) Follow(before, after *tugv1.ProjectState, now time.Time) (changed []*tugv1.LogRecord) {
	left := sitesOf(before)
	for s := range sitesOf(after) {
		delete(left, s)
	}
	deletes := after.DeleteLogs && !before.DeleteLogs
	// Projects without an ID share one record, as do those whose ID etcd could not store during an upgrade.
	isBack := !after.Removed && x[after.Name][after.Id].GetRemovedAt() != nil
	if len(left) == 0 && !deletes && !isBack && (before.Removed || !after.Removed) {
		return nil
	}
	r := proto.CloneOf(x.Of(after))
	addSites(r, left, now)
	if r.RemovedAt, r.Deleted = nil, after.DeleteLogs; after.Removed {
		r.RemovedAt = timestamppb.New(now)
	}
	if r.Deleted {
		r.Sites = nil
	}
	x.put(r)
	// A preview takes nothing with it that it did not make.
	if deletes && before.Preview == nil {
		changed = x.Delete(after.Name, now)
	}
	return append(changed, r)
}

// Delete marks the logs of every removed project with a name for deletion, and returns the records that have changed.
func (x Index) Delete(name string, now time.Time) (changed []*tugv1.LogRecord) {
	for _, id := range slices.Sorted(maps.Keys(x[name])) {
		if r := x[name][id]; !r.Deleted && r.RemovedAt != nil {
			x[name][id] = &tugv1.LogRecord{Owner: r.Owner, RemovedAt: timestamppb.New(now), Deleted: true}
			changed = append(changed, x[name][id])
		}
	}
	return changed
}

// Deleted returns the projects whose logs are to be deleted.
func (x Index) Deleted() (owners []*tugv1.LogOwner) {
	for _, records := range x {
		for _, r := range records {
			if r.Deleted {
				owners = append(owners, r.Owner)
			}
		}
	}
	return owners
}

// Expire forgets and returns the records of the projects that were removed long ago, and that no node still runs.
func (x Index) Expire(now time.Time, stillRuns func(*tugv1.LogOwner) bool) []*tugv1.LogRecord {
	var removed []*tugv1.LogRecord
	for _, records := range x {
		for _, r := range records {
			if !stillRuns(r.Owner) {
				removed = append(removed, r)
			}
		}
	}
	slices.SortFunc(removed, byRemoval)
	for i, r := range removed {
		if len(removed)-i <= maxRemoved && now.Sub(r.RemovedAt.AsTime()) <= recordAge {
			return removed[:i]
		}
		name := r.Owner.GetProject()
		if delete(x[name], r.Owner.GetProjectId()); len(x[name]) == 0 {
			delete(x, name)
		}
	}
	return removed
}

type site struct{ node, service string }

func sitesOf(s *tugv1.ProjectState) map[site]bool {
	sites := map[site]bool{}
	for _, c := range s.Containers {
		sites[site{c.Replica.Node, c.Replica.Service}] = true
	}
	return sites
}

func addSites(r *tugv1.LogRecord, left map[site]bool, now time.Time) {
	r.Sites = slices.DeleteFunc(r.Sites, func(s *tugv1.LogSite) bool {
		return left[site{s.Node, s.Service}] || now.Sub(s.LeftAt.AsTime()) > model.LogRetention
	})
	byName := func(a, b site) int { return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.service, b.service)) }
	for _, s := range slices.SortedFunc(maps.Keys(left), byName) {
		r.Sites = append(r.Sites, &tugv1.LogSite{Node: s.node, Service: s.service, LeftAt: timestamppb.New(now)})
	}
	r.Sites = r.Sites[max(len(r.Sites)-maxSites, 0):]
}
