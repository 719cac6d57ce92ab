package release

import (
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/images"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

// DiscardedVolume returns why a deploy fails whose new containers would lose what they write to a VOLUME of their
// image, or nil. Only a node knows an image's volumes, and it tells of them before anything stops.
func DiscardedVolume(d *state.Draft, fetched []images.Fetched) *tugv1.Failure {
	release := d.Newest()
	fromFile := !d.SkipsJobs() && len(release.GetScaled())+len(release.GetRestarted())+len(release.GetNewSecrets()) == 0
	if len(fetched) == 0 || !d.Deploying() || !fromFile {
		return nil
	}
	existing, before := d.InService(), state.BySlot(d.Baseline().Replicas)
	for _, f := range fetched {
		r := f.Replica
		if f.Release != release.Number || existing[state.IDOf(r)] != nil {
			continue
		}
		for _, v := range f.Volumes {
			if v.Service != r.Service || onlyMoves(d, []*tugv1.Replica{r}, before) {
				continue
			}
			if why := volumes.WhyDiscarded(d, v); why != "" {
				return &tugv1.Failure{Service: r.Service, Node: r.Node, Diagnosis: &tugv1.Diagnosis{Message: why}}
			}
		}
	}
	return nil
}

// ForeseeDiscardedVolume is DiscardedVolume for a release that has just begun, given what each node knows of its images.
func ForeseeDiscardedVolume(d *state.Draft, byNode map[string][]*tugv1.ImageVolume) *tugv1.Failure {
	var fetched []images.Fetched
	for _, t := range targets.Next(d.State) {
		r := t.Replica
		// If its image is only looked up again, its container may well stay.
		if state.Prepared(r) || !proto.Equal(d.BaselineService(r.Service).GetContainer(), d.GoalService(r.Service).Container) {
			fetched = append(fetched, images.Fetched{Target: t, Volumes: byNode[r.Node]})
		}
	}
	return DiscardedVolume(d, fetched)
}
