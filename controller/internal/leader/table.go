package leader

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/reach"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/placement"
)

// project is a project's record, and what the leader keeps beside it for the length of a term.
type project struct {
	state.Project
	// plans is what each node has been sent, or gets when it connects. Sessions share them, so none is ever changed.
	plans map[string]*tugv1.NodePlan
	// needsPlans means that something has changed which the plans are made from.
	needsPlans bool
	// needsPlacement means that the nodes have changed since its replicas were placed.
	needsPlacement bool
	// awaitsNeighbours means that its last step looked at the plans or reports of other projects on its networks.
	awaitsNeighbours bool
	// indexedOn holds the nodes under which projectTable.byNode lists it.
	indexedOn map[string]bool
	// reportedIn holds the session in which each node last reported.
	reportedIn map[string]*nodes.Session
	// reach has what those reports say of the nodes' peers.
	reach *reach.Table
	// loadedCerts holds, by node, the hosts whose certificates its ingress has loaded.
	loadedCerts map[string]map[string]bool
	// retryAt is when to repeat a fetch that has failed, or zero.
	retryAt time.Time
	// countedAt is the time up to which a preview's life has been counted. It has a reading of the monotonic clock.
	countedAt time.Time
	// changed is notified whenever its status may have changed.
	changed wait.Broadcast
}

func newProject(record *state.Project) *project {
	return &project{
		Project: *record, needsPlans: true, countedAt: time.Now(), reach: reach.NewTable(),
		reportedIn: map[string]*nodes.Session{}, loadedCerts: map[string]map[string]bool{},
	}
}

func byName(a, b *project) int { return cmp.Compare(a.State.Name, b.State.Name) }

// record returns nil for nil.
func (p *project) record() *state.Project {
	if p == nil {
		return nil
	}
	return &p.Project
}

// involves reports whether a node has, or may still have, something of the project. It is false for nil.
func (p *project) involves(node string) bool {
	return p != nil && (p.plans[node] != nil || p.Reports[node] != nil ||
		slices.ContainsFunc(p.State.Containers, func(c *tugv1.Container) bool { return c.Replica.Node == node }))
}

// heard reports whether a node's report is current. A session outlasts a partition's start by a while.
func (p *project) heard(node string, registry *nodes.Registry) bool {
	return registry.IsCurrent(p.reportedIn[node]) && registry.Node(node).GetOnline()
}

// acknowledged reports whether a node has said that its latest plan is in force.
func (p *project) acknowledged(node string) bool {
	return p.Reports[node].GetSerial() == p.plans[node].GetSerial()
}

// projectTable holds the projects, and indexes them by what can affect them.
type projectTable struct {
	byName map[string]*project
	// cluster is placement's view of the same projects.
	cluster *placement.Cluster
	// byNode holds, for each node, the projects whose state, plans or reports name it.
	byNode map[string]map[*project]bool
	// global holds the projects with a global service, and unschedulable those that wait for capacity.
	global, unschedulable map[*project]bool
	// outcomes counts the releases that have ended in this term.
	outcomes map[tugv1.ReleaseState]uint64
}

func newProjectTable(cluster *placement.Cluster) *projectTable {
	return &projectTable{
		byName: map[string]*project{}, cluster: cluster, byNode: map[string]map[*project]bool{},
		global: map[*project]bool{}, unschedulable: map[*project]bool{}, outcomes: map[tugv1.ReleaseState]uint64{},
	}
}

// get returns nil if there is no such project.
func (t *projectTable) get(name string) *project { return t.byName[name] }

// getOrNew returns a project, or else an empty project that is not in the table.
func (t *projectTable) getOrNew(name string) *project {
	if p := t.byName[name]; p != nil {
		return p
	}
	return newProject(state.New(name))
}

// withProject runs f on a project, with the lock held.
func withProject[T any](t *term, projects *projectTable, name string, f func(*project) (T, error)) (T, error) {
	return locked(t, func() (none T, _ error) {
		p := projects.get(name)
		if p == nil {
			return none, errNoProject(name)
		}
		return f(p)
	})
}

