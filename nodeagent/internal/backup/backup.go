// Package backup takes backups of the data on a node, restores them into staged copies, and verifies them.
//
// Each backup is one restic snapshot. It holds a dump, or a place's files and their side data.
// docs/reference/consistency.md says when such files are of one instant.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/pause"
)

const defaultTimeout = 2 * time.Hour

// The names at the top of a snapshot. Files that were not copied first are under their own absolute path instead.
const (
	filesName    = "data"
	sideDataName = "tug-side-data"
	dumpName     = "dump"
)

// Repositories opens a project's repository until release is called.
type Repositories interface {
	Open(ctx context.Context, project string) (repo *restic.Repository, ownNode bool, release func(), err error)
}

// Dumps runs a service's own programs, as dump.Runner does.
type Dumps interface {
	Take(ctx context.Context, project string, plan *tugv1.NodePlan, d *tugv1.Dump, out io.Writer) error
	Load(ctx context.Context, project string, plan *tugv1.NodePlan, d *tugv1.Dump, into []dump.Copy, in io.Reader) error
	Check(ctx context.Context, project string, plan *tugv1.NodePlan, service string, slot uint32, on []dump.Copy) error
}

// Runner is a node's dataops.BackupRunner, and its dataops.Filler for restores.
type Runner struct {
	// Node is the node's name.
	Node         string
	Copies       *copies.Store
	Pauser       *pause.Pauser
	Dumps        Dumps
	Repositories Repositories
	Log          *slog.Logger
}

// job is one order or fill.
type job struct {
	*Runner
	project string
	plan    *tugv1.NodePlan
	// repo is set while the repository is open.
	repo *restic.Repository
}

// Run takes or verifies the backups of an order.
func (r *Runner) Run(
	ctx context.Context, project string, plan *tugv1.NodePlan, order *tugv1.BackupOrder, doing func(string),
) *tugv1.BackupProgress {
	timeout := cmp.Or(order.GetTimeout().AsDuration(), defaultTimeout)
	limited, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("it has not ended within its timeout of %v; raise x-tug.backup.timeout", timeout))
	defer cancel()
	j := &job{Runner: r, project: project, plan: plan}
	if len(order.GetVerify()) > 0 {
		return j.verify(limited, order, doing)
	}
	t := newTaking(j, order, doing)
	t.run(ctx, limited)
	return &tugv1.BackupProgress{Backups: t.backups}
}

func (j *job) removeScratch(s *copies.Scratch) {
	if err := s.Remove(); err != nil {
		j.Log.Warn("cannot remove a scratch directory yet", "project", j.project, "error", err)
	}
}

// causeOr prefers the reason for which ctx has ended to an error that may only be its effect.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
