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
	// KeepsBridges makes the bridges of new networks outlast `docker network prune`.
	KeepsBridges bool
}

// Engine is one node's share of a Docker daemon, with a field for each kind of object. It outlasts
// the daemon's restarts for as long as Events.Watch runs. It is safe for concurrent use.
type Engine struct {
	Containers *Containers
	OneOffs    *OneOffs
	Networks   *Networks
	Volumes    *Volumes
	Images     *Images
	Compose    *Compose
	Events     *Events
	Preflight  *Preflight
	Pauses     *Pauses

	conn *connection
	node Node
}

// New returns an Engine that owns d.
func New(d *Daemon, node Node, log *slog.Logger) *Engine {
	conn, journal := &connection{}, newJournal()
	conn.daemon.Store(d)
	e := &Engine{Pauses: &Pauses{}, conn: conn, node: node}
	e.Networks = &Networks{conn: conn, node: node, creating: make(chan struct{}, networksAtOnce)}
	e.Volumes = &Volumes{conn: conn, node: node, log: log}
	e.Images = &Images{conn: conn, node: node}
	e.Containers = &Containers{
		conn: conn, node: node, log: log, journal: journal, networks: e.Networks, volumes: e.Volumes, pauses: e.Pauses,
	}
	e.OneOffs = &OneOffs{conn: conn, node: node, containers: e.Containers}
	e.Compose = &Compose{conn: conn, node: node, networks: e.Networks, changed: make(chan struct{}, 1)}
	e.Events = &Events{conn: conn, node: node, log: log, journal: journal, composeChanged: e.Compose.changed}
	e.Preflight = &Preflight{conn: conn, node: node, networks: e.Networks}
	return e
}

// connection leads to the daemon's current run.
type connection struct{ daemon atomic.Pointer[Daemon] }

func (c *connection) client() *client.Client { return c.daemon.Load().client }

func (c *connection) reach(ctx context.Context) error {
	d, err := Connect(ctx, c.daemon.Load().options...)
	if err == nil {
		c.daemon.Swap(d).Close()
	}
	return err
}

// Reach connects to the daemon anew.
func (e *Engine) Reach(ctx context.Context) error { return e.conn.reach(ctx) }

// Ping returns nil if the daemon answers.
func (e *Engine) Ping(ctx context.Context) error {
	_, err := e.conn.client().Ping(ctx)
	return explain(err)
}

// Close releases the connections to Docker.
func (e *Engine) Close() { e.conn.daemon.Load().Close() }

// Version returns Docker's version.
func (e *Engine) Version() string { return e.conn.daemon.Load().version }

// HidesBridges reports whether Docker's bridges are out of the agent's reach, even as root.
func (e *Engine) HidesBridges() bool { return e.conn.daemon.Load().apart }

// HostGateway returns the addresses that "host-gateway" stands for.
func (e *Engine) HostGateway() []netip.Addr { return e.conn.daemon.Load().hostGateway }

// Capacity returns the CPUs and memory of the daemon's machine, or zeros until it has been reached.
func (e *Engine) Capacity() (cpus int, memory int64) {
	d := e.conn.daemon.Load()
	return d.cpus, d.memory
}

// Projects returns those that have a container or a network on the node.
func (e *Engine) Projects(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	containers, err := e.conn.client().ContainerList(ctx, container.ListOptions{All: true, Filters: e.node.filter()})
	if err != nil {
		return nil, explain(err)
	}
	networks, err := e.conn.client().NetworkList(ctx, network.ListOptions{Filters: e.node.filter()})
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
func (node Node) labels(project string, own map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, own)
	labels[labelCluster], labels[labelNode], labels[labelProject] = node.Cluster, node.Name, project
	return labels
}

// projectOf returns the project that an object belongs to, or "" if it is not this node's.
func (node Node) projectOf(labels map[string]string) string {
	if labels[labelCluster] != node.Cluster || labels[labelNode] != node.Name {
		return ""
	}
	return labels[labelProject]
}

// filter matches this node's objects that also have the labels, each given as NAME=VALUE.
func (node Node) filter(labels ...string) filters.Args {
	args := filters.NewArgs()
	for _, label := range append(labels, labelCluster+"="+node.Cluster, labelNode+"="+node.Name) {
		args.Add("label", label)
	}
	return args
}

// owner says, for a message, whose an object is.
func (node Node) owner(labels map[string]string) string {
	switch {
	case composeProjectOf(labels) != "":
		return "Docker Compose's project " + labels[composeProject]
	case labels[labelCluster] == "":
		return "something other than Tug"
	case labels[labelCluster] != node.Cluster:
		return "project " + labels[labelProject] + " of another Tug cluster"
	case labels[labelNode] != node.Name:
		return "project " + labels[labelProject] + " on node " + labels[labelNode]
	default:
		return "project " + labels[labelProject]
	}
}

func keyOf(labels map[string]string) model.Key {
	slot, _ := strconv.ParseUint(labels[labelSlot], 10, 32) // No plan has a slot 0.
	return model.Key{Service: labels[labelService], Slot: uint32(slot), Hash: labels[labelHash]}
}
