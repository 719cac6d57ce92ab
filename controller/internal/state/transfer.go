package state

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Transfer returns the move or restore that the release under way carries, or nil.
func (p *Project) Transfer() *tugv1.Transfer { return p.State.Active.GetTransfer() }

// Source returns the node that has the old copy of an item's data.
func Source(item *tugv1.TransferItem) string { return item.Pins[0].Node }

// IsMove reports whether an item's new copy comes from its old one.
func IsMove(item *tugv1.TransferItem) bool {
	return item.Place != nil && item.Backup == nil && item.Kept == ""
}

// InTransfer reports whether a service stops for the transfer under way.
func (p *Project) InTransfer(service string) bool {
	return slices.ContainsFunc(p.Transfer().GetItems(), func(item *tugv1.TransferItem) bool {
		return slices.Contains(item.Services, service)
	})
}

// Arrives reports whether a replica is to start on a new copy of the transfer under way.
func (p *Project) Arrives(r *tugv1.Replica) bool {
	return slices.ContainsFunc(p.Transfer().GetItems(), func(item *tugv1.TransferItem) bool {
		return r.Node == item.To && slices.Contains(item.Services, r.Service)
	})
}

// Sealed reports whether the transfer under way allows no container for a replica.
func (p *Project) Sealed(r *tugv1.Replica) bool {
	t := p.Transfer()
	return slices.ContainsFunc(t.GetItems(), func(item *tugv1.TransferItem) bool {
		if !slices.Contains(item.Services, r.Service) {
			return false
		}
		onOld, onNew := r.Node == Source(item), r.Node == item.To
		switch t.Phase {
		case tugv1.TransferPhase_TRANSFER_PHASE_STOPPING, tugv1.TransferPhase_TRANSFER_PHASE_UNDOING:
			return onOld || onNew && t.Phase == tugv1.TransferPhase_TRANSFER_PHASE_UNDOING
		case tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED:
			return onOld && !onNew
		default:
			return false
		}
	})
}

// SkipsJobs reports whether a release is under way that runs no job: a rollback, whose old migration may not
// know today's schema, or one that only moves or restores data.
func (p *Project) SkipsJobs() bool {
	return p.RollingBackTo() != 0 || p.Deploying() && p.Newest().DataOnly
}

// DataReport returns what a node says of the project's data, or nil unless that is current.
func (d *Draft) DataReport(node string) *tugv1.DataReport {
	if !d.World.Heard(node) {
		return nil
	}
	return d.Reports[node].GetData()
}