func errNoProject(name string) error {
	return errdefs.NotFound.Errorf("there is no project %q; `tugctl status --all` lists them", name)
}

// onProject is withProject for a function with no result.
func onProject(t *term, projects *projectTable, name string, f func(*project) error) error {
	_, err := withProject(t, projects, name, func(p *project) (struct{}, error) { return struct{}{}, f(p) })
	return err
}

// all returns every project, in no order.
func (t *projectTable) all() []*project { return slices.Collect(maps.Values(t.byName)) }

// records yields the records of the projects that there are when it is run.
func (t *projectTable) records() iter.Seq[*state.Project] {
	return func(yield func(*state.Project) bool) {
		for _, p := range t.byName {
			if !yield(&p.Project) {
				return
			}
		}
	}
}

// onNode returns the projects that name a node, in name order.
func (t *projectTable) onNode(node string) []*project {
	return slices.SortedFunc(maps.Keys(t.byNode[node]), byName)
}

// reached reports whether another node says that it reaches a node, in any project. Only a witness that is
// heard right now counts: one that has died too has never taken its word back.
func (t *projectTable) reached(node string, registry *nodes.Registry) bool {
	for p := range t.byNode[node] {
		for witness, session := range p.reportedIn {
			if registry.IsCurrent(session) && registry.Prompt(witness) && p.reach.Confirms(witness, node) {
				return true
			}
		}
	}
	return false
}

// withHost returns the project that has a route for a host, or nil.
func (t *projectTable) withHost(host string) *project {
	for _, p := range t.byName {
		if p.HasHost(host) {
			return p
		}
	}
	return nil
}

// affectedBy returns the projects that a change to a node concerns, some more than once. was or now may be nil.
// Any project may have routes on an ingress node. Another node concerns the projects on it, and those that want nodes.
func (t *projectTable) affectedBy(was, now *tugv1.Node) (projects []*project) {
	if was.GetIngress() || now.GetIngress() {
		return t.all()
	}
	for _, set := range []map[*project]bool{t.byNode[cmp.Or(now, was).Name], t.unschedulable, t.global} {
		projects = slices.AppendSeq(projects, maps.Keys(set))
	}
	return projects
}

// waitingBeside returns the other projects that wait for capacity, which a change to p may have freed.
func (t *projectTable) waitingBeside(p *project) []*project {
	return slices.DeleteFunc(slices.Collect(maps.Keys(t.unschedulable)), func(other *project) bool { return other == p })
}

// put adds a project, or notes that its state has changed.
func (t *projectTable) put(p *project) {
	t.byName[p.State.Name] = p
	t.cluster.SetProject(p.State)
}

// remove forgets a project. It stays indexed by node until its plans have been withdrawn.
func (t *projectTable) remove(p *project) {
	delete(t.byName, p.State.Name)
	delete(t.unschedulable, p)
	t.cluster.RemoveProject(p.State.Name)
}

// indexCapacity notes whether a project that has just been stepped waits for capacity.
func (t *projectTable) indexCapacity(p *project) {
	if p.WaitsForCapacity() {
		t.unschedulable[p] = true
	} else {
		delete(t.unschedulable, p)
	}
}

// indexNodes brings byNode and global up to date with a project, or with its removal.
func (t *projectTable) indexNodes(p *project) {
	for node := range p.indexedOn {
		delete(t.byNode[node], p)
		if len(t.byNode[node]) == 0 {
			delete(t.byNode, node)
		}
	}
	delete(t.global, p)
	if t.byName[p.State.Name] != p {
		return
	}
	p.indexedOn = p.Nodes()
	for node := range p.plans {
		p.indexedOn[node] = true
	}
	for node := range p.indexedOn {
		if t.byNode[node] == nil {
			t.byNode[node] = map[*project]bool{}
		}
		t.byNode[node][p] = true
	}
	if len(p.GlobalPlacements()) > 0 {
		t.global[p] = true
	}
}
