// Package alerts says what is wrong in a cluster, and when that has begun and ended. It does no I/O and reads no clock.
//
// Rules turn the cluster into symptoms. Each symptom lists the others that would explain it. A Tracker opens an alert
// for a symptom that lasts, makes it an effect of an open alert that explains it, and ends an alert that stays gone.
//
// An alert's text is made of names and numbers. What Docker, restic or a container has written may hold a secret.
package alerts

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tugctl/tug/controller/internal/backups"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// Cluster is what the leader knows at one moment.
type Cluster struct {
	Now time.Time
	// Grace is how long a node may be silent before it is lost.
	Grace time.Duration
	// Outage means that most nodes are silent.
	Outage bool
	// Nodes and Projects are in name order.
	Nodes       []Node
	Projects    []*Project
	Controllers []Controller
	// FailedStateBackup is the ID of the newest backup of the cluster's own state, if that failed.
	FailedStateBackup string
	// BackupNode is the node that stores the backups, if one does.
	BackupNode string
}

// Node is a member of the cluster.
type Node struct {
	*tugv1.Node
	// Seen means that its agent has connected to this leader.
	Seen bool
}

// Controller is one of the cluster's controllers.
type Controller struct {
	*tugv1.ControllerRecord
	Down bool
	// Measured means that FillingDisks is known, as it is for the leader.
	Measured     bool
	FillingDisks []*tugv1.FillingDisk
}

// Project is one project.
type Project struct {
	*tugv1.ProjectStatus
	// Definition is the project as it runs, or nil.
	Definition *tugv1.Project
	// Failed is the newest release if it failed, or else the release whose failure began it.
	Failed *tugv1.Release
	// Held means that it is left as its nodes run it, after a restore.
	Held bool
	// Unheard has the nodes whose reports on it may be out of date.
	Unheard map[string]bool
	Backups []backups.Trouble
}

// kind is as in tugv1.Alert.
type kind string

const (
	outage      kind = "outage"
	nodeDown    kind = "node"
	diskFilling kind = "disk"
	controller  kind = "controller"
	ingress     kind = "ingress"
	network     kind = "network"
	release     kind = "release"
	crash       kind = "crash"
	unreachable kind = "unreachable"
	job         kind = "job"
	backup      kind = "backup"
	certificate kind = "certificate"
	held        kind = "held"
)

// kinds has causes before their effects, as far as the kind decides that.
var kinds = []kind{
	outage, nodeDown, diskFilling, controller, ingress, network, release, crash, unreachable, job, backup, certificate, held,
}

// key identifies a symptom over time. Its fields are as in tugv1.Alert.
type key struct {
	kind                kind
	project, name, node string
}

func keyOf(a *tugv1.Alert) key {
	return key{kind(a.GetKind()), a.GetProject(), a.GetName(), a.GetNode()}
}

func (k key) compare(other key) int {
	return cmp.Or(
		cmp.Compare(slices.Index(kinds, k.kind), slices.Index(kinds, other.kind)),
		cmp.Compare(k.project, other.project), cmp.Compare(k.name, other.name), cmp.Compare(k.node, other.node),
	)
}

// symptom is something that is wrong now.
type symptom struct {
	key
	summary, advice string
	projects        []string
	replicas        uint32
	// unsure means only that it is not known to be gone. That keeps an alert open, and opens none.
	unsure bool
	// after is how long it must last to open an alert, and quiet how long it must be gone to end it.
	after, quiet time.Duration
	// occurrence is as in tugv1.OpenAlert.
	occurrence string
	// causes are the symptoms that would explain it, the likeliest first.
	causes []cause
}

type cause struct {
	key
	// within, if set, is for how long after its own start the cause explains anything.
	within time.Duration
	// ifOpen means that the effect does not wait for the cause to open an alert.
	ifOpen bool
}

const (
	// settleTime is the usual quiet time, and how long most symptoms must last.
	settleTime = 30 * time.Second
	// causeTime is how long a past failure waits for its cause to show. An agent measures its disks every 10 seconds.
	causeTime = 15 * time.Second
	// knockOnTime is for how long a disk that is filling, or a failed release, is blamed for what fails beside it.
	knockOnTime = 5 * time.Minute
	// maxNames bounds a list in a summary.
	maxNames = 5
)

// machineCauses returns what could be wrong with some nodes. A disk can be nearly full for weeks and break nothing, so
// an old alert of a disk explains only a failure whose text says that space ran out.
func machineCauses(nodes []string, texts ...string) (causes []cause) {
	within := knockOnTime
	if strings.Contains(strings.ToLower(strings.Join(texts, "\n")), "no space left") {
		within = 0
	}
	for _, node := range nodes {
		causes = append(causes,
			cause{key: key{kind: nodeDown, node: node}}, cause{key: key{kind: diskFilling, node: node}, within: within})
	}
	return causes
}

func (c *Cluster) node(name string) Node {
	i, found := slices.BinarySearchFunc(c.Nodes, name, func(n Node, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return Node{}
	}
	return c.Nodes[i]
}

func (c *Cluster) project(name string) *Project {
	i, found := slices.BinarySearchFunc(c.Projects, name, func(p *Project, name string) int { return cmp.Compare(p.Name, name) })
	if !found {
		return nil
	}
	return c.Projects[i]
}

func list(names []string) string { return english.List(names, maxNames) }

func sorted(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
