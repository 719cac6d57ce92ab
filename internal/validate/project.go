// Package validate checks all that can be known of a project without a cluster.
// Loaders and the controller both call it, and the controller trusts no client,
// so it accepts any message without panicking.
//
// Errors name keys as a Compose file spells them, and never quote an environment
// value, a command or a secret.
package validate

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The limits of one project.
const (
	MaxServices = 500
	MaxReplicas = 1000
	MaxPaths    = 1000
	maxNetworks = 100
	// MaxEncodedSize leaves space, within one etcd request, for a sealed release in JSON.
	MaxEncodedSize = 512 << 10
)

// Project returns every problem of p, a line each, or nil.
func Project(p *tugv1.Project) error {
	var problems Problems
	s := scope{problems: &problems}
	if withinLimits(s, p) {
		checkProject(s, p)
	}
	return problems.Err()
}

// withinLimits bounds the work of all the other checks.
func withinLimits(s scope, p *tugv1.Project) bool {
	if n := len(p.GetServices()); n > MaxServices {
		s.at("services").failf("there are %d, and the limit is %d; split the project", n, MaxServices)
		return false
	}
	if n := len(p.GetPaths()); n > MaxPaths {
		s.at("volumes").failf("there are %d relative paths, and the limit is %d; mount their folders instead", n, MaxPaths)
		return false
	}
	if n := len(p.GetNetworks()); n > maxNetworks {
		s.at("networks").failf("there are %d, and the limit is %d; split the project", n, maxNetworks)
		return false
	}
	if size := proto.Size(p); size > MaxEncodedSize {
		s.failf("its definition takes %d KiB, and the limit is %d KiB; move large values into images or volumes",
			(size+1023)>>10, MaxEncodedSize>>10)
		return false
	}
	return true
}

// An index is a project's parts by name. It does not rely on their order, which
// is yet to be checked.
type index struct {
	services map[string]*tugv1.Service
	volumes  map[string]*tugv1.Volume
	networks map[string]*tugv1.Network
	paths    map[string]*tugv1.Path
	secrets  map[string]*tugv1.Secret
}

func newIndex(p *tugv1.Project) index {
	return index{byName(p.GetServices()), byName(p.GetVolumes()), byName(p.GetNetworks()), byName(p.GetPaths()), byName(p.GetSecrets())}
}

func byName[T interface{ GetName() string }](items []T) map[string]T {
	named := make(map[string]T, len(items))
	for _, item := range items {
		named[item.GetName()] = item
	}
	return named
}

func checkProject(s scope, p *tugv1.Project) {
	checkFields(s, p.ProtoReflect())
	s.at("name").check(ProjectName(p.GetName()))
	if p.GetNetworkMode() == tugv1.NetworkMode_NETWORK_MODE_UNSPECIFIED {
		s.at("x-tug.network").failf(`not set; use "overlay" or "published"`)
	}
	if len(p.GetServices()) == 0 {
		s.at("services").failf("there are none; add a service, or enable its profile")
	}
	ordered(s.at("services"), p.GetServices(), (*tugv1.Service).GetName)
	ordered(s.at("volumes"), p.GetVolumes(), (*tugv1.Volume).GetName)
	ordered(s.at("networks"), p.GetNetworks(), (*tugv1.Network).GetName)

	all := newIndex(p)
	var replicas uint64
	folded, mounted, joined := map[string]string{}, map[string]bool{}, map[string]bool{}
	for _, service := range p.GetServices() {
		name := service.GetName()
		s.at("services").check(serviceName.check(name))
		if other, ok := folded[strings.ToLower(name)]; ok && other != name {
			s.at("services").failf("%q and %q are one name to DNS; rename one", other, name)
		}
		folded[strings.ToLower(name)] = name
		checkService(s.of(name), service, all)

		replicas += fewestReplicas(service.GetPlacement())
		for _, m := range service.GetContainer().GetMounts() {
			if m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME {
				mounted[m.GetSource()] = true
			}
		}
		for _, a := range service.GetContainer().GetNetworks() {
			joined[a.GetNetwork()] = true
		}
	}
	if replicas > MaxReplicas {
		s.at("services").failf("there are %d replicas in all, and the limit is %d; run fewer", replicas, MaxReplicas)
	}
	checkCycles(s, p.GetServices(), all)
	checkTriggered(s, p.GetServices(), all)
	checkRouteClashes(s, p.GetServices())
	checkSecrets(s, p)
	checkProjectBackup(s, p.GetBackup())
	for _, v := range p.GetVolumes() {
		checkVolume(s.of(volumeOwner(v)), v, mounted[v.GetName()])
	}
	checkVolumeOwners(s, p)
	checkNetworks(s, p, joined)
	checkUniqueNames(s, p.GetServices())
	checkPaths(s, p)
	checkLogins(s.at("logins"), p.GetLogins())
	checkVariables(s.at("set_variables"), p.GetSetVariables())
	checkVariables(s.at("blank_variables"), p.GetBlankVariables())
}

func volumeOwner(v *tugv1.Volume) string   { return "volume " + cmp.Or(v.GetKey(), v.GetName()) }
func networkOwner(n *tugv1.Network) string { return "network " + cmp.Or(n.GetKey(), n.GetName()) }

func checkVolume(s scope, v *tugv1.Volume, mounted bool) {
	s.at("name").check(volumeName.check(v.GetName()))
	if v.GetKey() != "" {
		s.check(fileKey.check(v.GetKey()))
	}
	if !mounted {
		s.failf("no service mounts it; leave it out")
	}
	if v.GetDriver() != "" {
		s.at("driver").check(driverName.check(v.GetDriver()))
	}
	if v.GetExternal() && (v.GetDriver() != "" || len(v.GetDriverOpts())+len(v.GetLabels()) > 0) {
		s.at("external").failf("Tug does not create an external volume; remove its driver, driver_opts and labels")
	}
	checkLabels(s.at("labels"), v.GetLabels())
	s.at("x-tug.placement.nodes").set(nodeName, v.GetNodes())
	checkVolumeBackup(s, v.GetBackup())
}
