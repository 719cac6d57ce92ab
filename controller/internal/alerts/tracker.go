package alerts

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// aftermath is how long an alert whose own symptom is gone waits for its effects, such as replicas that return.
	aftermath = 5 * time.Minute
	// maxOpen keeps the stored state within one of etcd's values. Further symptoms stay pending.
	maxOpen = 1000
)

// Tracker follows symptoms over time. It is not safe for concurrent use.
type Tracker struct {
	idPrefix string
	lastID   int
	open     map[key]*entry
	pending  map[key]*pendingSymptom
	crashes  crashLog
}

type entry struct {
	*tugv1.OpenAlert
	// seen is when its symptom was last there, or not known to be gone.
	seen time.Time
}

type pendingSymptom struct {
	symptom
	since time.Time
	// explained means that it waits for a cause which is pending too.
	explained bool
}

// NewTracker goes on from the alerts that an earlier tracker left open. No other tracker may have had its idPrefix.
func NewTracker(open []*tugv1.OpenAlert, idPrefix string, now time.Time) *Tracker {
	t := &Tracker{idPrefix: idPrefix, open: map[key]*entry{}, crashes: crashLog{bySlot: map[slot]*crashHistory{}}}
	for _, a := range open {
		t.open[keyOf(a.Alert)] = &entry{proto.CloneOf(a), now}
	}
	return t
}

// Update looks at the cluster, and returns a message for each alert that has ended or opened. It must be called every
// few seconds.
func (t *Tracker) Update(c *Cluster) []*tugv1.AlertMessage {
	t.crashes.forgetOld(c.Now)
	all := slices.Concat(c.machineSymptoms(), c.stateBackupSymptoms())
	for _, p := range c.Projects {
		all = append(all, c.projectSymptoms(p, &t.crashes)...)
	}
	symptoms := map[key]symptom{}
	for _, s := range all {
		if _, known := symptoms[s.key]; !known || !s.unsure {
			symptoms[s.key] = s
		}
	}
	frozen := c.frozen()
	t.refresh(symptoms, frozen, c.Now)
	ended := t.end(c, frozen)
	return append(ended, t.admit(symptoms, frozen, c.Now)...)
}

// frozen returns a test for the symptoms of which nothing is said: those of a held project and, while there is one,
// those of nodes that have not connected. A restored state may name nodes that are long gone.
func (c *Cluster) frozen() func(key) bool {
	restored := slices.ContainsFunc(c.Projects, func(p *Project) bool { return p.Held })
	doubtful := func(n Node) bool { return restored && n.Node != nil && !n.Seen }
	return func(k key) bool {
		if p := c.project(k.project); p != nil {
			return p.Held
		}
		return doubtful(c.node(k.node)) || k.kind == outage && slices.ContainsFunc(c.Nodes, doubtful)
	}
}

// FullDisk is Update for a controller that cannot lead, and knows only that its own disk is full.
func (t *Tracker) FullDisk(machine string, filling []*tugv1.FillingDisk, now time.Time) []*tugv1.AlertMessage {
	s := diskSymptom(machine, filling)
	s.advice = "The controller may not run until there is space. Apps keep serving without it."
	return t.admit(map[key]symptom{s.key: s}, func(key) bool { return false }, now)
}

// refresh brings the open alerts up to date with their symptoms.
func (t *Tracker) refresh(symptoms map[key]symptom, frozen func(key) bool, now time.Time) {
	for k, e := range t.open {
		s, present := symptoms[k]
		if present || frozen(k) {
			e.seen = now
		}
		if s.quiet > e.Quiet.AsDuration() {
			e.Quiet = durationpb.New(s.quiet)
		}
		switch {
		case !present || s.unsure:
		case !e.Announced && e.Occurrence != s.occurrence:
			delete(t.open, k) // What explained the last failure may not explain this one.
		default:
			e.Alert, e.Occurrence = s.alert(e.Alert.Id, e.Alert.Since.AsTime()), s.occurrence
		}
	}
}

func (s symptom) alert(id string, since time.Time) *tugv1.Alert {
	return &tugv1.Alert{
		Id: id, Kind: string(s.kind), Project: s.project, Name: s.name, Node: s.node, Summary: s.summary, Advice: s.advice,
		Since: timestamppb.New(since), Projects: s.projects, Replicas: s.replicas,
	}
}

