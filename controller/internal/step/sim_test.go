package step

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/dataplan"
	"github.com/tugctl/tug/controller/internal/reach"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// sim runs one project on simulated nodes, with the real placement. A
// container behaves as its image's name begins: "missing" cannot be fetched,
// "crash" loops, "slow" never gets ready, "job" exits with 0, "badjob" with 1,
// "refused" cannot be started, and "volume" declares one.
type sim struct {
	t       tester
	project *state.Project
	cluster *placement.Cluster
	now     time.Time
	// offline, lost, draining and removed are the states of nodes.
	offline, lost, draining, removed map[string]bool
	// running is each node's containers, and their names in the transcript.
	running    map[string]map[model.Key]string
	states     map[state.ContainerID]tugv1.ContainerState
	transcript []string
	// applied is the plan that each node last obeyed. A frozen node is online, but obeys nothing.
	applied map[string]*tugv1.NodePlan
	frozen  map[string]bool
	// busy is the upstreams with open requests, and moved the tags that now point elsewhere: on all nodes, or as "TAG@NODE" on one.
	busy  []string
	moved map[string]string
	// failing makes every job fail, as a wrong password would.
	failing bool
	// crashing is a service that crashes whatever its image, as on bad data.
	crashing string
	// intruder is a container that mounts some data once its seal is closed.
	intruder string
	// changes is what the last release announced.
	changes []*tugv1.Change
	// level is that of the nodes and of etcd's schema.
	level uint32
	// dataDone is what each node has done for its present data plan.
	dataDone   map[string][]string
	slowToCopy bool
	// afterRound checks invariants.
	afterRound func()
}

var simNodes = []string{"a", "b", "c"}

func newSim(t tester) *sim {
	s := &sim{
		t: t, project: state.New("p"), now: time.Unix(1e9, 0), offline: map[string]bool{},
		cluster: placement.NewCluster([]netip.Prefix{netip.MustParsePrefix("10.208.0.0/12")}),
		running: map[string]map[model.Key]string{}, states: map[state.ContainerID]tugv1.ContainerState{},
		applied: map[string]*tugv1.NodePlan{}, frozen: map[string]bool{}, moved: map[string]string{},
		lost: map[string]bool{}, draining: map[string]bool{}, removed: map[string]bool{},
		afterRound: func() {}, dataDone: map[string][]string{},
	}
	for _, name := range simNodes {
		s.cluster.SetNode(s.node(name))
		s.running[name] = map[model.Key]string{}
	}
	return s
}

func (s *sim) draft() *state.Draft {
	online := func(node string) bool { return !s.offline[node] }
	// No node probes, so each is taken to reach the peers of the plan that it follows.
	findings := reach.NewTable()
	for node, plan := range s.applied {
		findings.Note(node, &tugv1.Report{}, plan)
	}
	return state.NewDraft(s.project, state.World{
		Reach: findings, Now: s.now, Node: s.node, Heard: online, Plans: s.plans, StoresAddresses: s.level > 1,
		InForce: func(node string, plan *tugv1.NodePlan) bool { return proto.Equal(plan, s.applied[node]) },
		Hash: func(spec *tugv1.ContainerSpec, r *tugv1.Replica) string {
			return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, spec, r.Bindings, r.ImageId, r.Rerun)))
		},
	})
}

func (s *sim) node(name string) *tugv1.Node {
	i := slices.Index(simNodes, name)
	if s.removed[name] || i < 0 {
		return nil
	}
	return &tugv1.Node{
		Name: name, Address: fmt.Sprintf("10.0.0.%d", i+1), Ingress: i == 0, Level: s.level,
		Online: !s.offline[name], Lost: s.lost[name], Draining: s.draining[name],
	}
}

func (s *sim) plans(p *state.Project) map[string]*tugv1.NodePlan {
	plans := placement.Plans(s.cluster, p.State, p.Definitions, p.Reports)
	record := func(node string) *tugv1.NodeRecord { return &tugv1.NodeRecord{Node: s.node(node)} }
	dataplan.Transfers{Project: p, Cluster: s.cluster, Record: record, Plans: plans}.Add()
	return plans
}

