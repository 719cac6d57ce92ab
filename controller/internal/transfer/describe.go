package transfer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

func names(f state.Fill) (all []string) {
	for _, item := range f.Items {
		all = append(all, volume.PlaceName(item.Place))
	}
	slices.Sort(all)
	return all
}

func namesOf(f state.Fill) string { return strings.Join(names(f), ", ") }

func fillWait(d *state.Draft, f state.Fill) string {
	doing := "restoring on " + f.Node()
	if item := f.Items[0]; state.IsMove(item) && d.Transfer().Phase == stopping {
		doing = "copying the rest to " + f.Node()
	} else if state.IsMove(item) {
		doing = "copying from " + state.Source(item) + " to " + f.Node()
	}
	if problem := fillStatus(d, f).GetProblem(); problem != "" {
		doing += " (" + problem + ")"
	}
	return namesOf(f) + ": " + doing
}

// Waits says what the project's data waits for, a line each.
func Waits(d *state.Draft) (lines []string) {
	switch t := d.Transfer(); {
	case t == nil, t.Phase == switched:
	case t.Phase == copying:
		for _, f := range state.Fills(t) {
			lines = append(lines, fillWait(d, f))
		}
	case t.Phase == copied:
		lines = stopWaits(d)
	case t.Phase == stopping:
		lines = switchWaits(d)
	case t.Phase == undoing:
		lines = []string{"nothing could start on the new copies, so the old ones are being put back"}
	}
	for _, swap := range d.State.Swaps {
		if problem := swapStatus(d, swap).GetProblem(); problem != "" {
			lines = append(lines, fmt.Sprintf("%s: %s: %s", swap.Name, swap.Node, problem))
		}
	}
	for _, kept := range d.State.Kept {
		if problem := d.DataReport(kept.Node).GetProblem(); kept.Deleting && problem != "" {
			lines = append(lines, fmt.Sprintf("%s: %s: %s", KeptName(kept), kept.Node, problem))
		} else if kept.Deleting {
			lines = append(lines, KeptName(kept)+" is to be deleted on "+kept.Node)
		}
	}
	return lines
}

// Outcome says where the data of the newest release is once its transfer has been settled, a sentence each.
func Outcome(d *state.Draft) (sentences []string) {
	for _, change := range d.Newest().Data {
		isOld := func(kept *tugv1.KeptCopy) bool {
			return kept.Name == change.Name && kept.Node == change.From && kept.Spare.Id == change.KeptAs
		}
		sentence := fmt.Sprintf("%s is now the new copy on %s.", change.Name, change.To)
		if change.KeptAs == "" {
			sentence = fmt.Sprintf("%s is still on %s, as it was.", change.Name, change.From)
		} else if slices.ContainsFunc(d.State.Kept, isOld) {
			sentence += fmt.Sprintf(" The old copy is kept, and `tugctl restore --from %s` returns to it.", change.KeptAs)
		}
		sentences = append(sentences, sentence)
	}
	return sentences
}

// Progress says how far the new copies have been filled, while they are.
func Progress(d *state.Draft) (all []*tugv1.TransferProgress) {
	if !Copying(d) {
		return nil
	}
	for _, f := range state.Fills(d.Transfer()) {
		status := fillStatus(d, f)
		progress := &tugv1.TransferProgress{Names: names(f), To: f.Node(), Done: status.GetDone(), Total: status.GetTotal()}
		if state.IsMove(f.Items[0]) {
			progress.From = state.Source(f.Items[0])
		}
		all = append(all, progress)
	}
	return all
}

// CheckOneOff refuses a one-off container that would mount data which is being transferred.
func CheckOneOff(p *state.Project, plan *tugv1.NodePlan) error {
	for _, item := range p.Transfer().GetItems() {
		for _, c := range plan.Containers {
			service := &tugv1.Service{Name: c.Key.GetService(), Container: c.Spec}
			if slices.Contains(item.Services, service.Name) || mountsAny(service, item.Pins) {
				return fmt.Errorf("%s is being moved or restored; try again when release %d has ended", volume.Name(item.Pins[0]), p.State.Release)
			}
		}
	}
	return nil
}
