// Package dataops carries out each project's DataPlan on a node. It starts and cancels the fills and the backup orders,
// has the swaps done, answers the seal, deletes spare copies, and reports on all of that.
package dataops

import (
	"context"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Filler fills staged copies.
type Filler interface {
	// Fill returns nil once the copies are complete and checked, and an error only if it has failed for good or ctx has
	// ended. It is called again after the agent's restart, and finds the copies as it left them, but not marked whole.
	//
	// final is closed once the plan says so. progress never blocks; the fill's ID and its last state are set for it.
	// The messages must not be changed.
	Fill(
		ctx context.Context, project string, plan *tugv1.NodePlan, fill *tugv1.Fill,
		final <-chan struct{}, progress func(*tugv1.FillStatus),
	) error
}

// BackupRunner takes and verifies backups.
type BackupRunner interface {
	// Run carries out an order within the order's timeout, and returns its result, whose key and `ended` are set for it.
	// ctx ends when the order leaves the plan, or when its data is about to be moved or replaced. The result is then
	// thrown away, and an order that is still in the plan is run again later. doing never blocks.
	Run(ctx context.Context, project string, plan *tugv1.NodePlan, order *tugv1.BackupOrder, doing func(string)) *tugv1.BackupProgress
}

// Sender lets other nodes read data.
type Sender interface {
	// SetSends replaces a project's sends, which may be none, or the same as before. It must not block.
	SetSends(project string, sends []*tugv1.Send)
}

// Parts do the work that a Runner schedules.
type Parts struct {
	// Mover has the fills from another node, and Restorer those from backups.
	Mover, Restorer Filler
	Backups         BackupRunner
	Sender          Sender
}
