package simulation

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// watcher reads etcd's changes into the stored state, and calls the checkers with the decisions that it finds.
type watcher struct {
	*cluster
	stored *storedState
	check  checkers
}

// read takes in a change. With check set, the checkers look at it.
func (w *watcher) read(c change, check bool) {
	switch parts := strings.Split(strings.TrimPrefix(c.key, "/tug/v1/"), "/"); {
	case parts[0] == "restore":
		for name, p := range w.stored.projects {
			if w.stored.held(name) {
				p.heldAt = time.Now()
			}
		}
		if w.stored.restored = decode[tugv1.RestoreRecord](w, c); w.stored.restored == nil {
			for _, p := range w.stored.projects {
				p.decidedSinceRestore = true
			}
		}
	case parts[0] == "nodes":
		record := decode[tugv1.NodeRecord](w, c)
		w.stored.keys[parts[1]] = record.GetKeyFingerprint()
		w.readNode(parts[1], record.GetNode(), check)
	case parts[0] != "projects":
	case parts[2] == "state":
		w.readState(parts[1], decode[tugv1.ProjectState](w, c), check)
	case c.value == nil:
	case parts[2] == "jobs" && check:
		w.check.jobs.checkHistory(parts[1], decode[tugv1.JobHistoryRecord](w, c).History)
	case parts[2] == "definitions":
		number, err := strconv.ParseUint(path.Base(c.key), 10, 64)
		w.must(err)
		definition := &tugv1.Project{}
		w.unseal(c.key, decode[tugv1.DefinitionRecord](w, c).SealedProject, definition)
		w.stored.project(parts[1]).definitions[number] = definition
	case parts[2] == "releases":
		record, failure := decode[tugv1.ReleaseRecord](w, c), &tugv1.Failure{}
		release := record.Release
		if record.SealedFailure != nil {
			w.unseal(c.key, record.SealedFailure, failure)
		}
		w.stored.project(parts[1]).releases[release.Number] = release
		if check && release.FinishedAt != nil {
			w.counts["releases: "+strings.ToLower(strings.TrimPrefix(release.State.String(), "RELEASE_STATE_"))]++
		}
		w.trace.add(failure.Diagnosis.GetMessage(), "%s: release %d %s", parts[1], release.Number, release.State)
	}
}

func (w *watcher) unseal(key string, sealed []byte, m proto.Message) {
	plain, err := w.key.Open(key, sealed)
	w.must(err)
	w.must(proto.Unmarshal(plain, m))
}

// decode returns nil for a deletion.
func decode[T any, M interface {
	*T
	proto.Message
}](w *watcher, c change) M {
	if c.value == nil {
		return nil
	}
	m := M(new(T))
	w.must(protojson.Unmarshal(c.value, m))
	return m
}

func (w *watcher) readNode(name string, node *tugv1.Node, check bool) {
	was, now := w.stored.nodes[name], time.Now()
	w.note("%s: member %t, online %t, lost %t, draining %t %s %s",
		name, node != nil, node.GetOnline(), node.GetLost(), node.GetDraining(), node.GetLabels(), node.GetSilence())
	if check {
		w.check.rules.checkMarkedLost(was, node)
	}
	for _, n := range []*tugv1.Node{was, node} {
		if !n.GetOnline() {
			w.stored.offlineAt[name] = now
		}
		if model.Lost(n) {
			w.stored.lostAt[name] = now
		}
		if model.Vacating(n) {
			w.stored.vacatingAt[name] = now
		}
	}
	if len(was.GetLabels()) != len(node.GetLabels()) {
		w.stored.labelledAt[name] = now
	}
	if w.stored.nodes[name], w.stored.nodesChangedAt = node, now; node == nil {
		delete(w.stored.nodes, name)
	}
}

