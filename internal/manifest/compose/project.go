package compose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// A converter makes one project from a merged file. What it cannot convert it
// reports and leaves out, so that the rest can still be validated.
type converter struct {
	*merged
	project  *tugv1.Project
	volumes  *volumeSet
	networks *networkSet
	files    *fileSet
	paths    *pathSet
	// disabled are the profiles of each service that none of them enables.
	disabled map[string][]string
	// links are the aliases to give out once every service is known.
	links []link
	// manualRollback is whether x-tug asks for it in so many words.
	manualRollback bool
	// forSwarm is whether some service has keys that are mostly written for Swarm.
	forSwarm bool
	// startFirst are the services that are to roll if they can.
	startFirst []*tugv1.Service
	traefik    traefikLabels

	// stored are the stored secrets in use, by name.
	stored map[string]*tugv1.Secret
	// builds has the services that are built.
	builds *types.Project
}

func convert(ctx context.Context, m *merged, name string) (*Result, error) {
	blobs, disabled := blob.Set{}, map[string][]string{}
	paths := &pathSet{src: m.src, report: m.report, blobs: blobs, disabled: disabled, byName: map[string]*localPath{}}
	c := &converter{
		merged:   m,
		project:  &tugv1.Project{Name: name},
		volumes:  newVolumeSet(name, m.src, paths),
		networks: newNetworkSet(name),
		files:    &fileSet{src: m.src, report: m.report, blobs: blobs, bySource: map[string]*file{}},
		paths:    paths,
		disabled: disabled,
		stored:   map[string]*tugv1.Secret{},
		builds:   newBuilds(m.src, name),
	}
	top := place{report: m.report}
	checkKeys(top, m.top, projectKeys, composeKeys())
	m.src.secrets.removeMisplaced(top, m.top, leaves("x-tug"))
	section := func(key string) value { return value{top.at(key), m.top[key]} }
	declaredKinds := c.projectExtension(section("x-tug"))

	for key, v := range section("volumes").entries("volume ") {
		c.removeMisplaced(v, volumeKeys)
		c.volumes.declared[key] = c.volumes.volume(v, key)
	}
	for key, v := range section("networks").entries("network ") {
		c.removeMisplaced(v, networkKeys)
		c.networks.declared[key] = c.networks.network(v, key)
	}
	c.files.declareFiles(section("configs"), configKind)
	c.files.declareFiles(section("secrets"), secretKind)

	services := section("services").mapping()
	jobs := jobsOf(section("jobs"), services)
	c.readTraefik(services)
	c.removeDisabled(services)
	c.removeDisabled(jobs)
	if count := len(services) + len(jobs); count > validate.MaxServices {
		return nil, fmt.Errorf("services: there are %d, and the limit is %d; split the project", count, validate.MaxServices)
	}
	for name, v := range (value{top, services}).entries("") {
		c.project.Services = append(c.project.Services, c.serviceWithHooks(v, name)...)
	}
	for name, v := range (value{top, jobs}).entries("") {
		c.project.Services = append(c.project.Services, c.job(v, name))
	}
	slices.SortFunc(c.project.Services, func(a, b *tugv1.Service) int { return strings.Compare(a.Name, b.Name) })
	c.project.Volumes, c.project.Networks = model.InKeyOrder(c.volumes.mounted), model.InKeyOrder(c.networks.joined)
	model.SetKinds(c.project)
	c.project.StandaloneJobs = model.HasStandaloneJob(c.project)
	c.noteDefaultRestart()
	c.addLinkAliases()
	c.listSecrets()
	empty := c.listVariables()
	if err := paths.classifyPaths(ctx, top.at("x-tug.paths"), declaredKinds, c.project); err != nil {
		return nil, err
	}
	c.rollWherePossible()
	return &Result{
		Project: c.project, Blobs: blobs, Unsupported: sortedSet(m.report.unsupported), EmptyVariables: empty,
		Source: c.builds, Built: slices.Sorted(maps.Keys(c.builds.Services)),
	}, nil
}

// removeMisplaced takes the stored secrets out of an entry of a section that can have none.
func (c *converter) removeMisplaced(entry value, supported keyTree) {
	m, _ := entry.raw.(mapping)
	c.src.secrets.removeMisplaced(entry.place, m, supported)
}

// removeDisabled runs before any key is checked, so that a service for
// development only can use keys that Tug refuses.
func (c *converter) removeDisabled(services mapping) {
	for name, service := range services {
		m, _ := service.(mapping)
		if profiles, isDisabled := c.profilesOf(name, m); isDisabled {
			c.disabled[name] = profiles
			delete(services, name)
		}
	}
}

// profilesOf returns a service's profiles, and whether none of them is enabled.
func (c *converter) profilesOf(name string, service mapping) (profiles []string, isDisabled bool) {
	list, _ := service["profiles"].([]any)
	for _, profile := range list {
		profiles = append(profiles, fmt.Sprint(profile))
	}
	isEnabled := types.ServiceConfig{Profiles: profiles}.HasProfile(c.src.profiles())
	// A stored secret is no profile, and is reported with the service's other keys.
	return profiles, name != c.src.opts.OneOff && !isEnabled && c.src.secrets.find(profiles...) == ""
}
