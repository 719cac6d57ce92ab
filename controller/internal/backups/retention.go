package backups

import (
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// recent is how far before the newest backup the default retention keeps every backup. Without it, the day's scheduled
// backup would displace one that an operator took before a risky change.
const recent = 24 * time.Hour

var defaultRetention = &tugv1.Retention{Daily: 7, Weekly: 4, Monthly: 6}

// Expired returns the backups of a project that retention removes. No other backup has one of their snapshots.
func Expired(p *state.Project, catalog []*tugv1.Backup) []*tugv1.Backup {
	if len(catalog) < 2 {
		return nil
	}
	inv := inventoryOf(p)
	byData := histories(catalog, inv.data())
	var expired []*tugv1.Backup
	for _, u := range inv.backedUp() {
		expired = append(expired, beyond(u.retention, byData[u.subject()])...)
	}
	var inUse []*tugv1.Backup
	for _, item := range p.State.Active.GetTransfer().GetItems() {
		if item.Backup != nil {
			inUse = append(inUse, item.Backup)
		}
	}
	for _, run := range p.State.Backups.GetRuns() {
		inUse = append(inUse, run.Verify...)
	}
	return unshared(catalog, Without(expired, inUse))
}

// ExpiredOfCluster is Expired for the backups of the cluster's state.
func ExpiredOfCluster(catalog []*tugv1.Backup) []*tugv1.Backup {
	return unshared(catalog, beyond(nil, catalog))
}

// unshared returns those of the expired backups whose snapshots no backup that stays has.
func unshared(catalog, expired []*tugv1.Backup) []*tugv1.Backup {
	needed := map[string]bool{}
	for _, b := range Without(catalog, expired) {
		needed[b.Snapshot] = true
	}
	return Sorted(slices.DeleteFunc(expired, func(b *tugv1.Backup) bool { return needed[b.Snapshot] }))
}

// beyond returns the backups of one piece of data that a retention does not keep.
func beyond(retention *tugv1.Retention, history []*tugv1.Backup) []*tugv1.Backup {
	stored := slices.DeleteFunc(slices.Clone(history), func(b *tugv1.Backup) bool { return !Stored(b) || b.Orphaned })
	if len(stored) == 0 {
		return nil
	}
	kept := map[*tugv1.Backup]bool{stored[0]: true, newest(stored, Good): true, newest(stored, consistent): true}
	kept[lastTaken(stored, Stored)], kept[lastTaken(stored, Good)] = true, true
	if retention == nil {
		retention = defaultRetention
		for _, b := range stored {
			kept[b] = kept[b] || stored[0].TakenAt.AsTime().Sub(b.TakenAt.AsTime()) < recent
		}
	}
	// A backup that has failed its verification is kept in its turn, but takes no good backup's place.
	keepByPeriod(kept, retention, stored)
	keepByPeriod(kept, retention, slices.DeleteFunc(slices.Clone(stored), func(b *tugv1.Backup) bool { return !Good(b) }))
	return slices.DeleteFunc(stored, func(b *tugv1.Backup) bool { return kept[b] })
}

// keepByPeriod follows `restic forget`, in UTC: each rule keeps the newest backup of so many periods that have one.
func keepByPeriod(kept map[*tugv1.Backup]bool, retention *tugv1.Retention, history []*tugv1.Backup) {
	for _, b := range history[:min(uint64(len(history)), uint64(retention.Last))] {
		kept[b] = true
	}
	type period [2]int
	rules := []struct {
		count    uint32
		periodOf func(time.Time) period
	}{
		{retention.Hourly, func(t time.Time) period { return period{t.Year(), t.YearDay()*24 + t.Hour()} }},
		{retention.Daily, func(t time.Time) period { return period{t.Year(), t.YearDay()} }},
		{retention.Weekly, func(t time.Time) period { year, week := t.ISOWeek(); return period{year, week} }},
		{retention.Monthly, func(t time.Time) period { return period{t.Year(), int(t.Month())} }},
		{retention.Yearly, func(t time.Time) period { return period{t.Year()} }},
	}
	for _, rule := range rules {
		var last period
		for _, b := range history {
			if at := rule.periodOf(b.TakenAt.AsTime()); rule.count > 0 && at != last {
				kept[b], last = true, at
				rule.count--
			}
		}
	}
}
