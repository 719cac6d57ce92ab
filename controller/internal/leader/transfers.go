package leader

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/transfer"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Transfers moves and restores data. When a method returns, its releases are in etcd, unless it was a dry run.
type Transfers struct {
	term     *term
	projects *projectTable
	drafts   *drafter
	releases *Releases
	volumes  *Volumes
	nodes    *Nodes
	catalog  *backupCatalog
}

// Move releases what runs with some data, and all that must stay beside it, on another node.
func (t *Transfers) Move(request *tugv1.MoveVolumeRequest, asked release.Request) (*tugv1.DeployResponse, error) {
	return locked(t.term, func() (*tugv1.DeployResponse, error) {
		// The data has left request.From if this call is repeated.
		for _, p := range t.projects.onNode(request.To) {
			if repeated := releaseOf(p, asked.ID); repeated != nil && (request.Project == "" || request.Project == p.State.Name) {
				return repeated, nil
			}
		}
		found, err := t.volumes.find(request.Project, request.Name, request.From, "--from")
		if err != nil {
			return nil, err
		}
		return t.release(t.projects.get(found.Project), asked, request.DryRun, func(p *project, asked *release.Request) (err error) {
			asked.Transfer, err = release.NewPlacer(t.drafts.of(p), t.drafts.cluster, asked.Project).To(found.Pin, request.To)
			return err
		})
	})
}

// MoveOff begins to drain a node, and releases each project on it with its data elsewhere.
func (t *Transfers) MoveOff(node string, asked release.Request) (*tugv1.MoveOffNodeResponse, error) {
	response := &tugv1.MoveOffNodeResponse{}
	return response, t.nodes.onNode(node, func(record *tugv1.NodeRecord) error {
		if err := t.nodes.setDraining(asked.Author, record, true); err != nil {
			return err
		}
		for _, p := range t.projects.onNode(node) {
			deploy, staying, err := t.moveOff(p, node, asked)
			if errors.Is(err, errdefs.Refused) {
				staying = append(staying, "its data: "+err.Error())
			} else if err != nil {
				return err
			}
			if deploy != nil {
				response.Deploys = append(response.Deploys, deploy)
			}
			response.Staying = append(response.Staying, qualified(p, staying)...)
		}
		return nil
	})
}

func (t *Transfers) moveOff(p *project, node string, asked release.Request) (deploy *tugv1.DeployResponse, staying []string, err error) {
	leaves := func(change *tugv1.DataChange) bool { return change.From == node && change.To != node }
	if p.Deploying() && slices.ContainsFunc(p.Newest().Data, leaves) {
		return &tugv1.DeployResponse{Release: p.Newest()}, nil, nil
	}
	hasData := slices.ContainsFunc(p.State.Pins, func(pin *tugv1.Pin) bool { return pin.Node == node })
	if repeated := releaseOf(p, asked.ID); repeated != nil || !hasData || len(p.Placed(node)) == 0 || p.Current() == nil {
		return repeated, nil, nil
	}
	if p.Deploying() {
		return nil, nil, errdefs.Refused.Wrap(errBusy(p))
	}
	if asked.Transfer, staying = release.NewPlacer(t.drafts.of(p), t.drafts.cluster, p.Current()).Off(node); len(asked.Transfer) > 0 {
		deploy, err = t.release(p, asked, false, func(*project, *release.Request) error { return nil })
	}
	return deploy, staying, err
}

// Restore releases what runs with backups, or kept copies, in the place of its data.
func (t *Transfers) Restore(request *tugv1.RestoreDataRequest, asked release.Request) (*tugv1.DeployResponse, error) {
	return locked(t.term, func() (*tugv1.DeployResponse, error) {
		p := t.projects.get(request.Project)
		if p == nil || p.Current() == nil {
			return nil, errdefs.Refused.Errorf("%s is not deployed; deploy it, and then restore its data", request.Project)
		}
		var notices []string
		response, err := t.release(p, asked, request.DryRun, func(p *project, asked *release.Request) error {
			restore, err := transfer.ForRestore(t.drafts.of(p), asked.Project, t.catalog.usable(p.State.Name), request)
			if err != nil {
				return err
			}
			asked.Project, asked.Transfer, notices = restore.Project, restore.Items, restore.Notices
			return checkExpected(request.Expected, transfer.Changes(restore.Items, nil))
		})
		if err == nil {
			response.Notices = slices.Concat(notices, response.Notices)
		}
		return response, err
	})
}

// checkExpected refuses a restore that differs from the one that its user has agreed to.
func checkExpected(expected, changes []*tugv1.DataChange) error {
	same := func(a, b *tugv1.DataChange) bool {
		return a.Name == b.Name && a.From == b.From && a.To == b.To && a.Kept == b.Kept && a.Backup.GetId() == b.Backup.GetId()
	}
	if len(expected) > 0 && !slices.EqualFunc(expected, changes, same) {
		return errdefs.Aborted.Errorf("the data or its backups have changed since the restore was planned; run it again")
	}
	return nil
}

// release makes a release that only transfers data, once choose has filled in what.
func (t *Transfers) release(
	p *project, asked release.Request, dryRun bool, choose func(*project, *release.Request) error,
) (*tugv1.DeployResponse, error) {
	return t.releases.adjustProject(p, &asked, dryRun, func(p *project, current *tugv1.Project) error {
		if p.Deploying() {
			return errBusy(p)
		}
		if draft := t.drafts.of(p); slices.ContainsFunc(draft.WithoutRuns(), draft.JobRuns) {
			return fmt.Errorf("the job %s is running; wait for it to end", release.PendingJob(&p.Project, current))
		}
		asked.Project, asked.DataOnly = current, true
		return choose(p, &asked)
	})
}
