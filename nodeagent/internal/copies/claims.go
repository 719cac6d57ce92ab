package copies

import (
	"path"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// claim is a place that a planned container mounts.
type claim struct {
	key key
	// expectsData means that the container must not start with the volume or the directory empty.
	expectsData bool
	// watches is set for a read-only host path, which has no part in the places inside it.
	watches bool
}

func touches(claims []claim, k key) bool {
	return slices.ContainsFunc(claims, func(c claim) bool { return c.key.within(k) || !c.watches && k.within(c.key) })
}

// claimsOf returns the places that a container of a plan mounts. The services in its volumes_from are looked up in the
// project's whole plan, which differs for a one-off container.
func claimsOf(plan *tugv1.NodePlan, c *tugv1.ContainerPlan, whole *tugv1.NodePlan) []claim {
	claims, seen := ownClaims(plan, c), map[string]bool{}
	for refs := slices.Clone(c.GetSpec().GetVolumesFrom()); len(refs) > 0; refs = refs[1:] {
		rest, isService := strings.CutPrefix(refs[0], "service:")
		service, _, _ := strings.Cut(rest, ":")
		if !isService || seen[service] {
			continue
		}
		seen[service] = true
		for _, lender := range whole.GetContainers() {
			if lender.GetKey().GetService() == service {
				claims, refs = append(claims, ownClaims(whole, lender)...), append(refs, lender.GetSpec().GetVolumesFrom()...)
			}
		}
	}
	return claims
}

func ownClaims(plan *tugv1.NodePlan, c *tugv1.ContainerPlan) (claims []claim) {
	volume := func(name string) {
		claims = append(claims, volumeClaim(name, plannedVolume(plan, name)))
	}
	for _, m := range c.GetAnonymous() {
		volume(m.GetSource())
	}
	for _, m := range c.GetSpec().GetMounts() {
		switch source := m.GetSource(); {
		case m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME:
			volume(source)
		case model.InPersistentDir(m):
			claims = append(claims, claim{
				key: key{Kind: directoryKind, Project: plan.GetProject(), Name: source},
				expectsData: slices.ContainsFunc(plan.GetPaths(), func(p *tugv1.PathPlan) bool {
					return p.GetMustExist() && files.Holds(p.GetName(), source)
				}),
			})
		case m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND:
			claims = append(claims, claim{key: key{Kind: hostPathKind, Name: path.Clean(source)}, watches: m.GetReadOnly()})
		}
	}
	return claims
}

func volumeClaim(name string, v *tugv1.VolumePlan) claim {
	return claim{key: key{Kind: volumeKind, Name: name}, expectsData: v.GetMustExist() || v.GetVolume().GetExternal()}
}