func (s *sim) keep(d *state.Draft) {
	before := s.project
	s.project = &d.Project
	for _, number := range slices.Sorted(maps.Keys(d.Releases)) {
		if r := d.Releases[number]; r != before.Releases[number] && r.FinishedAt != nil {
			s.log("release %d %s", number, strings.ToLower(strings.TrimPrefix(r.State.String(), "RELEASE_STATE_")))
		}
	}
}

func (s *sim) log(format string, args ...any) {
	s.transcript = append(s.transcript, fmt.Sprintf(format, args...))
}

func (s *sim) begin(request release.Request) error {
	d := s.draft()
	request.Timeout = 5 * time.Minute
	plan, err := Begin(d, s.cluster, request)
	if s.changes = plan.Changes; err == nil {
		s.keep(d)
	}
	return err
}

func (s *sim) release(request release.Request) {
	s.t.Helper()
	s.transcript = nil
	if err := s.begin(request); err != nil {
		s.t.Fatalf("%v", err)
	}
	s.settle()
}

func (s *sim) deploy(services ...*tugv1.Service) {
	s.t.Helper()
	s.release(release.Request{Project: projectOf(services...)})
}

// round steps the controller, and then lets every node act and report. It returns whether anything changed.
func (s *sim) round() bool {
	before, reports, applied := s.project.State, s.project.Reports, maps.Clone(s.applied)
	s.now = s.now.Add(time.Microsecond)
	d := s.draft()
	Run(d, s.cluster, false)
	s.keep(d)
	plans := s.plans(s.project)
	s.project.Reports = maps.Clone(reports)
	for _, node := range simNodes {
		if s.offline[node] || s.frozen[node] {
			continue
		}
		s.applied[node] = plans[node]
		if s.project.Reports[node] = s.obey(node, plans[node]); plans[node] == nil {
			delete(s.project.Reports, node)
		}
	}
	s.afterRound()
	return !proto.Equal(before, d.State) || !equalMaps(reports, s.project.Reports) || !equalMaps(applied, s.applied)
}

func equalMaps[M proto.Message](a, b map[string]M) bool {
	return maps.EqualFunc(a, b, func(x, y M) bool { return proto.Equal(x, y) })
}

func (s *sim) settle() {
	s.t.Helper()
	for range 500 {
		if !s.round() {
			return
		}
	}
	s.t.Fatalf("it never comes to rest:\n%s", strings.Join(s.transcript, "\n"))
}

func (s *sim) wait(d time.Duration) {
	s.t.Helper()
	s.transcript = nil
	s.now = s.now.Add(d)
	s.settle()
}

func (s *sim) obey(node string, plan *tugv1.NodePlan) *tugv1.Report {
	report := &tugv1.Report{DeletedVolumes: plan.GetDeleteVolumes(), Busy: s.busy, Data: s.obeyData(node, plan)}
	if preparation := plan.GetPreparation(); preparation != nil {
		report.Prepared = &tugv1.Prepared{Attempt: preparation.Attempt, ImageIds: map[string]string{}, ImageDigests: map[string]string{}}
		for _, fetch := range preparation.Fetches {
			// An image's ID is also its digest.
			id := cmp.Or(fetch.PreferId, fetch.Digest, fetch.Image+s.moved[fetch.Image]+s.moved[fetch.Image+"@"+node])
			report.Prepared.ImageIds[fetch.Service], report.Prepared.ImageDigests[fetch.Service] = id, id
			if strings.HasPrefix(fetch.Image, "volume") {
				report.Prepared.ImageVolumes = append(report.Prepared.ImageVolumes, &tugv1.ImageVolume{Service: fetch.Service, Target: "/var/lib/db"})
			}
			if strings.HasPrefix(fetch.Image, "missing") {
				report.Prepared.Service, report.Prepared.Problem = fetch.Service, "no such image"
			}
		}
	}
	old := s.running[node]
	s.running[node] = map[model.Key]string{}
	for _, c := range plan.GetContainers() {
		s.running[node][model.KeyOf(c.Key)] = fmt.Sprintf("%s.%d %s on %s", c.Key.Service, c.Key.Slot, c.ImageId, node)
	}
	var stopped []string
	for key, name := range old {
		if s.running[node][key] == "" {
			stopped = append(stopped, "stop "+name)
			delete(s.states, state.ContainerID{Node: node, Key: key})
		}
	}
	s.transcript = append(s.transcript, slices.Sorted(slices.Values(stopped))...)
	for _, c := range plan.GetContainers() {
		report.Containers = append(report.Containers, s.run(node, c))
	}
	return report
}

