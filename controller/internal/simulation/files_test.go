package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

var (
	// The shop comes before its guest, as it must when they are deployed.
	projectNames = []string{shop, guest, "wiki"}
	// Every file has web, and any of these.
	optionalServices = []string{"cache", "db", "edge", "migrate", "monitor", nightly, "worker"}
	serviceNames     = append([]string{"web"}, optionalServices...)
)

// fileGenerator makes random project files, and random edits to them.
type fileGenerator struct {
	random random
	nodes  []string
	// reservations is as in cluster.
	reservations bool
	// shares means that the guest's web is on the shop's network too.
	shares bool
	// movesData means that every project begins with db, and that operators move, back up and restore data.
	movesData bool
}

func volumeOf(project string) string { return project + "_data" }

func (g fileGenerator) newService(project, name string) *tugv1.Service {
	s := &tugv1.Service{Name: name, Container: &tugv1.ContainerSpec{Image: "app:0", Networks: []*tugv1.Attachment{{Network: "tug_" + project}}}}
	some := func(most int) *uint32 { return new(uint32(1 + g.random.IntN(most))) }
	switch name {
	case "web":
		s.Routes = []*tugv1.Route{{Hosts: []string{project + ".example.com"}, Path: "/", Port: 80, Tls: tugv1.TlsMode_TLS_MODE_OFF}}
		s.Placement, s.Rollout = &tugv1.Placement{Replicas: some(3)}, &tugv1.Rollout{Rolling: !g.random.oneIn(4)}
		if g.shares && project == guest {
			s.Container.Networks = append(s.Container.Networks, &tugv1.Attachment{Network: sharedNetwork})
		}
	case "cache":
		s.Placement = &tugv1.Placement{Labels: []string{"ssd"}, Replicas: some(2)}
		if g.random.oneIn(2) {
			s.Placement = &tugv1.Placement{Nodes: slices.Compact(slices.Sorted(slices.Values([]string{pick(g.random, g.nodes), pick(g.random, g.nodes)})))}
		}
	case "db":
		s.Container.Mounts = []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: volumeOf(project), Target: "/data"}}
		if g.random.oneIn(3) {
			s.Placement = &tugv1.Placement{Nodes: []string{pick(g.random, g.nodes)}}
		}
	case "edge":
		// Every project wants the same port, so they compete for nodes.
		s.Ports, s.Placement = []*tugv1.Port{{Published: 8080, Target: 80, Protocol: "tcp"}}, &tugv1.Placement{Replicas: some(2)}
	case "migrate":
		s.Container.Image = "job:0"
	case nightly:
		g.randomJob(s)
	case "monitor":
		s.Placement = &tugv1.Placement{Global: true}
	}
	return g.withReservation(s)
}

// backupPolicy has backups taken, verified and expired, often.
func backupPolicy() *tugv1.BackupPolicy {
	return &tugv1.BackupPolicy{Schedule: "* * * * *", Verify: "* * * * *", Retention: &tugv1.Retention{Last: 2}}
}

func (g fileGenerator) newFile(project string) *tugv1.Project {
	file := &tugv1.Project{
		Name: project, Services: []*tugv1.Service{g.newService(project, "web")}, Networks: []*tugv1.Network{{Name: "tug_" + project, Key: "default"}},
		NetworkMode: tugv1.NetworkMode_NETWORK_MODE_OVERLAY, AutoRollback: g.random.oneIn(4),
		Backup: backupPolicy(),
	}
	if g.random.oneIn(5) && !g.shares {
		file.NetworkMode = tugv1.NetworkMode_NETWORK_MODE_PUBLISHED
	}
	if g.shares && project == guest {
		file.Networks = append(file.Networks, &tugv1.Network{Name: sharedNetwork, Key: "edge", External: true})
	}
	for _, name := range optionalServices {
		if g.random.oneIn(2) || g.movesData && name == "db" {
			file.Services = append(file.Services, g.newService(project, name))
		}
	}
	return complete(file)
}

