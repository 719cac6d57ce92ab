package backups_test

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
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/dataplan"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/reach"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/step"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

const (
	instant = tugv1.BackupMethod_BACKUP_METHOD_INSTANT
	live    = tugv1.BackupMethod_BACKUP_METHOD_LIVE
	dumped  = tugv1.BackupMethod_BACKUP_METHOD_DUMP
	day     = 24 * time.Hour
)

var epoch = time.Date(2027, time.January, 4, 12, 0, 0, 0, time.UTC)

// world runs one project with the real releases and placement, on nodes that obey at once.
// A container of the image "slow" never gets ready, and the image "volumes" declares two.
type world struct {
	t       tester
	project *state.Project
	in      backups.Input
	cluster *placement.Cluster
	nodes   map[string]*tugv1.Node
	now     time.Time
	// next is when the decisions last asked to be woken.
	next  time.Time
	plans map[string]*tugv1.NodePlan
	// answer is a node's progress on an order.
	answer func(*tugv1.BackupOrder) *tugv1.BackupProgress
	// orders has each order that a node has been given.
	orders     []*tugv1.BackupOrder
	transcript []string
}

func newWorld(t tester) *world {
	w := &world{
		t: t, project: state.New("p"), now: epoch, nodes: map[string]*tugv1.Node{}, plans: map[string]*tugv1.NodePlan{},
		cluster: placement.NewCluster([]netip.Prefix{netip.MustParsePrefix("10.208.0.0/12")}),
		in:      backups.Input{Destination: &tugv1.Destination{Url: "s3:example"}, Generation: 1},
	}
	for i, name := range []string{"a", "b"} {
		w.nodes[name] = &tugv1.Node{Name: name, Address: fmt.Sprintf("10.0.0.%d", i+1), Online: true, Level: 2}
		w.cluster.SetNode(w.nodes[name])
	}
	w.answer = w.succeed
	return w
}

// succeed answers as a node does when all goes well.
func (w *world) succeed(order *tugv1.BackupOrder) *tugv1.BackupProgress {
	progress := &tugv1.BackupProgress{Ended: true}
	add := func(name string, place *tugv1.DataPlace, method tugv1.BackupMethod) {
		progress.Backups = append(progress.Backups, &tugv1.Backup{
			Name: name, Place: place, Method: method, TakenAt: timestamppb.New(w.now),
			Snapshot: fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, order.Key, method))),
		})
	}
	for _, item := range order.Items {
		switch {
		case slices.ContainsFunc(order.Dumps, func(d *tugv1.Dump) bool { return slices.Contains(d.Covers, item.Name) }):
			add(item.Name, item.Place, dumped)
		case order.MaxPause.AsDuration() == 0:
			add(item.Name, item.Place, live)
		default:
			add(item.Name, item.Place, instant)
		}
	}
	for _, dump := range order.Dumps {
		if len(dump.Covers) == 0 {
			add(dump.Service, nil, dumped)
		}
	}
	return progress
}

func works(*tugv1.BackupOrder) *tugv1.BackupProgress { return &tugv1.BackupProgress{Doing: "copies"} }

func (w *world) node(name string) *tugv1.Node { return w.nodes[name] }

func (w *world) plansOf(p *state.Project) map[string]*tugv1.NodePlan {
	plans := placement.Plans(w.cluster, p.State, p.Definitions, p.Reports)
	dataplan.AddBackups(plans, w.cluster, p, w.node)
	return plans
}

func (w *world) draft() *state.Draft {
	findings := reach.NewTable()
	for node, plan := range w.plans {
		findings.Note(node, &tugv1.Report{}, plan)
	}
	return state.NewDraft(w.project, state.World{
		Now: w.now, Node: w.node, Reach: findings, Plans: w.plansOf, StoresAddresses: true,
		Heard:   func(node string) bool { return w.nodes[node].GetOnline() },
		InForce: func(node string, plan *tugv1.NodePlan) bool { return proto.Equal(plan, w.plans[node]) },
		Hash: func(spec *tugv1.ContainerSpec, _ *tugv1.Replica) string {
			return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, spec)))
		},
	})
}

