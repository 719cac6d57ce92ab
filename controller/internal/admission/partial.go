package admission

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/adopt"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/partial"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// mostLeftOut is how many differences a notice lists.
const mostLeftOut = 20

// mergeSelected replaces the file of a deploy that names services with the running project and those services.
func mergeSelected(p *state.Project, d *Deploy) (err error) {
	if len(d.Services) == 0 {
		return nil
	}
	file, running := adopt.Apply(d.Project, begunAdoption(p)), p.Current()
	if d.Selected, err = partial.Select(file, running, d.Services); err != nil {
		return errdefs.Refused.Wrap(err)
	}
	if p.Deploying() {
		// It would otherwise cut short what another release does to the other services, or finish that under its own name.
		theirs := p.Newest().Selected
		if len(theirs) == 0 || slices.ContainsFunc(theirs, func(name string) bool { return !slices.Contains(d.Selected, name) }) {
			return errdefs.Refused.Errorf("release %d of %s is under way, and is for other services too; "+
				"wait for it with `tugctl status --watch`, or deploy the whole file", p.State.Release, p.State.Name)
		}
	}
	if d.Project, err = partial.Merge(file, running, d.Selected); err != nil {
		return errdefs.Refused.Wrap(err)
	}
	if err := validate.Project(d.Project); err != nil {
		return errdefs.Refused.Wrap(fmt.Errorf("these services do not fit the others as they run; name those too:\n%w", err))
	}
	if names := partial.LeftOut(file, d.Project); len(names) > 0 {
		d.Notices = append(d.Notices, "left out, though the file differs: "+english.List(names, mostLeftOut))
	}
	return nil
}

// checkOthersKeepSecrets refuses a deploy of some services that, now that its secrets are bound, changes another.
func checkOthersKeepSecrets(p *state.Project, d *Deploy) error {
	if len(d.Selected) == 0 {
		return nil
	}
	running := p.Current()
	for _, was := range running.GetServices() {
		if slices.Contains(d.Selected, was.Name) {
			continue
		}
		sameVersions := maps.Equal(was.Container.Secrets, model.Service(d.Project, was.Name).Container.Secrets)
		differs := func(name string) bool { return versionOf(running, name) != versionOf(d.Project, name) }
		if !sameVersions || slices.ContainsFunc(model.SecretsOf(was), differs) {
			return errdefs.Refused.Errorf("%s runs with an earlier version of a stored secret, and any release gives it today's; "+
				"name %[1]s too, or go back with `tugctl secret rollback`; `tugctl secret ls` shows which", was.Name)
		}
	}
	return nil
}

func versionOf(project *tugv1.Project, secret string) uint64 {
	return model.Secret(project, secret).GetVersion()
}
