package stats

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/treesize"
)

const (
	// A size is measured again at watchedAge while someone looks at it, and otherwise at unwatchedAge.
	watchedAge, unwatchedAge = 10 * time.Second, time.Hour
	// Either way, it lasts at least keepFactor times as long as it took to measure.
	keepFactor = 200
	// walkLimit bounds the work on one tree.
	walkLimit = 30 * time.Second
	// forgetAfter is how long a size is kept when no one asks for it.
	forgetAfter = 24 * time.Hour
)

// A place is a project's volume, or else its persistent directory.
type place struct {
	project, projectID string
	volume, path       string
}

func placesOf(p *tugv1.StatsProject) (places []place) {
	for _, name := range p.GetVolumes() {
		places = append(places, place{project: p.GetName(), projectID: p.GetId(), volume: name})
	}
	for _, path := range p.GetPaths() {
		places = append(places, place{project: p.GetName(), projectID: p.GetId(), path: path})
	}
	return places
}

func orderedPlaces(order *tugv1.StatsOrder) (places []place) {
	for _, p := range order.GetProjects() {
		places = append(places, placesOf(p)...)
	}
	return places
}

func plannedPlaces(plans []*tugv1.NodePlan) (places []place) {
	for _, plan := range plans {
		p := &tugv1.StatsProject{Name: plan.GetProject(), Id: plan.GetProjectId()}
		for _, v := range plan.GetVolumes() {
			p.Volumes = append(p.Volumes, v.GetVolume().GetName())
		}
		for _, path := range plan.GetPaths() {
			p.Paths = append(p.Paths, path.GetName())
		}
		// Two keys of a file may name one volume.
		p.Volumes = slices.Compact(slices.Sorted(slices.Values(p.Volumes)))
		places = append(places, placesOf(p)...)
	}
	return places
}

func (p place) name() string {
	if p.volume != "" {
		return p.volume
	}
	return volume.Name(volume.NewDirectory(p.path, ""))
}

// A locator finds places on the node's disks.
type locator struct {
	volumes   *engine.Volumes
	directory func(project, path string) (string, error)
}

func (l locator) measure(ctx context.Context, p place) (treesize.Size, error) {
	path, err := l.find(ctx, p)
	if err != nil {
		return treesize.Size{}, err
	}
	return treesize.Measure(ctx, path, walkLimit)
}

func (l locator) find(ctx context.Context, p place) (string, error) {
	if p.volume == "" {
		return l.directory(p.project, p.path)
	}
	switch v, exists, err := l.volumes.Find(ctx, p.volume); {
	case err != nil:
		return "", err
	case !exists:
		return "", errors.New("it does not exist")
	case v.Storage == engine.Mounted || v.Storage == engine.Plugin:
		return "", errors.New("it has a driver")
	default:
		return filepath.EvalSymlinks(v.Path)
	}
}

// sizes measures places in the background, one at a time, and remembers the results.
type sizes struct {
	measure func(context.Context, place) (treesize.Size, error)
	wake    chan struct{}

	mu    sync.Mutex
	known map[place]*size
	queue []place
}

type size struct {
	treesize.Size
	err error
	// measured is zero until the first result.
	measured, asked time.Time
	queued          bool
}

func newSizes(measure func(context.Context, place) (treesize.Size, error)) *sizes {
	return &sizes{measure: measure, wake: make(chan struct{}, 1), known: map[place]*size{}}
}

// get returns what is known without waiting, and has those measured that are older than maxAge.
func (s *sizes) get(places []place, maxAge time.Duration) (volumes []*tugv1.VolumeStats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.known, func(_ place, known *size) bool { return !known.queued && time.Since(known.asked) > forgetAfter })
	for _, p := range places {
		if s.known[p] == nil {
			s.known[p] = &size{}
		}
		known := s.known[p]
		known.asked = time.Now()
		if !known.queued && known.isStale(maxAge) {
			known.queued, s.queue = true, append(s.queue, p)
			wait.Notify(s.wake)
		}
		v := &tugv1.VolumeStats{Project: p.project, Name: p.name(), Size: known.Bytes, Partial: known.Partial}
		if known.err != nil {
			v.Problem = engine.Excerpt(known.err.Error())
		} else if !known.measured.IsZero() {
			v.MeasuredAt = timestamppb.New(known.measured)
		}
		volumes = append(volumes, v)
	}
	return volumes
}

func (s *size) isStale(maxAge time.Duration) bool {
	if s.err != nil {
		// A plan names a volume before it is made.
		maxAge = watchedAge
	}
	return time.Since(s.measured) >= max(maxAge, keepFactor*s.Work)
}

func (s *sizes) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		for _, p := range s.takeQueue() {
			result, err := s.measure(ctx, p)
			s.mu.Lock()
			s.known[p] = &size{Size: result, err: err, measured: time.Now(), asked: s.known[p].asked}
			s.mu.Unlock()
		}
	}
}

// takeQueue puts those first that were quickest the last time.
func (s *sizes) takeQueue() []place {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := s.queue
	s.queue = nil
	slices.SortStableFunc(queue, func(a, b place) int { return int(s.known[a].Work - s.known[b].Work) })
	return queue
}
