package engine

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/client"

	"github.com/tugctl/tug/internal/model"
)

const (
	labelCluster  = "tug.cluster"
	labelNode     = "tug.node"
	labelProject  = "tug.project"
	labelService  = "tug.service"
	labelSlot     = "tug.slot"
	labelRevision = "tug.revision"
	labelHash     = "tug.config-hash"
	// labelShares, followed by a service's name, is the ID of the container that "service:NAME" stood for.
	labelShares = "tug.shares."
	// labelScratch lets a container's unnamed volumes go with it.
	labelScratch    = "tug.scratch"
	labelUser       = "tug.user"
	labelPreStop    = "tug.pre-stop"
	labelDefinition = "tug.definition"
)

// Node is the node that an Engine acts for.
type Node struct {
	Cluster, Name string
	// MTU returns that of the link to other nodes, and the least among the default routes.
	MTU func() (link, route int)
}

// Engine is one node's share of a Docker daemon. It outlasts the daemon's
// restarts for as long as Watch runs. It is safe for concurrent use.
type Engine struct {
	node    Node
	log     *slog.Logger
	daemon  atomic.Pointer[Daemon]
	journal *journal
	// composeChanged is a one-slot signal.
	composeChanged chan struct{}
	// networkTurns has an item for each network that is being created.
	networkTurns chan struct{}
	// networkCalls counts the creations and removals of networks.
	networkCalls struct{ begun, ended atomic.Uint64 }
}

// New returns an Engine that owns d.
func New(d *Daemon, node Node, log *slog.Logger) *Engine {
	e := &Engine{node: node, log: log, journal: newJournal(), composeChanged: make(chan struct{}, 1), networkTurns: make(chan struct{}, networksAtOnce)}
	e.daemon.Store(d)
	return e
}

// Reach connects to the daemon anew.
func (e *Engine) Reach(ctx context.Context) error {
	d, err := Connect(ctx, e.daemon.Load().options...)
	if err == nil {
		e.daemon.Swap(d).Close()
	}
	return err
}

// Ping returns nil if the daemon answers.
func (e *Engine) Ping(ctx context.Context) error {
	_, err := e.docker().Ping(ctx)
	return explain(err)
}

// Close releases the connections to Docker.
func (e *Engine) Close() { e.daemon.Load().Close() }

// Version returns Docker's version.
func (e *Engine) Version() string { return e.daemon.Load().version }

// HostGateway returns the addresses that "host-gateway" stands for.
func (e *Engine) HostGateway() []netip.Addr { return e.daemon.Load().hostGateway }

// Capacity returns the CPUs and memory of the daemon's machine, or zeros until it has been reached.
func (e *Engine) Capacity() (cpus int, memory int64) {
	d := e.daemon.Load()
	return d.cpus, d.memory
}

func (e *Engine) docker() *client.Client { return e.daemon.Load().client }

// Projects returns those that have a container or a network on the node.
func (e *Engine) Projects(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	containers, err := e.docker().ContainerList(ctx, container.ListOptions{All: true, Filters: e.filter()})
	if err != nil {
		return nil, explain(err)
	}
	networks, err := e.docker().NetworkList(ctx, network.ListOptions{Filters: e.filter()})
	if err != nil {
		return nil, explain(err)
	}
	projects := map[string]bool{}
	for _, c := range containers {
		projects[c.Labels[labelProject]] = true
	}
	for _, n := range networks {
		projects[n.Labels[labelProject]] = true
	}
	delete(projects, "")
	return slices.Sorted(maps.Keys(projects)), nil
}

// labels returns the file's labels together with those that mark the owner.
func (e *Engine) labels(project string, own map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, own)
	labels[labelCluster], labels[labelNode], labels[labelProject] = e.node.Cluster, e.node.Name, project
	return labels
}

// projectOf returns the project that an object belongs to, or "" if it is not this node's.
func (e *Engine) projectOf(labels map[string]string) string {
	if labels[labelCluster] != e.node.Cluster || labels[labelNode] != e.node.Name {
		return ""
	}
	return labels[labelProject]
}

// filter matches this node's objects that also have the labels, each given as NAME=VALUE.
func (e *Engine) filter(labels ...string) filters.Args {
	args := filters.NewArgs()
	for _, label := range append(labels, labelCluster+"="+e.node.Cluster, labelNode+"="+e.node.Name) {
		args.Add("label", label)
	}
	return args
}

// owner says, for a message, whose an object is.
func (e *Engine) owner(labels map[string]string) string {
	switch {
	case composeProjectOf(labels) != "":
		return "Docker Compose's project " + labels[composeProject]
	case labels[labelCluster] == "":
		return "something other than Tug"
	case labels[labelCluster] != e.node.Cluster:
		return "project " + labels[labelProject] + " of another Tug cluster"
	case labels[labelNode] != e.node.Name:
		return "project " + labels[labelProject] + " on node " + labels[labelNode]
	default:
		return "project " + labels[labelProject]
	}
}

func keyOf(labels map[string]string) model.Key {
	slot, _ := strconv.ParseUint(labels[labelSlot], 10, 32) // No plan has a slot 0.
	return model.Key{Service: labels[labelService], Slot: uint32(slot), Hash: labels[labelHash]}
}
