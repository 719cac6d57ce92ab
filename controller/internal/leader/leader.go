// Package leader is the controller's memory and its one decision loop, for the length of a term.
//
// Whatever changes something queues a project and wakes the loop. A pass steps the queued projects, stores what
// changed, and only then tells the agents and the watchers. Memory runs ahead of etcd only while the lock is held,
// and a failed write ends the term, so no one sees a decision that was not stored.
//
// The exported types group the API's operations by subject. Their exported methods take the lock, and their errors
// have an errdefs.Kind. Every other type is used only with the lock held, unless it says otherwise.
package leader

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/logindex"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/placement"
)

// Leader is the cluster's state, with its operations by subject.
type Leader struct {
	Projects  *Projects
	Releases  *Releases
	Stops     *Stops
	Transfers *Transfers
	OneOffs   *OneOffs
	Volumes   *Volumes
	Secrets   *Secrets
	Logins    *Logins
	Nodes     *Nodes
	Agents    *Agents
	Restore   *Restore
	Events    *Events
	Backups   *Backups
	Jobs      *Jobs
	DNSZones  *DNSZones
	Health    *Health

	loop    *loop
	certs   *certs.Provisioner
	ingress *ingress
}

// Settings are the operator's choices.
type Settings struct {
	// NodeGrace is how long a node may be silent before it is lost. Zero means the default.
	NodeGrace time.Duration
	// IngressDomain is the domain of generated hosts. Empty means localhost.
	IngressDomain string
	// EncryptAlways encrypts the overlay between all nodes.
	EncryptAlways bool
	// Now reads the wall clock, which can leap either way. Nil means time.Now.
	Now func() time.Time
	Log *slog.Logger
}

