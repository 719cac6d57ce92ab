// Package preview has the rules of a project with a time to live: who may make, renew and delete one, when its time is
// up, and what goes with it. It does no I/O and has no clock.
//
// Only an admin may delete data, with one exception: the data of a preview. So a project can become a preview only
// while its name has nothing that could be lost, and everything that it has later was made under that condition.
package preview

import (
	"iter"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
)

const (
	// MaxTTL is the longest time to live.
	MaxTTL = 365 * 24 * time.Hour
	// countEvery is how often a leader stores the time that is left, and so the most that a change of leader adds.
	countEvery = 10 * time.Minute
	// mostNames is how many secrets a refusal lists.
	mostNames = 5
)

// Terms is what a deploy, or a change of secrets, asks of a project's life.
type Terms struct {
	// TTL is zero for a permanent project.
	TTL time.Duration
	// ByAdmin means that the caller may delete any of the project's data.
	ByAdmin bool
}

// Name is what the cluster has under a project's name, besides its record.
type Name struct {
	Secrets    []string
	HasBackups bool
}

// Check refuses to make a preview of a name that has something to lose.
func Check(p *state.Project, terms Terms, has Name) error {
	if terms.TTL == 0 || p.IsPreview() {
		return nil
	}
	refuse := func(what, fix string) error {
		return errdefs.Refused.Errorf("%s has %s, so it cannot become a preview, which deletes all that it has; "+
			"choose another name with -p, or %s", p.State.Name, what, fix)
	}
	switch {
	case len(p.State.Pins)+len(p.State.Kept) > 0 && p.State.Removed:
		return refuse("kept data", "have an admin delete that with `tugctl rm --volumes`")
	case p.State.Release > 0 || p.State.Removed || len(p.State.Pins) > 0:
		return refuse("been deployed without --ttl", "leave out --ttl")
	case has.HasBackups:
		return refuse("backups", "leave out --ttl")
	case len(has.Secrets) > 0:
		return refuse("secrets that were stored without --ttl ("+english.List(has.Secrets, mostNames)+")",
			"remove them with `tugctl secret rm`, and store them again with --ttl")
	}
	return nil
}

// Deploy gives a project that has passed Check the life that a deploy asks for.
func Deploy(d *state.Draft, terms Terms, generation uint64) {
	if terms.TTL == 0 {
		d.State.Preview = nil
		return
	}
	renew(d, terms, generation)
	d.State.Preview.AwaitsDeploy = false
}

// Notices warns of a deploy that makes a preview permanent.
func Notices(p *state.Project, terms Terms) []string {
	if !p.IsPreview() || terms.TTL > 0 {
		return nil
	}
	return []string{"a deploy without --ttl makes the preview " + p.State.Name + " permanent, so it will not remove itself"}
}

// Reserve keeps the name of a project that has passed Check, and has no release, for a preview's first deploy.
func Reserve(d *state.Draft, terms Terms, generation uint64) {
	renew(d, terms, generation)
	d.State.Removed, d.State.Preview.AwaitsDeploy = true, true
}

func renew(d *state.Draft, terms Terms, generation uint64) {
	if !d.IsPreview() {
		d.State.Preview = &tugv1.Preview{Id: strconv.FormatInt(d.World.Now.UnixNano(), 36), Generation: generation}
	} else if terms.ByAdmin {
		d.State.Preview.Generation = generation
	}
	d.State.Preview.Left = durationpb.New(terms.TTL)
}

// Disposable reports whether a project is known to be a preview. In a restored state it is not known: the project may
// have been renewed or made permanent after the backup.
func Disposable(p *state.Project, generation uint64) bool {
	return p.IsPreview() && p.State.Preview.Generation == generation
}

// Count takes some time that has passed from a preview's life, if it is enough to be worth storing. It reports whether
// that time is dealt with, and how long to wait before the next count, which is zero if none is needed.
func Count(d *state.Draft, passed time.Duration, generation uint64) (counted bool, wait time.Duration) {
	left := d.State.Preview.GetLeft().AsDuration()
	if !Disposable(&d.Project, generation) || left == 0 {
		return false, 0
	}
	if wait = min(left, countEvery) - passed; wait > 0 {
		return false, wait
	}
	left = max(left-passed, 0)
	d.State.Preview.Left = durationpb.New(left)
	return true, min(left, countEvery)
}

// Expired reports whether a preview's time is up, and its removal has yet to begin. A release gets to end first.
func Expired(p *state.Project, generation uint64) bool {
	s := p.State
	removing := s.Removed && !s.Preview.GetAwaitsDeploy() && (s.RemoveVolumes || len(s.Pins)+len(s.Kept) == 0)
	return Disposable(p, generation) && s.Preview.Left.AsDuration() == 0 && !p.Deploying() && !removing
}

// Status describes a preview whose time has been counted up to countedAt. It is nil for any other project.
func Status(p *state.Project, countedAt time.Time, generation uint64) *tugv1.PreviewStatus {
	if !p.IsPreview() {
		return nil
	}
	status := &tugv1.PreviewStatus{AwaitsDeploy: p.State.Preview.AwaitsDeploy}
	if Disposable(p, generation) {
		status.ExpiresAt = timestamppb.New(countedAt.Add(p.State.Preview.Left.AsDuration()))
	}
	return status
}

// UsedElsewhere reports whether another project has a pin's volume, or names it in a file that is in use.
func UsedElsewhere(name string, pin *tugv1.Pin, all iter.Seq[*state.Project]) bool {
	if pin.Volume == "" {
		return false
	}
	pinned := func(other *tugv1.Pin) bool { return other.Volume == pin.Volume }
	named := func(file *tugv1.Project) bool { return model.Volume(file, pin.Volume) != nil }
	for other := range all {
		if other.State.Name != name && (slices.ContainsFunc(other.State.Pins, pinned) || slices.ContainsFunc(other.LiveDefinitions(), named)) {
			return true
		}
	}
	return false
}
