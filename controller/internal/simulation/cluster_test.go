package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/seal"
)

// cluster is what really exists in one run, with the run's trace. The agents, the
// controllers and the operator change it, and the checkers look at it.
type cluster struct {
	t      *testing.T
	seed   uint64
	random random
	aim    aim
	began  time.Time
	trace  trace
	// counts counts what has happened, by kind.
	counts        map[string]int
	faultsEnded   bool
	faultsEndedAt time.Time
	// reservations means that services reserve memory and GPUs, and that nodes have little of either.
	reservations bool

	key      *seal.Key
	etcd     *etcd
	machines []*machine
	// repository is the destination of backups, by the snapshot's ID.
	repository map[string]*snapshot
	// Until damagesUntil, the repository damages each snapshot that it gets.
	damagesUntil time.Time
	// leader is the one of controllers that etcd has as such, or nil until the next election.
	controllers []*controller
	leader      *controller
	// leaderlessAt is when no leader last answered.
	leaderlessAt time.Time
}

func (cl *cluster) note(format string, args ...any) {
	cl.trace.add("", format, args...)
}

func (cl *cluster) fail(promise, format string, args ...any) {
	if cl.leader.answers() {
		statuses, _, _ := cl.leader.Projects.List() // There are none after an error.
		for _, status := range statuses {
			cl.note("%s: waits for %q", status.Name, status.WaitingFor)
		}
	}
	cl.t.Fatalf("seed %d breaks %s at %.2f s: %s",
		cl.seed, promise, time.Since(cl.began).Seconds(), fmt.Sprintf(format, args...))
}

func (cl *cluster) must(err error) {
	if err != nil {
		cl.fail("the simulation", "%v", err)
	}
}

func (cl *cluster) machine(name string) *machine { return cl.machines[name[0]-'a'] }

// aim narrows the choices of random actions. The zero aim leaves them all.
type aim struct {
	project  string
	machines []*machine
}

func (cl *cluster) anyMachine() *machine {
	return cmp.Or(pick(cl.random, cl.aim.machines), pick(cl.random, cl.machines))
}

func (cl *cluster) anyProject() string { return cmp.Or(cl.aim.project, pick(cl.random, projectNames)) }

// anyController returns one that answers, deposed or not, or nil.
func (cl *cluster) anyController() *controller {
	return pick(cl.random, slices.DeleteFunc(slices.Clone(cl.controllers), func(c *controller) bool { return !c.answers() }))
}

// actual returns the container that a machine has, or nil.
func (cl *cluster) actual(at containerID) *container {
	return cl.machine(at.node).projects[at.project].find(at.Key)
}
