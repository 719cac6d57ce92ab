package alerts

import (
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	// downTime is how long a service may have no ready replica, and startTime is that while all its replicas are starting.
	downTime  = time.Minute
	startTime = 5 * time.Minute
)

// service is one that is meant to stay up.
type service struct {
	*tugv1.Service
	cluster *Cluster
	project *Project
	// replicas stand for its slots. The containers in leaving are on their way out.
	replicas, leaving []*tugv1.ReplicaStatus
}

func isLeaving(r *tugv1.ReplicaStatus) bool {
	return r.Phase == tugv1.Phase_PHASE_DRAINING || r.Phase == tugv1.Phase_PHASE_STOPPING
}

func (p *Project) runs(name string) bool {
	return slices.ContainsFunc(p.Replicas, func(r *tugv1.ReplicaStatus) bool { return r.Service == name && !isLeaving(r) })
}

// servicesOf leaves out jobs, services without replicas, and replicas that have finished their work.
func (c *Cluster) servicesOf(p *Project) (all []*service) {
	byName := map[string]*service{}
	for _, definition := range p.Definition.GetServices() {
		if !model.IsJob(definition) {
			byName[definition.Name] = &service{Service: definition, cluster: c, project: p}
			all = append(all, byName[definition.Name])
		}
	}
	for _, r := range p.Replicas {
		done := r.Phase == tugv1.Phase_PHASE_DONE || r.Status.GetState() == tugv1.ContainerState_CONTAINER_STATE_DONE
		switch s := byName[r.Service]; {
		case s == nil, done && !model.IsServer(s.Service):
		case isLeaving(r):
			s.leaving = append(s.leaving, r)
		default:
			s.replicas = append(s.replicas, r)
		}
	}
	return slices.DeleteFunc(all, func(s *service) bool { return len(s.replicas) == 0 })
}

// down reports whether no replica is ready, as far as anyone has heard.
func (s *service) down() bool {
	return !slices.ContainsFunc(s.replicas, func(r *tugv1.ReplicaStatus) bool {
		return r.Status.GetState() == tugv1.ContainerState_CONTAINER_STATE_READY && (!r.NodeOffline || r.NodeSilent)
	})
}

// nodes returns those of its replicas and, until one of these has been ready, those that they have come from.
func (s *service) nodes() []string {
	replicas := s.replicas
	if !slices.ContainsFunc(replicas, func(r *tugv1.ReplicaStatus) bool { return r.Phase == tugv1.Phase_PHASE_RUNNING }) {
		replicas = slices.Concat(replicas, s.leaving)
	}
	return nodesOf(replicas)
}

func nodesOf(replicas []*tugv1.ReplicaStatus) (nodes []string) {
	for _, r := range replicas {
		nodes = append(nodes, r.Node)
	}
	return sorted(nodes)
}

// changing reports whether the release under way replaces the service or one that it depends on, or stops them for
// their data. That release is then the judge.
func (s *service) changing() bool {
	if !s.project.deploying() {
		return false
	}
	names := slices.Clone(s.project.Release.Changed)
	for _, change := range s.project.Release.Data {
		names = append(names, change.Services...)
	}
	return slices.Contains(names, s.Name) ||
		slices.ContainsFunc(s.DependsOn, func(d *tugv1.Dependency) bool { return slices.Contains(names, d.Service) })
}

// otherCauses returns what could explain any trouble of the service, apart from its own nodes.
func (s *service) otherCauses(outages []cause) []cause {
	causes := slices.Clone(outages)
	if failed := s.project.Failed; failed != nil {
		isOfIt := func(r *tugv1.ReplicaStatus) bool { return r.Release == failed.Number }
		if slices.ContainsFunc(s.replicas, isOfIt) || s.cluster.Now.Sub(failed.FinishedAt.AsTime()) < knockOnTime {
			causes = append(causes, cause{key: key{kind: release, project: s.project.Name}})
		}
	}
	if len(s.project.BlockedPaths) > 0 {
		causes = append(causes, cause{key: key{kind: network}})
	}
	for _, d := range s.DependsOn {
		causes = append(causes, cause{key: s.key(crash, d.Service)}, cause{key: s.key(unreachable, d.Service)})
	}
	return causes
}

func (s *service) key(k kind, name string) key {
	return key{kind: k, project: s.project.Name, name: name}
}

func (s *service) symptoms(crashes *crashLog, outages []cause) []symptom {
	if s.changing() {
		return []symptom{{key: s.key(crash, s.Name), unsure: true}, {key: s.key(unreachable, s.Name), unsure: true}}
	}
	return slices.Concat(s.crashSymptoms(crashes, outages), s.unreachableSymptoms(outages))
}

func (s *service) crashSymptoms(crashes *crashLog, outages []cause) []symptom {
	found := symptom{key: s.key(crash, s.Name), quiet: settleTime}
	var looping []*tugv1.ReplicaStatus
	for _, r := range s.replicas {
		if r.NodeOffline || s.project.Unheard[r.Node] {
			found.unsure = true
			continue
		}
		if r.Status.GetCrashes() == 0 {
			continue
		}
		history := crashes.note(s.project.Name, r, s.cluster.Now)
		found.unsure, found.quiet = true, max(found.quiet, history.quiet())
		if history.loops() {
			looping = append(looping, r)
		}
	}
	if len(looping) == 0 && !found.unsure {
		return nil
	}
	if found.unsure = len(looping) == 0; found.unsure {
		return []symptom{found}
	}
	what, status := "keeps crashing", looping[0].Status
	if status.State == tugv1.ContainerState_CONTAINER_STATE_FAILED {
		what = "has failed, and does not start"
	}
	found.summary = fmt.Sprintf("%s of %s %s on %s%s", s.Name, s.project.Name, what, list(nodesOf(looping)), exitOf(status.Diagnosis))
	found.advice = s.project.seeStatus()
	found.causes = slices.Concat(machineCauses(nodesOf(looping), textsOf(status.Diagnosis)...), s.otherCauses(outages),
		[]cause{{key: s.key(unreachable, s.Name), ifOpen: true}})
	return []symptom{found}
}

func (s *service) unreachableSymptoms(outages []cause) []symptom {
	unheard := func(r *tugv1.ReplicaStatus) bool { return !r.NodeOffline && s.project.Unheard[r.Node] }
	found := symptom{
		key: s.key(unreachable, s.Name), unsure: slices.ContainsFunc(s.replicas, unheard), after: startTime, quiet: settleTime,
		summary: s.Name + " of " + s.project.Name + " has no ready replica", advice: s.project.seeStatus(),
	}
	if !s.down() && !found.unsure {
		return nil
	}
	var texts []string
	for _, r := range s.replicas {
		texts = append(texts, textsOf(r.Status.GetDiagnosis())...)
		if r.NodeOffline || r.Status.GetState() > tugv1.ContainerState_CONTAINER_STATE_STARTING {
			found.after = downTime
		}
	}
	found.causes = slices.Concat(machineCauses(s.nodes(), texts...), []cause{{key: s.key(crash, s.Name)}}, s.otherCauses(outages))
	return []symptom{found}
}