// file reads a project from protobuf text. Its services run on the node a unless they say otherwise,
// and it has every volume and path that they mount.
func file(t tester, text string) *tugv1.Project {
	t.Helper()
	p := &tugv1.Project{}
	if err := prototext.Unmarshal([]byte(text), p); err != nil {
		t.Fatalf("%v", err)
	}
	p.Name, p.Networks, p.NetworkMode = "p", []*tugv1.Network{{Name: "tug_p"}}, tugv1.NetworkMode_NETWORK_MODE_PUBLISHED
	volumes, paths := map[string]*tugv1.Volume{}, map[string]*tugv1.Path{}
	for _, v := range p.Volumes {
		volumes[v.Name] = v
	}
	for _, s := range p.Services {
		s.Placement = cmp.Or(s.Placement, &tugv1.Placement{Nodes: []string{"a"}})
		s.Container.Networks = []*tugv1.Attachment{{Network: "tug_p"}}
		for _, m := range s.Container.Mounts {
			if m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME {
				volumes[m.Source] = cmp.Or(volumes[m.Source], &tugv1.Volume{Name: m.Source})
			} else if m.Type == tugv1.MountType_MOUNT_TYPE_DATA {
				paths[m.Source] = &tugv1.Path{Name: m.Source, Kind: tugv1.PathKind_PATH_KIND_DATA}
			}
		}
	}
	p.Volumes, p.Paths = model.InKeyOrder(volumes), model.InKeyOrder(paths)
	slices.SortFunc(p.Services, func(a, b *tugv1.Service) int { return cmp.Compare(a.Name, b.Name) })
	model.SetKinds(p)
	return p
}

// service writes a service for file. Mounts are as in Compose, apart by spaces.
func service(name, image, mounts string, more ...string) string {
	var written []string
	for mount := range strings.FieldsSeq(mounts) {
		parts, kind := strings.Split(mount, ":"), "VOLUME"
		source, isRelative := strings.CutPrefix(parts[0], "./")
		if isRelative {
			kind = "DATA"
		} else if strings.HasPrefix(source, "/") {
			kind = "BIND"
		}
		written = append(written, fmt.Sprintf("mounts {type: MOUNT_TYPE_%s source: %q target: %q read_only: %v}", kind, source, parts[1], len(parts) > 2))
	}
	return fmt.Sprintf("services {name: %q container {image: %q %s} %s}\n", name, image, strings.Join(written, " "), strings.Join(more, " "))
}

// deploy returns the release's notices about backups.
func (w *world) deploy(parts ...string) []string {
	w.t.Helper()
	return w.release(release.Request{Project: file(w.t, strings.Join(parts, "")), Timeout: time.Hour})
}

func (w *world) release(request release.Request) []string {
	w.t.Helper()
	d := w.draft()
	if _, err := step.Begin(d, w.cluster, request); err != nil {
		w.t.Fatalf("%v", err)
	}
	notices := backups.Notices(d, w.in)
	w.project = &d.Project
	w.settle()
	return notices
}

func (w *world) settle() {
	w.t.Helper()
	for range 100 {
		if !w.round() {
			return
		}
	}
	w.t.Fatalf("it never comes to rest:\n%s", strings.Join(w.transcript, "\n"))
}

// round decides, and then lets every node act and report. It returns whether anything changed.
func (w *world) round() bool {
	before, d := w.project, w.draft()
	step.Run(d, w.cluster, false)
	result := backups.Advance(d, w.in)
	w.project, w.in.Catalog, w.next = &d.Project, result.Catalog, result.Next
	for _, outcome := range result.Ended {
		for _, event := range events.OfBackupRun("p", outcome) {
			message, _, _ := strings.Cut(event.Message, ";")
			w.log("%s", strings.TrimPrefix(message, "the backup "+outcome.Records[0].Id+" of "))
		}
	}
	plans, changed := w.plansOf(w.project), !proto.Equal(before.State, d.State)
	w.project.Reports = maps.Clone(before.Reports)
	for _, node := range slices.Sorted(maps.Keys(w.nodes)) {
		if w.nodes[node].Online {
			w.project.Reports[node] = w.obey(node, plans[node])
			changed = changed || !proto.Equal(plans[node], w.plans[node]) || !proto.Equal(w.project.Reports[node], before.Reports[node])
			w.plans[node] = plans[node]
		}
	}
	return changed
}

