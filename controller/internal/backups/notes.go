package backups

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// notes merges the sentences that differ only in the data that they name.
type notes struct {
	order []frame
	names map[frame][]string
}

// frame is the words before and after the names.
type frame struct{ before, after string }

func (n *notes) add(name, before, after string) {
	f := frame{before, after}
	if n.names == nil {
		n.names = map[frame][]string{}
	}
	if n.names[f] == nil {
		n.order = append(n.order, f)
	}
	n.names[f] = append(n.names[f], name)
}

func (n *notes) sentences() (sentences []string) {
	for _, f := range n.order {
		sentences = append(sentences, f.before+list(n.names[f])+f.after)
	}
	return sentences
}

// addLeftOut names data that is backed up only on request, if there is no request.
func (n *notes) addLeftOut(u *unit) {
	if u.choice != backedUp && u.choice != needless {
		n.add(u.Name, "no backup is taken of ", u.whyNot())
	}
}

// whyNot follows a statement that some data is not backed up.
func (u *unit) whyNot() string {
	const onRequest = " is backed up only on request; set x-tug.backup to true or false on "
	switch {
	case u.choice == absolutePath:
		return ", since an absolute path" + onRequest + "its service"
	case u.choice == externalVolume:
		return ", since an external volume" + onRequest + "the volume"
	case u.choice == driverVolume:
		return ", since a volume with a driver" + onRequest + "the volume"
	case !u.Used() || len(u.mounts) == 0:
		return ", since no service uses it"
	}
	return "; set x-tug.backup to true on its volume, or mount one"
}

// Notes says which of a project's data has no good second copy and why, a sentence each.
func Notes(p *state.Project, in Input, now time.Time) []string {
	inv, n := inventoryOf(p), &notes{}
	byData, times := histories(in.Catalog, inv.data()), newTimetable(p.State.Name)
	for _, u := range inv.backedUp() {
		if in.Destination == nil {
			n.add(u.Name, "there is no second copy of ", "; `tugctl backup init` sets up daily backups")
			continue
		}
		// What a removed project of the same name has left is no copy of this data.
		history := slices.DeleteFunc(Past(byData[u.subject()], now), (*tugv1.Backup).GetOrphaned)
		n.addCopies(u, history, in.Destination)
		n.addVerification(u, history)

		last, good := newest(history, func(*tugv1.Backup) bool { return true }), newest(history, Stored)
		if last != nil && !Stored(last) {
			n.add(u.Name, "the last backup of ", " failed: "+last.Remarks.GetProblem())
		} else if _, overdue := u.overdue(p, good, times, now); overdue {
			n.add(u.Name, "the backup of ", " is overdue; `tugctl backup run` shows what it waits for")
		}
	}
	for _, u := range inv.units {
		n.addLeftOut(u)
	}
	return n.sentences()
}

func (n *notes) addCopies(u *unit, history []*tugv1.Backup, destination *tugv1.Destination) {
	isElsewhere := func(b *tugv1.Backup) bool {
		return Good(b) && destination.Node != u.Node && (!b.OnOwnNode || b.Node != u.Node)
	}
	good := newest(history, Good)
	switch {
	case good == nil:
		n.add(u.Name, "there is no second copy of ", " until a backup succeeds; `tugctl backup run` takes one now")
		return
	case newest(history, isElsewhere) == nil:
		n.add(u.Name, "there is no second copy of ", " outside "+u.Node+", its own node; `tugctl backup init` sets another destination")
	}
	if !consistent(good) {
		n.add(u.Name, "the newest backup of ", " is not of one instant: "+cmp.Or(good.Remarks.GetNote(), "its writers were not paused"))
	}
}

// addVerification tells of the newest backup that anyone has tried to verify.
func (n *notes) addVerification(u *unit, history []*tugv1.Backup) {
	b := newest(history, func(b *tugv1.Backup) bool { return b.VerifiedAt != nil || b.Remarks.GetVerifyObstacle() != "" })
	switch remarks := b.GetRemarks(); {
	case remarks.GetVerifyProblem() != "":
		n.add(u.Name, "the backup "+b.Id+" of ", " failed its verification: "+remarks.VerifyProblem)
	case remarks.GetVerifyObstacle() != "":
		n.add(u.Name, "the backup "+b.Id+" of ", " could not be verified: "+remarks.VerifyObstacle)
	}
}

// Notices says what backups will do to a project once the release that a draft has begun has succeeded, a sentence each.
// A release that only moves or restores data changes no policy, so it tells only of nodes that cannot back up.
func Notices(d *state.Draft, in Input) (notices []string) {
	if in.Destination == nil {
		return nil
	}
	inv := inventoryOf(atGoal(&d.Project))
	units := inv.backedUp()
	copiesFiles := map[string]bool{}
	for _, u := range units {
		copiesFiles[u.Node] = copiesFiles[u.Node] || u.dump == nil
	}
	for _, name := range slices.Sorted(maps.Keys(copiesFiles)) {
		if node := d.World.Node(name); node != nil && lack(node, copiesFiles[name]) != "" {
			notices = append(notices, "backups will fail, because "+lack(node, copiesFiles[name]))
		}
	}
	if d.Newest().DataOnly {
		return notices
	}
	if sentence := pauses(units, histories(in.Catalog, inv.data())); sentence != "" {
		notices = slices.Insert(notices, 0, sentence)
	}
	return append(notices, inv.doubts...)
}

// atGoal returns as much of a project as inventoryOf reads, as it will be when its goal runs.
func atGoal(p *state.Project) *state.Project {
	goal := p.Goal()
	s := &tugv1.ProjectState{Name: p.State.Name, Services: goal.GetReleases(), Adoption: p.State.Adoption, Preview: p.State.Preview}
	for _, r := range goal.GetReplicas() {
		s.Targets = append(s.Targets, &tugv1.Target{Replica: r, Release: goal.Releases[r.Service]})
	}
	for _, pin := range p.State.Pins {
		pin = proto.CloneOf(pin)
		pin.Used = true
		s.Pins = append(s.Pins, pin)
	}
	return &state.Project{State: s, Definitions: p.Definitions}
}

// Standing is how the backups of one piece of data stand.
type Standing struct {
	Name, Node string
	// Last is the newest attempt, and Good the newest good backup. Either may be nil.
	Last, Good *tugv1.Backup
}

// Standings has an entry for each piece of a project's data that is backed up, in order of name and node.
func Standings(p *state.Project, catalog []*tugv1.Backup) (all []Standing) {
	inv := inventoryOf(p)
	byData := histories(slices.DeleteFunc(slices.Clone(catalog), (*tugv1.Backup).GetOrphaned), inv.data())
	for _, u := range inv.backedUp() {
		all = append(all, StandingOf(u.Name, u.Node, byData[u.subject()]))
	}
	return slices.CompactFunc(all, func(a, b Standing) bool { return a.Name == b.Name && a.Node == b.Node })
}

// StandingOf returns the standing of some data that has these records.
func StandingOf(name, node string, history []*tugv1.Backup) Standing {
	s := Standing{Name: name, Node: node, Good: newest(history, Good)}
	if len(history) > 0 {
		s.Last = history[0]
	}
	return s
}
