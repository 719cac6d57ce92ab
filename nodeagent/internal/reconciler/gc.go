package reconciler

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// resyncEvery bounds what a lost event can cost.
const resyncEvery = time.Minute

// collector removes what no project needs: leftover containers and networks, overlay devices, images and blobs.
type collector struct {
	node     Node
	projects knownProjects
	oneOffs  *OneOffs
	// sweep and collect are one-slot signals, to runSweeps and runCollections.
	sweep, collect chan struct{}
}

type knownProjects interface {
	snapshot() snapshot
	// resyncAllBut has every other project listed again.
	resyncAllBut(names []string)
	// dropUnknown removes those of the projects that have no plan, once every plan is known.
	dropUnknown(names []string)
}

// snapshot is what the node's projects need at one moment.
type snapshot struct {
	// complete means that every plan is known. Until then nothing is removed.
	complete bool
	names    []string
	plans    []*tugv1.NodePlan
	mounts   []*tugv1.Mount
}

// runSweeps has the workers list their projects now and then, and clears away what belongs to none.
func (gc *collector) runSweeps(ctx context.Context) {
	ticker := time.NewTicker(resyncEvery)
	defer ticker.Stop()
	var removals sync.WaitGroup
	defer removals.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-gc.sweep:
		case <-ticker.C:
			gc.projects.resyncAllBut(nil)
		}
		gc.prune()
		gc.pruneBridges(ctx)
		gc.oneOffs.sweep(ctx, &removals)
		wait.Notify(gc.collect)
		// Without Docker there is nothing to find, and its return brings another sweep.
		names, _ := gc.node.Engine.Projects(ctx)
		gc.projects.dropUnknown(names)
	}
}

// prune removes the overlay devices, virtual addresses and staged copies that no project needs, once every plan is known.
func (gc *collector) prune() {
	snap := gc.projects.snapshot()
	if !snap.complete {
		return
	}
	if err := gc.node.Overlay.Prune(snap.names); err != nil {
		gc.node.Log.Warn("cannot remove the overlay devices of old projects", "error", err)
	}
	if err := gc.node.Balancer.Prune(snap.names); err != nil {
		gc.node.Log.Warn("cannot remove the service addresses of old projects", "error", err)
	}
	gc.node.Data.Sweep(snap.names)
	// A project that arrived meanwhile may have lost its own.
	gc.projects.resyncAllBut(snap.names)
}

// pruneBridges removes the bridges that Docker has left behind and no plan wants, once every plan is known.
func (gc *collector) pruneBridges(ctx context.Context) {
	if !gc.projects.snapshot().complete {
		return
	}
	plans := func() []*tugv1.NodePlan { return gc.projects.snapshot().plans }
	if err := gc.node.Engine.Networks.PruneBridges(ctx, plans); err != nil {
		gc.node.Log.Warn("cannot remove the bridges of old networks", "error", err)
	}
}

// runCollections removes old images and blobs, once every plan is known. Nothing waits for it.
func (gc *collector) runCollections(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-gc.collect:
		}
		snap := gc.inUse()
		if !snap.complete {
			continue
		}
		gc.node.Images.Clean(ctx, snap.plans, time.Now())
		if err := gc.cleanBlobs(); err != nil {
			gc.node.Log.Warn("cannot remove old blobs", "error", err)
		}
	}
}

func (gc *collector) cleanBlobs() error {
	snap := gc.inUse()
	keep, err := gc.node.Files.Blobs(snap.mounts)
	if err != nil {
		return err
	}
	// A sync reads the manifest of the tree that it replaces, whose container may be gone by then.
	for _, plan := range snap.plans {
		for _, path := range plan.GetPaths() {
			for _, tracking := range path.GetTracking() {
				keep[tracking.GetTree()] = true
			}
		}
	}
	for _, digest := range gc.node.Images.Blobs(snap.plans) {
		keep[digest] = true
	}
	return gc.node.Blobs.Keep(keep)
}

// inUse is the projects' snapshot with the needs of one-off and scratch containers added.
func (gc *collector) inUse() snapshot {
	snap := gc.projects.snapshot()
	var others []*tugv1.NodePlan
	for _, plan := range snap.plans {
		others = append(others, plan.GetScratch()...)
	}
	for _, run := range gc.oneOffs.registry.all() {
		others = append(others, run.plan)
	}
	for _, plan := range others {
		for _, c := range plan.GetContainers() {
			snap.plans, snap.mounts = append(snap.plans, plan), append(snap.mounts, c.GetSpec().GetMounts()...)
		}
	}
	return snap
}

// blobNeeds is the mounts whose blobs a project needs: those of its plan, and
// those that its last attempt prepared, whose containers may be yet to come.
type blobNeeds struct {
	plan     *tugv1.NodePlan
	attempt  uint64
	prepared map[string]*tugv1.Mount
}

func (s *blobNeeds) follow(plan *tugv1.NodePlan) {
	s.plan = plan
	if p := plan.GetPreparation(); p != nil && (s.prepared == nil || p.GetAttempt() != s.attempt) {
		s.attempt, s.prepared = p.GetAttempt(), map[string]*tugv1.Mount{}
	}
	for _, m := range plan.GetPreparation().GetMounts() {
		s.prepared[m.GetTree()] = m
	}
}

func (s *blobNeeds) appendTo(mounts []*tugv1.Mount) []*tugv1.Mount {
	for _, c := range s.plan.GetContainers() {
		mounts = append(mounts, c.GetSpec().GetMounts()...)
	}
	return slices.AppendSeq(mounts, maps.Values(s.prepared))
}
