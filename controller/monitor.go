package controller

import (
	"errors"
	"strings"

	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/metrics"
)

var (
	isLeader  = metrics.Gauge("tug_controller_leader", "Whether this controller leads.")
	hasLeader = metrics.Gauge("tug_controller_has_leader",
		"Whether this controller leads, or knows of one that does.")
	hasQuorum       = metrics.Gauge("tug_controller_quorum", "Whether etcd answers this controller with a quorum.")
	controllerCount = metrics.Gauge("tug_controllers", "Controllers, by whether they stand for election.", "state")

	nodeCount      = metrics.Gauge("tug_nodes", "Nodes, by state.", "state")
	replicasWanted = metrics.Gauge("tug_replicas_wanted",
		"The replicas that a service should be running.", "project", "service")
	replicasReady = metrics.Gauge("tug_replicas_ready",
		"Those that are ready, on a node that is online.", "project", "service")
	releaseCount = metrics.Counter("tug_releases_total", "Releases that have ended under this leader.", "outcome")
	hostExpiry   = metrics.Gauge("tug_certificate_expiry_timestamp_seconds",
		"When a host's certificate ends, or 0 if it has no valid one.", "project", "host")
	backupTime = metrics.Gauge("tug_backup_last_good_timestamp_seconds",
		"When the newest good backup of some data was taken, or 0 if it has none.", "project", "data", "node")
	backupFailed = metrics.Gauge("tug_backup_failed",
		"Whether the newest backup of some data has failed, or has failed its verification.", "project", "data", "node")
)

// ready names no controller and no address, since its asker is not authenticated.
func (c *controller) ready() error {
	switch view := c.members.Now(); {
	case view.Obstacle != "":
		return errors.New("etcd does not answer, or has no quorum")
	case view.OtherLeader == "" && c.leading.Load() == nil:
		return errors.New("no controller leads")
	}
	return nil
}

// measure leaves the cluster's own metrics to the leader, so that each is counted once.
func (c *controller) measure(s metrics.Scrape) {
	view, l := c.members.Now(), c.leading.Load()
	s.Flag(isLeader, l != nil)
	s.Flag(hasLeader, c.ready() == nil)
	s.Flag(hasQuorum, view.Obstacle == "")
	s.Disk("controller", c.cfg.DataDir)
	if l == nil {
		return
	}
	up := 0
	for _, record := range view.Controllers {
		if view.IsCandidate(record.Id) {
			up++
		}
	}
	s.Add(controllerCount, float64(up), "up")
	s.Add(controllerCount, float64(len(view.Controllers)-up), "down")
	// It fails only if the term has just ended.
	if snapshot, err := l.Snapshot(); err == nil {
		measureCluster(s, snapshot)
		measureBackups(s, l.Backups, "")
		for _, p := range snapshot.Projects {
			measureBackups(s, l.Backups, p.Name)
		}
	}
}

// measureBackups takes "" for the cluster's own state.
func measureBackups(s metrics.Scrape, catalog *leader.Backups, project string) {
	standings, _ := catalog.Standings(project) // It fails only if the term has just ended.
	for _, data := range standings {
		s.Add(backupTime, float64(data.Good.GetTakenAt().GetSeconds()), project, data.Name, data.Node)
		failed := 0.0
		if data.Last != nil && data.Last != data.Good {
			failed = 1
		}
		s.Add(backupFailed, failed, project, data.Name, data.Node)
	}
}

func measureCluster(s metrics.Scrape, snapshot *leader.Snapshot) {
	states := map[string]float64{"online": 0, "draining": 0, "offline": 0, "lost": 0}
	for _, n := range snapshot.Nodes {
		switch {
		case n.Draining:
			states["draining"]++
		case n.Lost:
			states["lost"]++
		case n.Online:
			states["online"]++
		default:
			states["offline"]++
		}
	}
	for state, count := range states {
		s.Add(nodeCount, count, state)
	}
	for _, outcome := range []tugv1.ReleaseState{
		tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED, tugv1.ReleaseState_RELEASE_STATE_FAILED,
		tugv1.ReleaseState_RELEASE_STATE_SUPERSEDED,
	} {
		s.Add(releaseCount, float64(snapshot.Outcomes[outcome]),
			strings.ToLower(strings.TrimPrefix(outcome.String(), "RELEASE_STATE_")))
	}
	for _, p := range snapshot.Projects {
		measureReplicas(s, p)
		for _, certificate := range p.Certificates {
			s.Add(hostExpiry, float64(certificate.ExpiresAt.GetSeconds()), p.Name, certificate.Host)
		}
	}
}

// measureReplicas counts slots, since one has two containers while it rolls. A job that has finished is not wanted.
func measureReplicas(s metrics.Scrape, p *tugv1.ProjectStatus) {
	slots := map[string]map[uint32]bool{}
	for _, r := range p.Replicas {
		if r.Phase == tugv1.Phase_PHASE_DONE || p.Removed {
			continue
		}
		if slots[r.Service] == nil {
			slots[r.Service] = map[uint32]bool{}
		}
		ready := r.Status.GetState() == tugv1.ContainerState_CONTAINER_STATE_READY && (!r.NodeOffline || r.NodeSilent)
		slots[r.Service][r.Slot] = slots[r.Service][r.Slot] || ready
	}
	for service, readiness := range slots {
		ready := 0
		for _, isReady := range readiness {
			if isReady {
				ready++
			}
		}
		s.Add(replicasWanted, float64(len(readiness)), p.Name, service)
		s.Add(replicasReady, float64(ready), p.Name, service)
	}
}
