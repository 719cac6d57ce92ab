package simulation

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/schema1"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

const (
	grace = 6 * time.Second
	lease = 5 * time.Second
	// maxWrites is more than any one event calls for, so it shows a loop that never rests.
	maxWrites = 200
)

// controller is a real leader, for one term.
type controller struct {
	*leader.Leader
	name  string
	term  *store.Term
	etcd  *connection
	kill  context.CancelFunc
	began time.Time
	ended chan struct{}

	// diesIn counts down to the write that fails, which is applied or not as lastApplied says.
	diesIn      atomic.Int32
	lastApplied bool
	// stallFor is how long the whole process stops at its loop's next write.
	stallFor              time.Duration
	stalledAt, stalledEnd time.Time
	// noticesAt is when a controller that was deposed finds that out, if no write tells it sooner.
	noticesAt, deposedAt time.Time
	writes, stalls       int
	diedWriting          bool
}

func (c *controller) dead() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *controller) stalled() bool { return time.Now().Before(c.stalledEnd) }

// decidedAt returns when the write that has just been seen was decided on, which is before any stall.
func (c *controller) decidedAt() time.Time {
	if time.Since(c.stalledEnd) <= tick {
		return c.stalledAt
	}
	return time.Now()
}

// answers is false for nil.
func (c *controller) answers() bool { return c != nil && !c.dead() && !c.stalled() }

// controlPlane elects, deposes and stops the controllers, and has the watcher read what they store.
type controlPlane struct {
	*cluster
	watcher  *watcher
	promises *promiseChecker
	electAt  time.Time
	terms    int
	// mayStall is set while only a leader's own loop can write. A call that stalled would stall the driver.
	// It is atomic because it also hands the driver's faults to a leader that only the clock wakes.
	mayStall atomic.Bool
}

func (cp *controlPlane) elect() {
	cp.terms++
	ctx, kill := context.WithCancel(cp.t.Context())
	c := &controller{name: fmt.Sprint("leader ", cp.terms), etcd: &connection{etcd: cp.etcd}, kill: kill, began: time.Now(), ended: make(chan struct{})}
	log := slog.New(slog.DiscardHandler)
	s, err := store.Open(ctx, c.etcd.client(ctx), cp.key)
	cp.must(err)
	c.term, err = s.Campaign(ctx, &tugv1.LeaderRecord{Id: c.name})
	cp.must(err)
	snapshot, err := c.term.Load(ctx)
	cp.must(err)
	// No project has addresses on another's network until the schema has been raised.
	// Nor has any project's data been moved or backed up.
	isNewer := func(p *state.Project) bool {
		return slices.ContainsFunc(p.State.Subnets, (*tugv1.Subnet).GetGuest) || p.State.DataSerial != 0 || p.State.Backups != nil
	}
	if cp.seed%3 == 0 && !slices.ContainsFunc(slices.Collect(maps.Values(snapshot.Projects)), isNewer) {
		// As in an upgrade, the leader has only what schema 1 can store.
		for _, p := range snapshot.Projects {
			p.State = proto.CloneOf(schema1.Downgrade(p.State))
			snapshot.HasSchema1Records = schema1.Upgrade(p.State)
		}
		cp.counts["leaders that began from schema 1"]++
	}
	certificates, err := certs.New(ctx, c.term, certs.Settings{LocalOnly: true}, log)
	cp.must(err)
	cluster := placement.NewCluster([]netip.Prefix{netip.MustParsePrefix("10.208.0.0/12")})
	c.Leader = leader.New(c.term, snapshot, certificates, cluster, leader.Settings{NodeGrace: grace, Log: log})
	c.etcd.before = func() (bool, bool) { return c.beforeWrite(cp.mayStall.Load()) }

	cp.note("%s is elected", c.name)
	cp.leader, cp.controllers = c, append(cp.controllers, c)
	cp.promises.checkAcknowledged(c)
	go func() {
		defer close(c.ended)
		_ = c.Run(ctx) // It ends only by a fault.
	}()
	cp.waitForLeaders()
}

// beforeWrite runs on the goroutine that writes, which holds the leader's lock.
func (c *controller) beforeWrite(mayStall bool) (applied, answered bool) {
	if c.writes++; c.writes > maxWrites {
		return false, false
	}
	if stall := c.stallFor; stall > 0 && mayStall {
		c.stallFor, c.stalledAt, c.stalledEnd = 0, time.Now(), time.Now().Add(stall)
		c.stalls++
		time.Sleep(stall)
	}
	if c.diesIn.Add(-1) == 0 {
		c.diedWriting = true
		return c.lastApplied, false
	}
	return true, true
}

// depose ends the leader's lease behind its back.
func (cp *controlPlane) depose(noticesIn time.Duration) {
	cp.note("%s is deposed", cp.leader.name)
	cp.etcd.expire(cp.leader.etcd.lease)
	cp.leader.deposedAt, cp.leader.noticesAt = time.Now(), time.Now().Add(noticesIn)
	cp.leader, cp.electAt = nil, time.Now()
}

func (cp *controlPlane) tickControllers() {
	if c := cp.leader; c != nil && c.stalled() && time.Since(c.stalledAt) > lease {
		cp.depose(0)
	}
	for _, c := range cp.controllers {
		if c.answers() && !c.noticesAt.IsZero() && time.Now().After(c.noticesAt) {
			c.etcd.expired.Store(true)
		}
		if c.dead() {
			cp.note("%s has ended", c.name)
			if c.diedWriting {
				cp.counts["faults: leader dies at a write"]++
			}
			cp.counts["faults: leader stalls"] += c.stalls
			c.term.Resign()
			c.kill()
			if c == cp.leader {
				cp.leader, cp.electAt = nil, later(cp.electAt, cp.random.within(lease))
			}
		}
	}
	cp.controllers = slices.DeleteFunc(cp.controllers, (*controller).dead)
	if cp.leader == nil && !time.Now().Before(cp.electAt) {
		cp.elect()
	}
	if !cp.leader.answers() {
		cp.leaderlessAt = time.Now()
	}
}

// stopControllers waits for those that are stalled.
func (cp *controlPlane) stopControllers() {
	for _, c := range cp.controllers {
		c.kill()
	}
	for _, c := range cp.controllers {
		<-c.ended
		c.term.Resign()
	}
}

// call runs one method of a leader that answers.
func (cp *controlPlane) call(f func()) {
	f()
	cp.waitForLeaders()
}

// waitForLeaders waits for the leaders, and has the checkers look at what they stored.
func (cp *controlPlane) waitForLeaders() {
	synctest.Wait()
	cp.mayStall.Store(false)
	commits, misuse := cp.etcd.takeCommits()
	cp.must(misuse)
	for _, changes := range commits {
		// The leader's order within a transaction is that of a map. This one has a state after its releases, and nodes first.
		slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.key, b.key) })
		for _, c := range changes {
			cp.watcher.read(c, true)
		}
	}
	for _, c := range cp.controllers {
		if c.writes > maxWrites {
			cp.fail(ruleConverge, "%s never stops writing", c.name)
		}
		c.writes = 0
	}
}