func (w *watcher) readState(name string, state *tugv1.ProjectState, check bool) {
	p, now := w.stored.project(name), time.Now()
	before := p.state
	p.state = state
	w.note("%s is stored: %s", name, digest(state))
	w.check.jobs.noteState(name, state)
	if check {
		w.check.backups.checkRuns(before, state)
		p.decidedSinceRestore = p.decidedSinceRestore || state.GetRelease() > before.GetRelease()
		p.beingRemoved = state.GetRemoved() && (p.beingRemoved || state.Attempt > before.GetAttempt())
	}
	if state.GetAttempt() != before.GetAttempt() || !slices.EqualFunc(goalReplicas(before), goalReplicas(state), func(a, b *tugv1.Replica) bool { return a.Node == b.Node }) {
		p.movedAt = now
	}
	for _, node := range slices.Concat(before.GetStaleNodes(), state.GetStaleNodes()) {
		p.staleAt[node] = now
		if check && !slices.Contains(before.GetStaleNodes(), node) {
			w.note("%s is to leave the silent node %s", name, node)
			w.counts["projects that left a silent node"]++
			if !spared(w.stored.nodes[node]) {
				w.fail(ruleHealthy, "%s leaves %s, whose grace is not over", name, node)
			}
			w.check.rotation.checkLeaving(p, before, w.machine(node))
		}
	}
	for _, service := range serviceNames {
		isOfService := func(c *tugv1.Container) bool { return c.Replica.Service == service && serving(c.Phase) }
		if goalRelease(state, service) == 0 || !slices.ContainsFunc(state.GetContainers(), isOfService) && baseRelease(state, service) == 0 {
			p.absentAt[service] = now
		}
	}
	phases := map[containerID]tugv1.Phase{}
	for _, c := range state.GetContainers() {
		phases[containerAt(name, c.Replica.Node, c.Replica)] = c.Phase
		if c.Phase == tugv1.Phase_PHASE_DONE && c.Replica.Service != nightly {
			p.migrated = max(p.migrated, c.Release)
		}
	}
	earlier := map[containerID]tugv1.Phase{}
	for _, c := range before.GetContainers() {
		earlier[containerAt(name, c.Replica.Node, c.Replica)] = c.Phase
	}
	if p.storedAt = now; !maps.Equal(earlier, phases) || releaseUnderWay(before) || state.GetRelease() != before.GetRelease() {
		p.changedAt = now
	}
	for _, c := range state.GetContainers() {
		at := containerAt(name, c.Replica.Node, c.Replica)
		if c.Phase != earlier[at] {
			w.note("%s: %s, release %d, alternate %t", at, c.Phase, c.Release, c.Alternate)
		}
		if !check && c.Phase == tugv1.Phase_PHASE_DRAINING {
			w.stored.historyOf(at).slotRemoved = true
		}
		if !check && !planned(c.Phase) {
			w.stored.historyOf(at).stopOrdered = now
		}
		if planned(c.Phase) && !planned(earlier[at]) {
			w.noteReplaced(state, c)
			if w.stored.historyOf(at).launched = now; check {
				w.check.rules.checkLaunch(p, c)
			}
		}
	}
	for _, c := range before.GetContainers() {
		at := containerAt(name, c.Replica.Node, c.Replica)
		if planned(c.Phase) && !planned(phases[at]) {
			w.stored.historyOf(at).stopOrdered = now
			w.check.rules.checkStop(p, c, at)
			if c.Phase == tugv1.Phase_PHASE_DONE && at.Service != nightly && goalFor(state, c) == nil {
				p.migrated = 0 // A file without it has been deployed, so the next one with it adds a service.
			}
		}
		if serving(c.Phase) && !serving(phases[at]) && phases[at] != tugv1.Phase_PHASE_DONE {
			w.stored.historyOf(at).slotRemoved = goalFor(state, c) == nil
			w.stored.historyOf(at).noSurgeCapacity = lacksSurgeCapacity(state, c)
			w.check.promises.checkTakenOutOfService(p, before, c, at)
			w.check.callers.checkHandOver(p, c, at)
		}
	}
	if check && state.GetLastGood() > before.GetLastGood() {
		w.check.promises.checkServing(name, p.definitions[state.LastGood])
		w.check.callers.checkServing(name, before.GetLastGood())
		w.check.sharing.checkServing(name)
	}
	if state == nil {
		// Its releases count from 1 again.
		p.migrated, p.acknowledged = 0, nil
	}
}

// noteReplaced notes, as a container is launched, which others of its slot are left unready on a silent node.
func (w *watcher) noteReplaced(state *tugv1.ProjectState, launched *tugv1.Container) {
	for _, c := range state.Containers {
		if r := c.Replica; sameSlot(r, launched.Replica) {
			w.stored.historyOf(containerAt(state.Name, r.Node, r)).leftUnready = c != launched &&
				c.Phase == tugv1.Phase_PHASE_STARTING && slices.Contains(state.StaleNodes, r.Node)
		}
	}
}

// reloadStored reads the stored state anew from a restored etcd.
func (w *watcher) reloadStored() {
	_, _ = w.etcd.takeCommits() // The keys have it all.
	w.stored.nodes, w.stored.projects, w.stored.histories = map[string]*tugv1.Node{}, map[string]*storedProject{}, map[containerID]*containerHistory{}
	clear(w.stored.keys)
	w.stored.restored, w.stored.restoredAt = &tugv1.RestoreRecord{}, time.Now()
	for _, key := range sorted(w.etcd.keys) {
		w.read(change{key, w.etcd.keys[key].Value}, false)
	}
	w.check.data.markUnknownData()
}