// run starts a container in one round, and lets it show its nature in the next.
func (s *sim) run(node string, c *tugv1.ContainerPlan) *tugv1.ContainerStatus {
	at := state.ContainerID{Node: node, Key: model.KeyOf(c.Key)}
	status := &tugv1.ContainerStatus{Key: c.Key, Attempt: c.Attempt, StartedAt: &timestamppb.Timestamp{}}
	switch image := c.Spec.Image; {
	case c.Done:
		status.State = tugv1.ContainerState_CONTAINER_STATE_DONE
	case image == "refused":
		status.State, status.StartedAt = tugv1.ContainerState_CONTAINER_STATE_FAILED, nil
	case s.states[at] == 0:
		s.log("start %s", s.running[node][at.Key])
		status.State = tugv1.ContainerState_CONTAINER_STATE_STARTING
	case s.failing && c.RunOnce:
		status.State = tugv1.ContainerState_CONTAINER_STATE_FAILED
	case strings.HasPrefix(image, "slow"):
		status.State = tugv1.ContainerState_CONTAINER_STATE_STARTING
	case strings.HasPrefix(image, "crash"), c.Spec.User == "crash", c.Key.Service == s.crashing:
		status.State, status.Crashes = tugv1.ContainerState_CONTAINER_STATE_RESTARTING, release.CrashLimit
	case strings.HasPrefix(image, "badjob"):
		status.State = tugv1.ContainerState_CONTAINER_STATE_FAILED
	case strings.HasPrefix(image, "job"):
		status.State = tugv1.ContainerState_CONTAINER_STATE_DONE
	default:
		status.State = tugv1.ContainerState_CONTAINER_STATE_READY
	}
	s.states[at] = status.State
	return status
}

// saw checks the transcript since the last deploy or wait.
func (s *sim) saw(lines ...string) {
	s.t.Helper()
	if diff := gocmp.Diff(lines, s.transcript); diff != "" {
		s.t.Fatalf("transcript (-want +got):\n%s", diff)
	}
}

type option func(*tugv1.Service)

func svc(name, image string, options ...option) *tugv1.Service {
	service := &tugv1.Service{Name: name, Container: &tugv1.ContainerSpec{Image: image, Networks: []*tugv1.Attachment{{Network: "tug_p"}}}}
	for _, apply := range options {
		apply(service)
	}
	return service
}

func on(nodes ...string) option {
	return func(s *tugv1.Service) { s.Placement = &tugv1.Placement{Nodes: nodes} }
}

func after(service string, condition tugv1.Condition) option {
	return func(s *tugv1.Service) {
		s.DependsOn = append(s.DependsOn, &tugv1.Dependency{Service: service, Condition: condition})
	}
}

func withData(s *tugv1.Service) {
	s.Container.Mounts = []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "data", Target: "/data"}}
}

func port(published uint32) option {
	return func(s *tugv1.Service) { s.Ports = []*tugv1.Port{{Published: published, Target: 80, Protocol: "tcp"}} }
}

func routed(s *tugv1.Service) {
	s.Routes = []*tugv1.Route{{Hosts: []string{s.Name + ".example.com"}, Path: "/", Port: 80, Tls: tugv1.TlsMode_TLS_MODE_OFF}}
}

func rolling(s *tugv1.Service) {
	routed(s)
	s.Rollout = &tugv1.Rollout{Rolling: true}
}

func projectOf(services ...*tugv1.Service) *tugv1.Project {
	p := &tugv1.Project{Name: "p", Services: services, Networks: []*tugv1.Network{{Name: "tug_p"}}, NetworkMode: tugv1.NetworkMode_NETWORK_MODE_PUBLISHED}
	slices.SortFunc(services, func(a, b *tugv1.Service) int { return strings.Compare(a.Name, b.Name) })
	if slices.ContainsFunc(services, model.HasData) {
		p.Volumes = []*tugv1.Volume{{Name: "data", Key: "data"}}
	}
	model.SetKinds(p)
	return p
}

const (
	started   = tugv1.Condition_CONDITION_UNSPECIFIED
	healthy   = tugv1.Condition_CONDITION_HEALTHY
	completed = tugv1.Condition_CONDITION_COMPLETED
)
