package release

import (
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/preview"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Request asks for a release.
type Request struct {
	Project *tugv1.Project
	Author  string
	Timeout time.Duration
	// Source is as in tugv1.DeployRequest.
	Source string
	// Revision is set only in a deploy, and may be nil there too.
	Revision *tugv1.Revision
	// RollbackTo is the release whose project this is, in a rollback.
	RollbackTo uint64
	// OldValues is as in tugv1.RollbackRequest.
	OldValues bool
	// Pull looks every image up again, and KeepImages none, whatever their pull policies.
	Pull, KeepImages bool
	// Overwrite is as in tugv1.ActiveRelease.
	Overwrite bool
	// LeaveData and MoveData are as in tugv1.DeployRequest.
	LeaveData []string
	MoveData  bool
	// DataOnly is as in tugv1.Release, and Transfer is what such a release moves and restores.
	DataOnly bool
	Transfer []*tugv1.TransferItem
	// Planned, if set, is given the release's project, and the plans with which it would begin, by node.
	Planned func(*tugv1.Project, map[string]*tugv1.NodePlan)
	// ImageVolumes are those that nodes have told a dry run of, by node.
	ImageVolumes map[string][]*tugv1.ImageVolume
	// Adoption is what a project that runs nothing takes over, and AdoptedPins is where that data is.
	Adoption    *tugv1.Adoption
	AdoptedPins []*tugv1.Pin
	// Scaled, Restarted, ID and NewSecrets are as in tugv1.Release.
	Scaled                map[string]uint32
	Restarted, NewSecrets []string
	ID                    string
	// Selected is as in tugv1.Release.
	Selected []string
	// Life is set for a deploy, which alone decides whether the project is a preview.
	Life *preview.Terms
	// Limited is the author's credential, if that is limited to projects. The leader then holds
	// the project to the allow-list, and keeps it off the ControllerPorts.
	Limited         *tugv1.Credential
	ControllerPorts []uint32
}

func (r Request) covers(service string) bool { return covers(r.Selected, service) }

// covers reports whether a release with these selected services is for a service.
func covers(selected []string, service string) bool {
	return len(selected) == 0 || slices.Contains(selected, service)
}
