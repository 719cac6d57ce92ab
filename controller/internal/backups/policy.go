package backups

import (
	"cmp"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// The defaults of x-tug.backup.
const (
	defaultSchedule = "@daily"
	defaultVerify   = "@monthly"
	defaultTimeout  = 2 * time.Hour
	defaultMaxPause = 5 * time.Second
)

// choice says whether some data is backed up and, if not, why.
type choice int

const (
	backedUp choice = iota
	// needless data is unused, unmounted or scratch, or the file says that it needs no backup.
	needless
	// The others are backed up only on request.
	absolutePath
	externalVolume
	driverVolume
)

// policy is x-tug.backup for one piece of data, with the defaults filled in.
type policy struct {
	schedule, verify, timezone string
	// retention is nil for the default.
	retention         *tugv1.Retention
	timeout, maxPause time.Duration
	exclude           []string
}

// unit is some data and how it is backed up. A dump that covers no data is a unit too, with no place.
type unit struct {
	Datum
	policy
	choice choice
	// dump is nil for a file copy. The units that one dump covers share it.
	dump *tugv1.Dump
}

// inventory is all that a project has to back up.
type inventory struct {
	// units are in order of name and node.
	units []*unit
	// doubts says which dumps cannot stand for their services' data, and how to settle that.
	doubts []string
}

func inventoryOf(p *state.Project) *inventory {
	inv := &inventory{}
	if p.State.Removed || p.SkipsBackups() {
		return inv
	}
	var newest uint64
	for _, release := range p.State.Services {
		newest = max(newest, release)
	}
	defaults := p.Definitions[newest].GetBackup()
	for _, d := range Data(p) {
		inv.units = append(inv.units, &unit{Datum: d, policy: policyOf(d, defaults), choice: choiceOf(d, defaults)})
	}
	inv.addDumps(p, defaults)
	slices.SortStableFunc(inv.units, func(a, b *unit) int { return compareData(a.Datum, b.Datum) })
	return inv
}

func (inv *inventory) data() (data []Datum) {
	for _, u := range inv.units {
		data = append(data, u.Datum)
	}
	return data
}

func (inv *inventory) backedUp() []*unit {
	return slices.DeleteFunc(slices.Clone(inv.units), func(u *unit) bool { return u.choice != backedUp })
}

// owners returns the mounts whose services have a say in the data's backups: the writers, if there are any.
func (d Datum) owners() []mount {
	if writers := d.writers(); len(writers) > 0 {
		return writers
	}
	return d.mounts
}

func asks(p *tugv1.BackupPolicy) bool { return p.GetEnabled() }

func declines(p *tugv1.BackupPolicy) bool { return p != nil && p.Enabled != nil && !*p.Enabled }

// choiceOf lets a volume overrule its services, and them the project. Where services disagree, the data is backed up.
func choiceOf(d Datum, defaults *tugv1.BackupPolicy) choice {
	owners := d.owners()
	isKept := func(m mount) bool { return !m.ofImage || !model.IsScratch(m.target) }
	switch {
	case !d.Used() || !slices.ContainsFunc(d.mounts, isKept) || declines(d.volume.GetBackup()):
		return needless
	case asks(d.volume.GetBackup()) || slices.ContainsFunc(owners, func(m mount) bool { return asks(m.service.Backup) }):
		return backedUp
	case declines(defaults) || !slices.ContainsFunc(owners, func(m mount) bool { return !declines(m.service.Backup) }):
		return needless
	case d.Place.GetHostPath() != "" && !d.Adopted:
		return absolutePath
	case asks(defaults):
		return backedUp
	case d.volume.GetExternal():
		return externalVolume
	case d.volume.GetDriver() != "" && d.volume.GetDriver() != "local" || len(d.volume.GetDriverOpts()) > 0:
		return driverVolume
	}
	return backedUp
}

// policyOf takes each setting from the volume, else the first of its services that has it, else the project.
// A pause must suit every writer.
func policyOf(d Datum, defaults *tugv1.BackupPolicy) policy {
	sources := []*tugv1.BackupPolicy{d.volume.GetBackup()}
	var pauses []time.Duration
	for _, m := range d.owners() {
		sources = append(sources, m.service.Backup)
		pause := defaultMaxPause
		if set := cmp.Or(m.service.Backup.GetMaxPause(), defaults.GetMaxPause()); set != nil {
			pause = set.AsDuration()
		}
		pauses = append(pauses, pause)
	}
	p := policy{exclude: d.volume.GetBackup().GetExclude()}
	if len(pauses) > 0 {
		p.maxPause = slices.Min(pauses)
	}
	for _, source := range append(sources, defaults) {
		p.schedule, p.verify = cmp.Or(p.schedule, source.GetSchedule()), cmp.Or(p.verify, source.GetVerify())
		p.timezone = cmp.Or(p.timezone, source.GetTimezone())
		p.retention, p.timeout = cmp.Or(p.retention, source.GetRetention()), cmp.Or(p.timeout, source.GetTimeout().AsDuration())
	}
	p.schedule, p.verify = cmp.Or(p.schedule, defaultSchedule), cmp.Or(p.verify, defaultVerify)
	p.timeout = cmp.Or(p.timeout, defaultTimeout)
	return p
}
