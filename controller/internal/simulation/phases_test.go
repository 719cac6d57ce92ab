package simulation

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The data begins on the source. The spare node takes a restore once another is gone for good.
const source, spareNode, destination = "b", "a", "c"

// operation is something that an operator does with data, and the phases that it goes through.
type operation struct {
	name string
	// to is the node of the data once it has succeeded.
	to     string
	begin  func(*scenario)
	phases []phase
}

// phase is a moment in an operation. If it has a cause, that comes before the operation.
type phase struct {
	name    string
	reached condition
	cause   func(*scenario)
}

func transferPhases(to string) []phase {
	refuse := func(s *scenario) { s.refuseStarts(to, untilHealed) }
	return []phase{
		{"asked", transferIn(tugv1.TransferPhase_TRANSFER_PHASE_UNSPECIFIED), nil},
		{"copying", hasPartialCopy(to), nil},
		{"waiting for a stranger", transferIn(tugv1.TransferPhase_TRANSFER_PHASE_COPIED), func(s *scenario) { s.runWithData(8 * time.Second) }},
		{"stopping", transferIn(tugv1.TransferPhase_TRANSFER_PHASE_STOPPING), nil},
		{"stopped", not(exists("db", source)), nil},
		{"switched", transferIn(tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED), nil},
		{"swapped", hasSwap(to, swapDone, swapInUse), nil},
		{"started", hasSwap(to, swapInUse), nil},
		{"undoing", transferIn(tugv1.TransferPhase_TRANSFER_PHASE_UNDOING), refuse},
		{"undone", hasSwap(to, swapUndone), refuse},
	}
}

var operations = []operation{
	{"move", destination, func(s *scenario) { s.move(destination) }, transferPhases(destination)},
	{"restore in place", source, func(s *scenario) { s.restoreData("", "") }, transferPhases(source)},
	{"restore elsewhere", destination, func(s *scenario) { s.restoreData("", destination) }, transferPhases(destination)},
	{"backup", source, func(s *scenario) { s.w.backUp(s.w.leader, shop) }, []phase{
		{"paused", backupIs(backupPaused), nil},
		{"uploading", backupIs(backupUploading), nil},
		{"ended", backupIs(""), nil},
	}},
}

// phaseFault strikes at a phase. What follows it, if anything, comes once the operation has had the time to end.
type phaseFault struct {
	name         string
	strike, then func(*scenario)
	// harmless means that the operation must succeed all the same.
	harmless bool
}

func phaseFaults() []phaseFault {
	backUp, restore := func(s *scenario) { s.w.takeBackup() }, func(s *scenario) { s.w.restore() }
	all := []phaseFault{
		{name: "no fault", strike: func(*scenario) {}, harmless: true},
		{name: "leader killed", strike: func(s *scenario) { s.killLeader(3 * time.Second) }, harmless: true},
		{name: "leader dies at a write that is lost", strike: func(s *scenario) { s.killLeaderAtWrite(false) }, harmless: true},
		{name: "leader dies at a write that is stored", strike: func(s *scenario) { s.killLeaderAtWrite(true) }, harmless: true},
		{name: "source deaf to destination", strike: func(s *scenario) { s.blockPath(destination, source) }},
		{name: "controller restored from before", strike: restore},
		{name: "controller restored to here", strike: backUp, then: restore},
		{name: "rolled back", strike: func(s *scenario) { s.w.rollBack(s.w.leader, shop) }},
	}
	for _, role := range []struct{ name, node string }{{"source", source}, {"destination", destination}} {
		node := role.node
		for _, f := range []phaseFault{
			{name: "agent restarted", strike: func(s *scenario) { s.killAgent(node, time.Second) }, harmless: true},
			{name: "agent killed", strike: func(s *scenario) { s.killAgent(node, untilHealed) }},
			{name: "rebooted", strike: func(s *scenario) { s.reboot(node) }},
			{name: "down", strike: func(s *scenario) { s.powerOff(node) }},
			{name: "cut off", strike: func(s *scenario) { s.cutOff(node) }},
			{name: "short of room", strike: func(s *scenario) { s.fillDisk(node) }},
			{name: "lost for good", strike: func(s *scenario) { s.powerOff(node) }, then: func(s *scenario) { s.replaceMachine(node) }},
			{name: "cut off, and controller restored from before", strike: func(s *scenario) { s.cutOff(node) }, then: restore},
			{name: "cut off, and controller restored to here", strike: func(s *scenario) { s.cutOff(node); backUp(s) }, then: restore},
		} {
			f.name = role.name + " " + f.name
			all = append(all, f)
		}
	}
	return all
}

// The default is a sample, to keep `make test` short.
var phaseTimings = flag.Uint64("timings", 0, "how often to try every fault at every phase; 0 tries one case in five")

func TestEveryFaultAtEveryPhase(t *testing.T) {
	sampled, count := *phaseTimings == 0 && os.Getenv("TUG_TEST_FULL") == "", uint64(0)
	for _, op := range operations {
		for _, at := range op.phases {
			for _, f := range phaseFaults() {
				if count++; sampled && count%5 != 0 {
					continue
				}
				firstSeed := count
				t.Run(fmt.Sprintf("%s/%s/%s", op.name, at.name, f.name), func(t *testing.T) {
					t.Parallel()
					for timing := range max(*phaseTimings, 1) {
						runTiming(t, firstSeed+1000*timing, func(s *scenario) { s.suffer(op, at, f) })
					}
				})
			}
		}
	}
}

func (s *scenario) suffer(op operation, at phase, f phaseFault) {
	s.deployWithData()
	s.w.takeBackup()
	if at.cause != nil {
		at.cause(s)
	}
	before := s.w.machine(source).volumes[volumeOf(shop)]
	op.begin(s)
	s.strikeWhen(at.reached, f.strike)
	s.wait(40 * time.Second)
	if f.then != nil {
		f.then(s)
		s.wait(20 * time.Second)
	}
	s.w.endFaults()
	if s.w.counts["faults: node reinstalled"] > 0 && !readyOn("db", "").holds(s.w) {
		s.restoreData("", spareNode)
	}
	s.waitUntil(servesFromOneCopy)
	undone := slices.Contains([]string{"undoing", "undone"}, at.name)
	if f.harmless && !undone {
		s.expect(readyOn("db", op.to))
		if replaced := s.w.machine(op.to).volumes[volumeOf(shop)] != before; replaced != (op.name != "backup") {
			s.w.fail(ruleScenario, "after a harmless fault, the data is on a new copy: %t", replaced)
		}
	} else if f.harmless && s.w.machine(source).volumes[volumeOf(shop)] != before {
		s.w.fail(ruleScenario, "nothing could start on the new copy, and the old one is not back")
	}
}