// withEdit returns the file with a new image, a service more or less, new rules, or nothing changed.
func (g fileGenerator) withEdit(file *tugv1.Project) *tugv1.Project {
	file = proto.CloneOf(file)
	s := pick(g.random, append(slices.Clone(file.Services), model.Service(file, "web")))
	switch g.random.IntN(8) {
	case 0:
	case 1, 2:
		name := pick(g.random, optionalServices)
		if old := model.Service(file, name); old != nil {
			file.Services = slices.DeleteFunc(file.Services, func(s *tugv1.Service) bool { return s == old })
		} else {
			file.Services = append(file.Services, g.newService(file.Name, name))
		}
	case 3:
		s.Placement = g.newService(file.Name, s.Name).Placement
	default:
		behaviour, _, _ := strings.Cut(s.Container.Image, ":")
		s.Container.Image = fmt.Sprintf("%s:%d", behaviour, g.random.IntN(1000))
	}
	return complete(withGuards(file))
}

// withBadImage returns the file with an image that fails.
func (g fileGenerator) withBadImage(file *tugv1.Project) *tugv1.Project {
	file = proto.CloneOf(file)
	s, behaviours := pick(g.random, file.Services), []string{"crash", "missing", "slow"}
	if s.Name == "migrate" {
		behaviours[0] = "badjob"
	} else if s.Name == nightly {
		behaviours = []string{"missing"} // No deploy finds out how a run would end.
	}
	s.Container.Image = fmt.Sprintf("%s:%d", pick(g.random, behaviours), g.random.IntN(1000))
	return withGuards(file)
}

// needsGuard reports whether an image must never be served to everyone. That is so for a quarter of the random
// ones, and for none with the small numbers that scenarios use.
func needsGuard(image string) bool {
	_, tag, _ := strings.Cut(image, ":")
	number, _ := strconv.Atoi(tag)
	return number >= 100 && number%4 == 0
}

// withGuards guards the routes of just those services whose image needs it.
func withGuards(file *tugv1.Project) *tugv1.Project {
	for _, s := range file.Services {
		for _, route := range s.Routes {
			if route.Allow = nil; needsGuard(s.Container.Image) {
				route.Allow = []string{"10.0.0.0/8"}
			}
		}
	}
	return file
}

// complete adds the order, the dependencies and the volume that follow from a file's services.
func complete(file *tugv1.Project) *tugv1.Project {
	slices.SortFunc(file.Services, func(a, b *tugv1.Service) int { return strings.Compare(a.Name, b.Name) })
	depend := func(name, on string, condition tugv1.Condition) {
		if s := model.Service(file, name); s != nil {
			if s.DependsOn = nil; model.Service(file, on) != nil {
				s.DependsOn = []*tugv1.Dependency{{Service: on, Condition: condition}}
			}
		}
	}
	depend("web", "migrate", tugv1.Condition_CONDITION_COMPLETED)
	depend(nightly, "db", tugv1.Condition_CONDITION_HEALTHY)
	depend("migrate", "db", tugv1.Condition_CONDITION_HEALTHY)
	for _, s := range file.Services {
		if !model.IsTriggered(s) {
			s.Kind = tugv1.ServiceKind_SERVICE_KIND_UNSPECIFIED
		}
	}
	model.SetKinds(file)
	if file.Volumes = nil; model.Service(file, "db") != nil {
		file.Volumes = []*tugv1.Volume{{Name: volumeOf(file.Name), Key: "data"}}
	}
	return file
}

func hasImage(file *tugv1.Project, behaviours ...string) bool {
	return slices.ContainsFunc(file.GetServices(), func(s *tugv1.Service) bool {
		behaviour, _, _ := strings.Cut(s.Container.Image, ":")
		return slices.Contains(behaviours, behaviour)
	})
}

func describeFile(file *tugv1.Project) string {
	var words []string
	for _, s := range file.Services {
		word := s.Name + "=" + s.Container.Image
		if p := s.Placement; p != nil && !p.Global {
			word += fmt.Sprintf("*%d%s", p.GetReplicas(), slices.Concat(p.Nodes, p.Labels))
		}
		if s.Rollout.GetRolling() {
			word += "(rolling)"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (g fileGenerator) withReservation(s *tugv1.Service) *tugv1.Service {
	if g.reservations && (memoryOf[s.Name] > 0 || s.Name == "cache") {
		s.Placement = cmp.Or(s.Placement, &tugv1.Placement{})
		s.Placement.Reservation = &tugv1.Reservation{Memory: memoryOf[s.Name]}
		if s.Name == "cache" {
			s.Placement.Reservation.Gpus = 1
		}
	}
	return s
}