// end closes the alerts that are over, the effects first.
func (t *Tracker) end(c *Cluster, frozen func(key) bool) (messages []*tugv1.AlertMessage) {
	gone := func(e *entry) time.Duration { return c.Now.Sub(e.seen) - e.Quiet.AsDuration() }
	over := func(k key, e *entry) bool {
		return !frozen(k) && (c.retired(k) != "" || e.seen.Before(c.Now) && gone(e) >= 0)
	}
	for k, e := range t.open {
		if e.Cause != "" && over(k, e) {
			t.drop(k)
		}
	}
	effects := t.effects()
	for _, k := range slices.SortedFunc(maps.Keys(t.open), key.compare) {
		e := t.open[k]
		if e == nil || e.Cause != "" || !over(k, e) {
			continue
		}
		left, outcome := effects[e.Alert.Id], c.retired(k)
		if outcome == "" {
			if slices.ContainsFunc(left, (*entry).ongoing) && gone(e) < aftermath {
				continue
			}
			outcome = recovered(k)
		}
		if e.Announced {
			messages = append(messages, message(e, left, outcome, c.Now))
		}
		t.drop(k)
		for _, effect := range left {
			// What goes on has outlived its cause, and gets an alert of its own. A past failure only stays listed.
			if effect.Cause = ""; effect.ongoing() {
				delete(t.open, keyOf(effect.Alert))
			}
		}
	}
	return messages
}

func (e *entry) ongoing() bool { return e.Occurrence == "" }

func (t *Tracker) drop(k key) {
	delete(t.open, k)
	if k.kind == crash {
		t.crashes.forget(k.project, k.name)
	}
}

// admit makes each new symptom an effect or an alert, or leaves it pending.
func (t *Tracker) admit(symptoms map[key]symptom, frozen func(key) bool, now time.Time) (messages []*tugv1.AlertMessage) {
	before := t.pending
	t.pending = map[key]*pendingSymptom{}
	var opened []*entry
	for _, k := range slices.SortedFunc(maps.Keys(symptoms), key.compare) {
		s := symptoms[k]
		if s.unsure || t.open[k] != nil {
			continue
		}
		p := &pendingSymptom{symptom: s, since: now}
		// The time that a symptom spent waiting for its cause does not count: replicas need a while after a reboot.
		if was := before[k]; was != nil && !was.explained {
			p.since = was.since
		}
		causeID := t.causeOf(s, now)
		p.explained = causeID == "" && t.awaitsCause(s, symptoms, frozen)
		if frozen(k) || len(t.open) >= maxOpen || p.explained || causeID == "" && now.Sub(p.since) < s.after {
			t.pending[k] = p
			continue
		}
		t.lastID++
		t.open[k] = &entry{&tugv1.OpenAlert{
			Alert: s.alert(fmt.Sprintf("%s-%d", t.idPrefix, t.lastID), p.since), Cause: causeID, Announced: causeID == "",
			Occurrence: s.occurrence, Quiet: durationpb.New(s.quiet),
		}, now}
		if causeID == "" {
			opened = append(opened, t.open[k])
		}
	}
	effects := t.effects()
	for _, e := range opened {
		messages = append(messages, message(e, effects[e.Alert.Id], "", now))
	}
	return messages
}

// causeOf returns the ID of the announced alert that explains a symptom, or "".
func (t *Tracker) causeOf(s symptom, now time.Time) string {
	for _, c := range s.causes {
		switch e := t.open[c.key]; {
		case e == nil, c.within > 0 && now.Sub(e.Alert.Since.AsTime()) > c.within:
		case e.Announced:
			return e.Alert.Id
		case e.Cause != "":
			return e.Cause
		}
	}
	return ""
}

func (t *Tracker) awaitsCause(s symptom, symptoms map[key]symptom, frozen func(key) bool) bool {
	return slices.ContainsFunc(s.causes, func(c cause) bool {
		other, present := symptoms[c.key]
		return present && !other.unsure && !c.ifOpen && t.open[c.key] == nil && !frozen(c.key)
	})
}

// effects returns them in order, by the ID of their cause. The alerts that have no cause are under "".
func (t *Tracker) effects() map[string][]*entry {
	byCause := map[string][]*entry{}
	for _, k := range slices.SortedFunc(maps.Keys(t.open), key.compare) {
		byCause[t.open[k].Cause] = append(byCause[t.open[k].Cause], t.open[k])
	}
	return byCause
}

// Open returns what the next tracker needs.
func (t *Tracker) Open() (open []*tugv1.OpenAlert) {
	for _, k := range slices.SortedFunc(maps.Keys(t.open), key.compare) {
		open = append(open, proto.CloneOf(t.open[k].OpenAlert))
	}
	return open
}
