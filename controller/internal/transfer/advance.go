package transfer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

const (
	copying  = tugv1.TransferPhase_TRANSFER_PHASE_UNSPECIFIED
	copied   = tugv1.TransferPhase_TRANSFER_PHASE_COPIED
	stopping = tugv1.TransferPhase_TRANSFER_PHASE_STOPPING
	switched = tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED
	undoing  = tugv1.TransferPhase_TRANSFER_PHASE_UNDOING
)

const (
	// copyPatience is how long a node of the transfer may be offline while the services still run.
	copyPatience = 5 * time.Minute
	// stopPatience is how long the new node may be offline while they are stopped.
	stopPatience = 15 * time.Second
)

// Begin has the release that has just begun carry some items.
func Begin(d *state.Draft, items []*tugv1.TransferItem) {
	id := volume.SerialID(volume.NextSerial(d.State, d.World.Now))
	d.State.Active.Transfer = proto.CloneOf(&tugv1.Transfer{Id: id, Since: timestamppb.New(d.World.Now), Items: items})
	for _, item := range d.Transfer().Items {
		item.Abandoned = d.World.Lost(state.Source(item))
	}
}

func setPhase(d *state.Draft, phase tugv1.TransferPhase) {
	d.Transfer().Phase, d.Transfer().Since = phase, timestamppb.New(d.World.Now)
}

// Copying reports whether a transfer is making its first copies, during which its release changes nothing.
func Copying(d *state.Draft) bool { return d.Transfer() != nil && d.Transfer().Phase == copying }

// Holds reports whether a release must not reach a service yet, since its new copies are not in place.
func Holds(d *state.Draft, service string) bool {
	return d.InTransfer(service) && d.Transfer().Phase != switched
}

// Advance takes a transfer to its next phase if the nodes' reports allow that, and reports whether it did.
// mayStop says that the release is ready to go on with the services that mount the data.
func Advance(d *state.Draft, mayStop bool) (advanced bool) {
	t := d.Transfer()
	switch {
	case t == nil:
		return false
	case t.Phase == copying && allFilled(d, tugv1.FillState_FILL_STATE_CAUGHT_UP, tugv1.FillState_FILL_STATE_WHOLE):
		setPhase(d, copied)
	case t.Phase == copied && mayStop && len(stopWaits(d)) == 0:
		setPhase(d, stopping)
	case t.Phase == stopping && len(switchWaits(d)) == 0:
		switchOver(d)
		setPhase(d, switched)
	case t.Phase == switched && inUse(d):
		Settle(d)
	default:
		return false
	}
	return true
}

func fillStatus(d *state.Draft, f state.Fill) *tugv1.FillStatus {
	for _, status := range d.DataReport(f.Node()).GetFills() {
		if status.Id == f.ID {
			return status
		}
	}
	return nil
}

func allFilled(d *state.Draft, states ...tugv1.FillState) bool {
	return !slices.ContainsFunc(state.Fills(d.Transfer()), func(f state.Fill) bool {
		return !slices.Contains(states, fillStatus(d, f).GetState())
	})
}

// seals returns what each node that has an old copy, and is not lost, says of its seal. A node that has not answered has nil.
func seals(d *state.Draft) map[string]*tugv1.SealStatus {
	answers := map[string]*tugv1.SealStatus{}
	for node := range state.SealedItems(d.Transfer()) {
		if status := d.DataReport(node).GetSeal(); status.GetId() == d.Transfer().Id {
			answers[node] = status
		} else if !d.World.Lost(node) {
			answers[node] = nil
		}
	}
	return answers
}

// stopWaits says why the services should not be stopped yet, a line each.
func stopWaits(d *state.Draft) (lines []string) {
	for _, f := range state.Fills(d.Transfer()) {
		if filled := fillStatus(d, f).GetState(); filled != tugv1.FillState_FILL_STATE_CAUGHT_UP && filled != tugv1.FillState_FILL_STATE_WHOLE {
			lines = append(lines, fillWait(d, f))
		}
	}
	answers := seals(d)
	for _, node := range slices.Sorted(maps.Keys(answers)) {
		if answers[node] == nil {
			lines = append(lines, unanswered(d, node))
		} else if strangers := answers[node].Strangers; len(strangers) > 0 {
			lines = append(lines, fmt.Sprintf("%s: the data is in use by %s", node, strings.Join(strangers, ", ")))
		}
	}
	for _, item := range d.Transfer().Items {
		if !d.World.Heard(item.To) && d.Reports[item.To] != nil || !d.World.Online(item.To) {
			lines = append(lines, item.To+" has not answered")
		}
	}
	for _, c := range d.State.Containers {
		if d.InTransfer(c.Replica.Service) && d.JobRuns(c) {
			lines = append(lines, c.Replica.Service+": its run must end before its data is switched")
		}
	}
	return lines
}