// New returns a leader that starts from what etcd holds, and fills an empty cluster with it. Nothing moves until Run.
func New(
	etcd *store.Term, stored *store.Snapshot, certificates *certs.Provisioner, cluster *placement.Cluster, settings Settings,
) *Leader {
	log := settings.Log
	if settings.Now == nil {
		settings.Now = time.Now
	}

	// What is remembered.
	t := newTerm(etcd, events.NewLog(stored.Events), settings.Now)
	projects, queue := newProjectTable(cluster), newWorkQueue()
	reports := &inbox{wake: queue.wake}
	registry := nodes.NewRegistry(stored.Nodes, stored.Revoked, settings.NodeGrace)
	if settings.EncryptAlways {
		registry.EncryptAlways()
	}
	holds := restore.NewHolds(stored.Restore, registry)
	secretStore, logins := secrets.NewStore(stored.Secrets, holds), secrets.Logins(stored.Logins)
	catalog := newBackupCatalog(stored, etcd.Generation)

	// What acts on it. Each uses only those above it.
	checks := &admission.Checker{
		Nodes: registry, Placement: cluster, Secrets: secretStore, Projects: projects.records(),
		Domain: cmp.Or(settings.IngressDomain, "localhost"), Certificates: certificates,
	}
	members := &nodeWriter{term: t, nodes: registry, cluster: cluster, projects: projects, queue: queue}
	neighbours := &neighbourhood{etcd: etcd, cluster: cluster, projects: projects, queue: queue, nodes: registry, holds: holds}
	plans := &publisher{
		etcd: etcd, cluster: cluster, projects: projects, nodes: registry, holds: holds, logins: logins, certs: certificates,
		neighbours: neighbours,
	}
	drafts := &drafter{
		etcd: etcd, now: t.now, cluster: cluster, nodes: registry, holds: holds, publisher: plans, neighbours: neighbours,
	}
	lives := &previews{term: t, projects: projects, secrets: secretStore, certs: certificates, catalog: catalog, checks: checks}
	status := &statusReader{previews: lives, drafts: drafts, nodes: registry, holds: holds, certs: certificates, catalog: catalog}
	unholder := &holdEnder{term: t, holds: holds, nodes: registry, projects: projects, queue: queue, publisher: plans}
	keptLogs := &logKeeper{index: logindex.New(stored.Logs), projects: projects, nodes: registry}
	steps := &stepper{
		logs: keptLogs,
		term: t, log: log, projects: projects, queue: queue, inbox: reports, nodes: registry, holds: holds,
		drafts: drafts, publisher: plans, holdEnder: unholder, neighbours: neighbours, catalog: catalog, previews: lives,
	}
	releases := &releaser{
		cluster: cluster, nodes: registry, holds: holds, secrets: secretStore, certs: certificates,
		checks: checks, drafts: drafts, status: status, stepper: steps, catalog: catalog, previews: lives,
	}

	for _, record := range stored.Nodes {
		cluster.SetNode(record.Node)
	}
	for _, record := range stored.Projects {
		projects.put(newProject(record))
	}
	neighbours.shareAll()
	// Sessions open with these plans, so they must exist before the first pass.
	for _, p := range projects.all() {
		plans.publish(p)
	}
	queue.invalidate(projects.all()...)

	l := &Leader{
		Projects: &Projects{
			term: t, projects: projects, holds: holds, checks: checks,
			drafts: drafts, status: status, publisher: plans, stepper: steps, holdEnder: unholder, previews: lives,
		},
		Stops:    &Stops{term: t, projects: projects, holds: holds, drafts: drafts, stepper: steps},
		Releases: &Releases{term: t, projects: projects, secrets: secretStore, checks: checks, releaser: releases},
		OneOffs: &OneOffs{
			term: t, projects: projects, cluster: cluster, nodes: registry, holds: holds, secrets: secretStore,
			logins: logins, checks: checks, drafts: drafts, stepper: steps,
		},
		Volumes: &Volumes{
			term: t, projects: projects, holds: holds, drafts: drafts, status: status, stepper: steps, catalog: catalog,
		},
		Secrets: &Secrets{term: t, projects: projects, secrets: secretStore, holds: holds, releaser: releases},
		Logins:  &Logins{term: t, projects: projects, queue: queue, logins: logins},
		Nodes: &Nodes{
			term: t, log: log, projects: projects, cluster: cluster, nodes: registry, holds: holds,
			writer: members, drafts: drafts, status: status, stepper: steps, catalog: catalog,
		},
		Agents: &Agents{
			term: t, log: log, projects: projects, inbox: reports, nodes: registry, holds: holds,
			writer: members, drafts: drafts, publisher: plans, stepper: steps,
		},
		Restore: &Restore{
			term: t, projects: projects, nodes: registry, holds: holds, drafts: drafts, stepper: steps, holdEnder: unholder,
		},
		Events: &Events{term: t},
		Backups: &Backups{
			term: t, catalog: catalog, projects: projects, queue: queue, holds: holds, drafts: drafts, stepper: steps,
		},

		loop: &loop{
			term: t, log: log, queue: queue, nodes: registry, holds: holds,
			writer: members, stepper: steps, holdEnder: unholder,
			rewrite: stored.HasSchema1Records || etcd.Schema() == 1,
		},
		certs:   certificates,
		ingress: &ingress{term: t, projects: projects, nodes: registry, publisher: plans},
	}
	l.Health = &Health{term: t, projects: projects, nodes: registry, holds: holds, status: status, catalog: catalog}
	l.DNSZones = &DNSZones{certs: certificates, events: l.Events}
	l.Jobs = &Jobs{term: t, projects: projects, holds: holds, drafts: drafts, stepper: steps}
	l.Transfers = &Transfers{
		term: t, projects: projects, drafts: drafts, catalog: catalog, releases: l.Releases, volumes: l.Volumes, nodes: l.Nodes,
	}
	return l
}

// Run decides until ctx or the term ends, and returns the cause.
func (l *Leader) Run(ctx context.Context) error {
	var ordering sync.WaitGroup
	defer ordering.Wait()
	ordering.Go(func() { l.certs.Run(l.loop.term.ctx, l.ingress) })
	return l.loop.run(ctx)
}
