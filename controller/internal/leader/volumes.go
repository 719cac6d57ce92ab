package leader

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/step"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Volumes describes and removes the projects' data.
type Volumes struct {
	term     *term
	projects *projectTable
	holds    *restore.Holds
	drafts   *drafter
	status   *statusReader
	stepper  *stepper
	catalog  *backupCatalog
}

// List describes a project's data, or with "" every project's.
func (vs *Volumes) List(project string) ([]*tugv1.VolumeStatus, error) {
	return locked(vs.term, func() ([]*tugv1.VolumeStatus, error) { return vs.list(project), nil })
}

func (vs *Volumes) list(name string) []*tugv1.VolumeStatus {
	others := func(p *project) bool { return name != "" && p.State.Name != name }
	return vs.status.volumes(slices.DeleteFunc(vs.projects.all(), others))
}

// Remove forgets some data, or starts its deletion. When it returns, that is in etcd.
func (vs *Volumes) Remove(author string, request *tugv1.RemoveVolumeRequest) (*tugv1.VolumeStatus, error) {
	return locked(vs.term, func() (*tugv1.VolumeStatus, error) {
		if found, kept := vs.findKept(request); kept != nil {
			return found, vs.removeKept(author, found, kept, request.Forget)
		}
		found, err := vs.find(request.Project, request.Name, request.Node, "--node")
		if err != nil {
			return nil, err
		}
		p := vs.projects.get(found.Project)
		if err := vs.holds.CheckNotPaused(&p.Project); err != nil {
			return nil, err
		}
		draft := vs.drafts.of(p)
		did := "deleted"
		if request.Forget {
			did, err = "gave up", step.ForgetData(draft, vs.drafts.cluster, found.Pin)
		} else {
			err = volumes.Delete(draft, found.Pin)
		}
		if err != nil {
			return nil, errdefs.Refused.Errorf("%s on %s: %v", found.Name, found.Pin.Node, err)
		}
		batch, name := vs.term.newBatch(), found.Project
		vs.catalog.replace(batch, name, backups.OrphanData(&p.Project, vs.catalog.records[name], found.Pin))
		if err := vs.term.commit(batch); err != nil {
			return nil, err
		}
		return found, vs.stepper.apply(p, draft, events.OfVolume(author, did, found))
	})
}

// find returns the data of a name, which may be a volume's key in the file. project and node may be empty.
func (vs *Volumes) find(project, name, node, nodeFlag string) (*tugv1.VolumeStatus, error) {
	found := slices.DeleteFunc(vs.list(project), func(v *tugv1.VolumeStatus) bool {
		key := model.Volume(vs.projects.get(v.Project).Current(), v.Pin.Volume).GetKey()
		return path.Clean(v.Name) != path.Clean(name) && (key == "" || key != name) || (node != "" && v.Pin.Node != node)
	})
	switch len(found) {
	case 0:
		return nil, errdefs.NotFound.Errorf("there is no such volume %q; `tugctl volume ls` lists them", name)
	case 1:
		return found[0], nil
	}
	var choices []string
	for _, v := range found {
		choices = append(choices, fmt.Sprintf("-p %s %s %s", v.Project, nodeFlag, v.Pin.Node))
	}
	return nil, errdefs.Refused.Errorf("there are several of the name %q; choose one with %s",
		name, strings.Join(choices, ", or "))
}

// Kept describes the kept copies of a project, or with "" of every project.
func (vs *Volumes) Kept(project string) ([]*tugv1.KeptStatus, error) {
	return locked(vs.term, func() ([]*tugv1.KeptStatus, error) { return vs.kept(project), nil })
}

func (vs *Volumes) kept(project string) (all []*tugv1.KeptStatus) {
	for _, p := range slices.SortedFunc(maps.Values(vs.projects.byName), byName) {
		for _, kept := range p.State.Kept {
			if project == "" || project == p.State.Name {
				all = append(all, &tugv1.KeptStatus{Project: p.State.Name, Copy: kept})
			}
		}
	}
	return all
}

// findKept returns the first kept copy that a request names, or nil.
func (vs *Volumes) findKept(request *tugv1.RemoveVolumeRequest) (*tugv1.VolumeStatus, *tugv1.KeptCopy) {
	for _, kept := range vs.kept(request.Project) {
		name, node := transfer.KeptName(kept.Copy), kept.Copy.Node
		if path.Clean(name) == path.Clean(request.Name) && (request.Node == "" || request.Node == node) {
			return &tugv1.VolumeStatus{Project: kept.Project, Name: name, Pin: &tugv1.Pin{Node: node}}, kept.Copy
		}
	}
	return nil, nil
}

func (vs *Volumes) removeKept(author string, found *tugv1.VolumeStatus, kept *tugv1.KeptCopy, forget bool) error {
	p := vs.projects.get(found.Project)
	if err := vs.holds.CheckNotPaused(&p.Project); err != nil {
		return err
	}
	draft, did := vs.drafts.of(p), "deleted"
	if forget {
		did = "gave up"
	}
	if err := transfer.DeleteKept(draft, kept, forget); err != nil {
		return errdefs.Refused.Errorf("%s on %s: %v", found.Name, kept.Node, err)
	}
	return vs.stepper.apply(p, draft, events.OfVolume(author, did, found))
}
