package placement

import (
	"errors"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement/internal/capacity"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/phrase"
	"github.com/tugctl/tug/placement/internal/snapshot"
)

var errNoNodes = errors.New("the cluster has no nodes: get a token with `tugctl node token`, " +
	"then run `tugd agent --join TOKEN` on a server")

// OpenPorts says what a layout does with a port that is open today, and that would
// be bound to loopback because its entry names no IP.
type OpenPorts = hostports.OpenPorts

const (
	// RefuseOpenPorts is for a file, whose author can say which is meant.
	RefuseOpenPorts = hostports.RefuseOpenPorts
	// KeepOpenPorts is for a project that was accepted while such a port was open by default.
	KeepOpenPorts = hostports.KeepOpenPorts
	// CloseOpenPorts is for a return to a release that had such a port on loopback.
	CloseOpenPorts = hostports.CloseOpenPorts
)

// Place lays out a validated project. state is the project's present state, or
// nil at its first deploy, and has no release under way. What the project
// itself holds in c never blocks it, but the reservations in its state do.
//
// The layout's releases, and each replica's image ID, config hash and rerun, are
// left empty. The notices are a sentence each. The error has a line for each
// problem. Services of which the same is to be said share a line.
func Place(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState) (layout *tugv1.Layout, notices []string, err error) {
	return PlaceWith(c, p, state, Options{})
}

// Options vary [Place]. The zero value is for a file that moves no data.
type Options struct {
	// OpenPorts is for a project that comes from an earlier release, and not from a file.
	OpenPorts OpenPorts
	// Leaving has, by node, the services whose data is moving off it.
	Leaving map[string][]string
}

// PlaceWith is [Place] with options.
func PlaceWith(c *Cluster, p *tugv1.Project, record *tugv1.ProjectState, options Options) (*tugv1.Layout, []string, error) {
	if len(c.nodes.All()) == 0 {
		return nil, nil, errNoNodes
	}
	refused := append(c.names.Check(p), checkOwners(c, p)...)
	if unplaceable := slices.Concat(checkNodes(c.nodes, p), hostports.CheckRolling(p)); len(unplaceable) > 0 {
		return nil, nil, phrase.Join(append(refused, unplaceable...))
	}

	state := snapshot.Of(record)
	layout, notices, problems := place(&input{
		cluster:   c,
		project:   p,
		state:     state,
		usage:     capacity.UsageOf(state),
		base:      &state.Before,
		running:   state.Running(),
		openPorts: options.OpenPorts,
		leaving:   options.Leaving,
		others:    c.besides(p.GetName()),
	})
	if err := phrase.Join(append(refused, problems...)); err != nil {
		return nil, nil, err
	}
	return layout, notices, nil
}

// place plans in rounds, until one excludes no further node.
func place(in *input) (layout *tugv1.Layout, notices []string, problems []error) {
	excluded := excludeLeaving(in.leaving)
	for {
		a := newAssignment(in, excluded)
		home, problems := chooseNodes(a, in.base)
		if len(problems) > 0 {
			return nil, nil, problems
		}
		d := completeLayout(in, a, home)
		if d.retry {
			continue
		}
		if len(d.problems) > 0 {
			return nil, nil, d.problems
		}
		v := newReview(in, a.services, d)
		problems = v.checkReach()
		if in.openPorts == RefuseOpenPorts {
			problems = append(problems, v.checkOpenPorts()...)
		}
		return d.Layout, v.notices(), problems
	}
}