func (w *world) obey(node string, plan *tugv1.NodePlan) *tugv1.Report {
	report := &tugv1.Report{Data: &tugv1.DataReport{}}
	if preparation := plan.GetPreparation(); preparation != nil {
		report.Prepared = &tugv1.Prepared{Attempt: preparation.Attempt, ImageIds: map[string]string{}}
		for _, fetch := range preparation.Fetches {
			report.Prepared.ImageIds[fetch.Service] = fetch.Image
			if fetch.Image == "volumes" {
				report.Prepared.ImageVolumes = []*tugv1.ImageVolume{{Service: fetch.Service, Target: "/state"}, {Service: fetch.Service, Target: "/var/log"}}
			}
		}
	}
	for _, c := range plan.GetContainers() {
		status := &tugv1.ContainerStatus{Key: c.Key, Attempt: c.Attempt, StartedAt: timestamppb.New(epoch), State: tugv1.ContainerState_CONTAINER_STATE_READY}
		if c.Spec.Image == "slow" {
			status.State = tugv1.ContainerState_CONTAINER_STATE_STARTING
		}
		report.Containers = append(report.Containers, status)
	}
	for _, order := range plan.GetData().GetBackups() {
		if !slices.ContainsFunc(w.orders, func(seen *tugv1.BackupOrder) bool { return seen.Key == order.Key }) {
			w.orders = append(w.orders, order)
			w.log("%s: %s", node, describe(order))
		}
		progress := w.answer(order)
		progress.Key = order.Key
		report.Data.Backups = append(report.Data.Backups, progress)
	}
	return report
}

func describe(order *tugv1.BackupOrder) string {
	var words []string
	for _, b := range order.Verify {
		words = append(words, "verify "+b.Name)
	}
	for _, item := range order.Items {
		words = append(words, item.Name)
	}
	for _, dump := range order.Dumps {
		words = append(words, fmt.Sprintf("%s of %s for %v", cmp.Or(dump.Preset, strings.Join(dump.Command, " ")), dump.Service, dump.Covers))
	}
	if order.Start != "" {
		words = append(words, "start "+order.Start)
	}
	if pause := order.MaxPause; pause != nil && pause.AsDuration() != 5*time.Second {
		words = append(words, "pause "+pause.AsDuration().String())
	}
	return strings.Join(words, ", ")
}

func (w *world) log(format string, args ...any) {
	w.transcript = append(w.transcript, fmt.Sprintf(format, args...))
}

// wait lets time pass, and decides only when the decisions have asked for it.
func (w *world) wait(d time.Duration) {
	w.t.Helper()
	end := w.now.Add(d)
	for !w.next.IsZero() && !w.next.After(end) {
		if !w.next.After(w.now) {
			w.t.Fatalf("at %v it asks to be woken at %v", w.now, w.next)
		}
		w.now = w.next
		w.settle()
	}
	w.now = end
}

// ask lets a moment pass, and then makes an operator's request.
func (w *world) ask(request func(*state.Draft) (*backups.Ticket, error)) *backups.Ticket {
	w.t.Helper()
	w.wait(time.Second)
	d := w.draft()
	ticket, err := request(d)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	w.project = &d.Project
	w.settle()
	return ticket
}

func (w *world) run(names ...string) *backups.Ticket {
	w.t.Helper()
	return w.ask(func(d *state.Draft) (*backups.Ticket, error) { return backups.Run(d, w.in, names) })
}

func (w *world) verify(names ...string) *backups.Ticket {
	w.t.Helper()
	return w.ask(func(d *state.Draft) (*backups.Ticket, error) { return backups.Verify(d, w.in, names, "") })
}

func (w *world) news(ticket *backups.Ticket) *tugv1.BackupNews {
	return ticket.News(w.draft(), w.in.Catalog)
}

// saw checks the transcript since the last check.
func (w *world) saw(lines ...string) {
	w.t.Helper()
	same(w.t, w.transcript, lines...)
	w.transcript = nil
}

func (w *world) notes(lines ...string) {
	w.t.Helper()
	same(w.t, backups.Notes(w.project, w.in, w.now), lines...)
}

func same(t tester, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("(-want +got):\n%s", gocmp.Diff(want, got))
	}
}

// move changes the record as a finished move of everything does.
func (w *world) move(to string) {
	for _, pin := range w.project.State.Pins {
		pin.Node = to
	}
	for _, target := range w.project.State.Targets {
		target.Replica.Node = to
	}
	for _, c := range w.project.State.Containers {
		c.Replica.Node = to
	}
}