func unanswered(d *state.Draft, node string) string {
	if d.World.Online(node) {
		return node + " has not said who uses the data"
	}
	return node + " is offline, and may still write to the data"
}

// switchWaits says why the pins cannot go to the new copies yet, a line each.
func switchWaits(d *state.Draft) (lines []string) {
	for _, c := range d.State.Containers {
		if r := c.Replica; d.Sealed(r) && c.Phase != tugv1.Phase_PHASE_DONE && !d.Gone(c) && !d.World.Lost(r.Node) {
			return []string{r.Service + ": stopping on " + r.Node}
		}
	}
	answers := seals(d)
	for _, node := range slices.Sorted(maps.Keys(answers)) {
		if !answers[node].GetQuiet() {
			lines = append(lines, node+" has not confirmed that nothing writes to the data")
		}
	}
	for _, f := range state.Fills(d.Transfer()) {
		if fillStatus(d, f).GetState() != tugv1.FillState_FILL_STATE_WHOLE {
			lines = append(lines, fillWait(d, f))
		}
	}
	return lines
}

// arrivals returns the containers that are to mount the new copies.
func arrivals(d *state.Draft) (containers []*tugv1.Container) {
	for _, c := range d.State.Containers {
		if c.Release == d.State.Release && d.Arrives(c.Replica) {
			containers = append(containers, c)
		}
	}
	return containers
}

// inUse reports whether a container has started on a new copy, or else all are in place and no container is to start.
func inUse(d *state.Draft) bool {
	if slices.ContainsFunc(arrivals(d), func(c *tugv1.Container) bool { return d.Status(c).GetStartedAt() != nil }) {
		return true
	}
	inService := d.InService()
	for _, r := range d.Goal().Replicas {
		service := d.GoalService(r.Service)
		skipped := d.NeedsNoContainer(service) || model.IsTriggered(service) || model.OnlyInDeploys(service) && d.SkipsJobs()
		toStart := inService[state.IDOf(r)].GetPhase() != tugv1.Phase_PHASE_DONE && !skipped
		if toStart && d.Arrives(r) {
			return false
		}
	}
	return !slices.ContainsFunc(ownSwaps(d), func(swap *tugv1.PendingSwap) bool {
		answer := swapStatus(d, swap).GetState()
		return answer != tugv1.SwapState_SWAP_STATE_DONE && answer != tugv1.SwapState_SWAP_STATE_IN_USE
	})
}

// Failure returns why a transfer that has not switched cannot succeed, or else nil and when to ask again.
func Failure(d *state.Draft) (failure *tugv1.Failure, again time.Time) {
	t := d.Transfer()
	if t == nil || t.Phase >= switched {
		return nil, again
	}
	fail := func(node, cause string) (*tugv1.Failure, time.Time) {
		return &tugv1.Failure{Node: node, Diagnosis: &tugv1.Diagnosis{Message: cause}}, time.Time{}
	}
	patience := copyPatience
	if t.Phase == stopping {
		patience = stopPatience
		answers := seals(d)
		for _, node := range slices.Sorted(maps.Keys(answers)) {
			// The services are down, and the copy may have missed a write.
			if strangers := answers[node].GetStrangers(); len(strangers) > 0 {
				return fail(node, "the data was used during the switch by "+strings.Join(strangers, ", ")+"; try again without that")
			}
		}
	}
	needed := map[string]bool{}
	for _, item := range t.Items {
		needed[item.To] = true
		if d.Vacating(item.To) && item.To != state.Source(item) && !d.World.Lost(item.To) {
			return fail(item.To, item.To+" is being emptied, so it takes no data")
		}
	}
	for _, f := range state.Fills(t) {
		status := fillStatus(d, f)
		if status.GetState() == tugv1.FillState_FILL_STATE_FAILED {
			return fail(f.Node(), "cannot copy "+namesOf(f)+": "+status.Problem)
		}
		from, whole := state.Source(f.Items[0]), status.GetState() == tugv1.FillState_FILL_STATE_WHOLE
		if state.IsMove(f.Items[0]) && !whole && d.World.Lost(from) {
			return fail(from, from+" was lost before it had sent the data")
		}
	}
	for _, item := range t.Items {
		// Its containers may still be writing, and no one has decided to leave those writes behind.
		if from := state.Source(item); item.Place != nil && !state.IsMove(item) && from != item.To && !item.Abandoned && d.World.Lost(from) {
			return fail(from, from+" was lost before it had stopped using the data; to go on without it, restore again")
		}
	}
	for _, node := range slices.Sorted(maps.Keys(needed)) {
		if d.World.Online(node) {
			continue
		}
		until := d.World.Node(node).GetSilentSince().AsTime().Add(patience)
		if d.World.Lost(node) || !d.World.Now.Before(until) {
			return fail(node, node+" went offline before it had the data")
		}
		again = state.Earliest(again, until)
	}
	return nil, again
}
