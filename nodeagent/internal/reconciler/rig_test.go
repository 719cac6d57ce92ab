package reconciler

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/images"
	"github.com/tugctl/tug/nodeagent/internal/logstore"
	"github.com/tugctl/tug/nodeagent/internal/resolver"
	"github.com/tugctl/tug/test/hosts"
)

const patience = time.Minute

var rigs atomic.Int32

// rig is an agent without a controller, with one project. Rigs on one host are different nodes.
type rig struct {
	*testing.T
	host *hosts.Host
	// n makes its project's name and subnets its own.
	n      int32
	plan   *tugv1.NodePlan
	dir    *datadir.Dir
	set    *Set
	stop   func()
	copies *copies.Store
	// ingress and parts are used from the next start.
	ingress Ingress
	parts   dataops.Parts
	overlay fakeOverlay
	blobs   blobSource
	// log is all that the agent has logged.
	log transcript

	mu      sync.Mutex
	reports []*tugv1.Report
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
	// react is called once, by the goroutine that logs cue.
	cue   string
	react func()
}

func (t *transcript) at(cue string, react func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cue, t.react = cue, react
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.react != nil && bytes.Contains(p, []byte(t.cue)) {
		t.react()
		t.react = nil
	}
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func startHost(t *testing.T) *hosts.Host {
	host := hosts.Start(t, 1)[0]
	host.LoadApp(t, "app")
	return host
}

func newRig(t *testing.T, host *hosts.Host) *rig {
	r := &rig{T: t, host: host, n: rigs.Add(1) % 250}
	r.plan = &tugv1.NodePlan{Project: fmt.Sprint("p", r.n)}
	r.addNetwork()
	r.start()
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// start starts the agent, and forgets the reports of its last run.
func (r *rig) start() {
	log := slog.New(slog.NewTextHandler(io.MultiWriter(r.Output(), &r.log), nil))
	daemon, err := engine.Connect(r.Context(), client.WithHost(r.host.DockerHost))
	r.must(err)
	e := engine.New(daemon, engine.Node{Cluster: "test", Name: r.plan.Project, MTU: func() (int, int) { return 1400, 1500 }}, log)
	r.dir, err = datadir.Open(filepath.Join(r.host.Dir, r.plan.Project))
	r.must(err)
	e.Containers.Kept = logstore.Open(r.dir.LogsFolder(), log)
	cache, err := blob.OpenCache(r.dir.BlobsFolder())
	r.must(err)
	fetch := func(ctx context.Context, project string, digests []string) error {
		return cache.Fetch(ctx, &r.blobs, project, digests)
	}
	dns := resolver.New(resolver.Config{Dir: r.dir.ResolverFolder(), Logger: log})
	shipped := files.Open(r.dir.FilesFolder(), cache, fetch)
	r.copies, err = copies.Open(copies.Config{
		Dir: r.dir.CopiesFolder(), Volumes: e.Volumes, Containers: e.Containers, Files: shipped, Log: log,
	})
	r.must(err)
	data := dataops.New(r.copies, r.dir, log)
	data.Parts = r.parts
	r.set = NewSet(Node{
		Resolver: dns,
		Engine:   e, Dir: r.dir, Log: log, Ingress: r.ingress, Overlay: &r.overlay, Blobs: cache, Dial: r.host.DialContext,
		Balancer: &fakeBalancer{},
		Copies:   r.copies, Data: data,
		Files: shipped, Images: images.Open(e.Images, r.dir, cache, fetch, log),
	})
	r.must(r.set.Load())
	r.reports = nil

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.set.Run(ctx) })
	running.Go(func() { dns.Run(ctx) })
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-r.set.Reported():
				r.mu.Lock()
				r.reports = append(r.reports, r.set.Reports()...)
				r.mu.Unlock()
			}
		}
	})
	r.stop = func() {
		cancel()
		running.Wait()
		e.Close()
		r.dir.Close()
	}
}

func (r *rig) addNetwork() *tugv1.NetworkPlan {
	i := len(r.plan.Networks)
	prefix := fmt.Sprintf("10.%d.%d.", 200+i, r.n)
	n := &tugv1.NetworkPlan{
		Network: &tugv1.Network{Name: fmt.Sprintf("tug_%s_%d", r.plan.Project, i)},
		Subnet:  prefix + "0/24", Gateway: prefix + "241", IpRange: prefix + "240/28",
	}
	r.plan.Networks = append(r.plan.Networks, n)
	return n
}

// put plans a container of the app on every network, in place of its service's
// current one. text is a ContainerPlan with the fields that differ.
func (r *rig) put(service, hash, text string) *tugv1.ContainerPlan {
	r.Helper()
	c := &tugv1.ContainerPlan{
		Key:     &tugv1.ContainerKey{Service: service, Slot: 1, ConfigHash: hash},
		Name:    fmt.Sprintf("tug-%s-%s-1-%s", r.plan.Project, service, hash),
		Attempt: 1,
		Spec:    &tugv1.ContainerSpec{Image: "app"},
	}
	fields := &tugv1.ContainerPlan{}
	r.must(prototext.Unmarshal([]byte(text), fields))
	proto.Merge(c, fields)
	i := slices.IndexFunc(r.plan.Containers, func(c *tugv1.ContainerPlan) bool { return c.Key.Service == service })
	if i < 0 {
		i, r.plan.Containers = len(r.plan.Containers), append(r.plan.Containers, nil)
	}
	for _, n := range r.plan.Networks {
		if c.Spec.NetworkMode != "" {
			break
		}
		address := strings.Replace(n.Subnet, "0/24", fmt.Sprint(10+i), 1)
		c.Endpoints = append(c.Endpoints, &tugv1.Endpoint{Network: n.Network.Name, Address: address, Aliases: []string{service}})
	}
	r.plan.Containers[i] = c
	return c
}

