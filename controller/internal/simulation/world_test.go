package simulation

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tugctl/tug/controller/internal/seal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

// tick is how often each machine acts.
const tick = 250 * time.Millisecond

// world is one seed's cluster. One goroutine drives it, and waits for the
// leaders to come to rest after all that it does, so a seed replays exactly.
type world struct {
	*cluster
	*operatorClient
	control *controlPlane
	agents  *agents
	stored  *storedState
	check   checkers

	ticks     int
	backup    *etcd
	backupAt  time.Time
	files     map[string]*tugv1.Project
	generator fileGenerator
	// afterMachine lets a scenario act between two machines of one tick.
	afterMachine func()
}

type checkers struct {
	promises    *promiseChecker
	rules       *ruleChecker
	data        *dataChecker
	copies      *copyChecker
	backups     *backupChecker
	jobs        *jobChecker
	callers     *callerChecker
	rotation    *rotationChecker
	fences      *fenceChecker
	sharing     *sharingChecker
	convergence *convergenceChecker
}

// newWorld returns a cluster with no machines.
func newWorld(t *testing.T, seed uint64) *world {
	cl := &cluster{
		t: t, seed: seed, random: newRandom(seed), began: time.Now(),
		trace: trace{began: time.Now()}, counts: map[string]int{},
		etcd: &etcd{keys: map[string]*mvccpb.KeyValue{}}, repository: map[string]*snapshot{},
	}
	var err error
	cl.key, err = seal.New(make([]byte, seal.KeySize))
	cl.must(err)

	stored := newStoredState()
	promises := &promiseChecker{cluster: cl, stored: stored}
	callers := &callerChecker{cluster: cl, stored: stored}
	data := newDataChecker(cl, stored)
	check := checkers{
		promises:    promises,
		rules:       &ruleChecker{cluster: cl, stored: stored, promises: promises},
		data:        data,
		copies:      newCopyChecker(cl, stored, data),
		backups:     &backupChecker{cluster: cl, usedAt: map[string]time.Time{}},
		jobs:        newJobChecker(cl, stored),
		callers:     callers,
		rotation:    &rotationChecker{cluster: cl, stored: stored, callers: callers},
		fences:      &fenceChecker{cluster: cl, stored: stored},
		sharing:     &sharingChecker{cluster: cl, stored: stored, callers: callers},
		convergence: &convergenceChecker{cluster: cl, stored: stored},
	}
	control := &controlPlane{cluster: cl, watcher: &watcher{cluster: cl, stored: stored, check: check}, promises: promises}
	client := &operatorClient{cluster: cl, control: control, stored: stored, check: check}
	return &world{
		cluster: cl, operatorClient: client, control: control, stored: stored, check: check,
		agents: &agents{cluster: cl, control: control, operator: client, stored: stored, check: check},
		files:  map[string]*tugv1.Project{}, afterMachine: func() {},
	}
}

// addMachine adds the next of the machines a, b, c and so on. Only the first has an ingress.
func (w *world) addMachine() *machine {
	i := len(w.machines)
	m := &machine{name: string(rune('a' + i)), disk: newDisk(), blocks: map[string]period{}}
	m.hello = &tugv1.Node{
		Address: fmt.Sprint("10.0.0.", i+1), Ingress: i == 0, Architecture: "amd64",
		DataPort: 7445, Level: compat.Level, IngressLevel: compat.Level,
	}
	w.agents.install(m)
	w.machines = append(w.machines, m)
	return m
}

// newRandomWorld returns a cluster with random machines, and a random file for each project.
func newRandomWorld(t *testing.T, seed uint64) *world {
	w := newWorld(t, seed)
	w.reservations = seed%2 == 0
	w.generator = fileGenerator{random: w.random, reservations: w.reservations, shares: seed%5 < 2, movesData: seed%4 < 2}
	for range 3 + w.random.IntN(4) {
		m := w.addMachine()
		m.hello.Ingress = m.hello.Ingress || w.random.oneIn(4)
		if w.random.oneIn(2) {
			m.hello.Labels = []string{"ssd"}
		}
		if w.reservations {
			m.hello.Capacity = randomCapacity(w.random)
		}
		w.generator.nodes = append(w.generator.nodes, m.name)
	}
	for _, name := range projectNames {
		w.files[name] = w.generator.newFile(name)
	}
	return w
}

// run lets time pass.
func (w *world) run(d time.Duration) {
	for range d / tick {
		w.control.mayStall.Store(true)
		time.Sleep(tick)
		w.control.waitForLeaders()
		w.control.tickControllers()
		for _, i := range w.random.Perm(len(w.machines)) {
			w.agents.tickMachine(w.machines[i])
			w.afterMachine()
		}
		w.noteWitnesses()
		if w.ticks++; w.ticks%int(time.Second/tick) == 0 {
			w.check.rules.checkDeadlines()
			w.check.rotation.check()
			w.check.fences.check()
			w.check.jobs.checkAccounted()
		}
	}
}

func later(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