func (r *rig) apply() { r.set.Apply(proto.CloneOf(r.plan)) }

func (r *rig) allReports() []*tugv1.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.reports)
}

// awaitReport waits until the newest report passes.
func (r *rig) awaitReport(what string, passes func(*tugv1.Report) bool) (last *tugv1.Report) {
	r.Helper()
	hosts.Eventually(r, patience, what, func() error {
		if reports := r.allReports(); len(reports) > 0 {
			if last = reports[len(reports)-1]; passes(last) {
				return nil
			}
		}
		return fmt.Errorf("the report is %v", last)
	})
	return last
}

func statusOf(report *tugv1.Report, c *tugv1.ContainerPlan) *tugv1.ContainerStatus {
	for _, s := range report.GetContainers() {
		if proto.Equal(s.Key, c.Key) && s.Attempt == c.Attempt {
			return s
		}
	}
	return nil
}

// await waits for a state, such as "READY", and any further conditions.
func (r *rig) await(c *tugv1.ContainerPlan, state string, also ...func(*tugv1.ContainerStatus) bool) *tugv1.ContainerStatus {
	r.Helper()
	return statusOf(r.awaitReport(c.Name+" to be "+state, func(report *tugv1.Report) bool {
		s := statusOf(report, c)
		return s.GetState().String() == "CONTAINER_STATE_"+state &&
			!slices.ContainsFunc(also, func(holds func(*tugv1.ContainerStatus) bool) bool { return !holds(s) })
	}), c)
}

func startedAfter(before *tugv1.ContainerStatus) func(*tugv1.ContainerStatus) bool {
	return func(s *tugv1.ContainerStatus) bool { return s.StartedAt.AsTime().After(before.StartedAt.AsTime()) }
}

// everWas reports whether any report so far had the container in a state.
func (r *rig) everWas(c *tugv1.ContainerPlan, state string) bool {
	return slices.ContainsFunc(r.allReports(), func(report *tugv1.Report) bool {
		return statusOf(report, c).GetState().String() == "CONTAINER_STATE_"+state
	})
}

func (r *rig) inspect(c *tugv1.ContainerPlan) docker.InspectResponse {
	r.Helper()
	found, err := r.host.Docker.ContainerInspect(r.Context(), c.Name)
	r.must(err)
	return found
}

// call makes a request of the app in a container, and returns the body.
func (r *rig) call(c *tugv1.ContainerPlan, method, path, body string) string {
	r.Helper()
	request, err := http.NewRequest(method, "http://"+c.Endpoints[0].Address+path, strings.NewReader(body))
	r.must(err)
	response, err := r.host.HTTPClient().Do(request)
	r.must(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	r.must(err)
	return string(answer)
}

// hostsOf returns the hosts file as the container sees it, with single spaces.
func (r *rig) hostsOf(c *tugv1.ContainerPlan) string {
	r.Helper()
	return " " + strings.Join(strings.Fields(r.call(c, "GET", "/file?path=/etc/hosts", "")), " ") + " "
}

// eventually waits until get returns text that has want in it.
func (r *rig) eventually(want string, get func() string) {
	r.Helper()
	hosts.Eventually(r, patience, want, func() error {
		if got := get(); !strings.Contains(got, want) {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
}

// derive makes an image from the app's with some more files, and with Dockerfile instructions.
func (r *rig) derive(content map[string]string, changes ...string) (ref string) {
	ref = "derived-" + r.plan.Project
	id := r.run(ref, &docker.Config{}, nil, false)
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for name, text := range content {
		r.must(w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		_, err := io.WriteString(w, text)
		r.must(err)
	}
	r.must(w.Close())
	r.must(r.host.Docker.CopyToContainer(r.Context(), id, "/", &archive, docker.CopyToContainerOptions{}))
	_, err := r.host.Docker.ContainerCommit(r.Context(), id, docker.CommitOptions{Reference: ref, Changes: changes})
	r.must(err)
	return ref
}

// run makes a container of the app that is not Tug's.
func (r *rig) run(name string, config *docker.Config, host *docker.HostConfig, start bool) (id string) {
	r.Helper()
	config.Image = "app"
	created, err := r.host.Docker.ContainerCreate(r.Context(), config, host, nil, nil, name)
	r.must(err)
	if start {
		r.must(r.host.Docker.ContainerStart(r.Context(), created.ID, docker.StartOptions{}))
	}
	return created.ID
}

// ask makes a GET request of the app at an address, and returns the body or the error.
func (r *rig) ask(address, path string) string {
	response, err := r.host.HTTPClient().Get("http://" + address + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return string(answer)
}

func (r *rig) contains(got string, wants ...string) {
	r.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			r.Errorf("%q is not in %q", want, got)
		}
	}
}
