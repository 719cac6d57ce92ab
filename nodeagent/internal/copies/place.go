package copies

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

var (
	// ErrMissing means that a place holds nothing on the node.
	ErrMissing = errors.New("is missing from the node")
	// ErrRetired means that a place's data has left the node.
	ErrRetired = errors.New("is retired on this node")
	// ErrNotMounted means that a volume's driver shows its data only while a container uses it, and none does.
	ErrNotMounted = errors.New("has a driver, and can be read only while a container uses it")
	// ErrNotSwappable means that no spare copy could ever be put at a place.
	ErrNotSwappable = errors.New("cannot be replaced by Tug")
)

// site is where a place is on the node's disks, whether or not it holds anything.
type site struct {
	key key
	// live is the path of the copy in use, with no link in it. It may be empty for a volume with a driver.
	live string
	// home is the folder for its spare copies, which may not exist yet.
	home string
	// storage is engine.Plain for all but volumes.
	storage engine.Storage
	// needsVolume means that Docker does not have the volume.
	needsVolume bool
}

func (s *Store) find(ctx context.Context, k key) (site, error) {
	at := site{key: k, home: resolve(s.files.SparesFolder())}
	switch k.Kind {
	case directoryKind:
		path, err := s.files.Directory(k.Project, k.Name)
		at.live = resolve(path)
		return at, err
	case hostPathKind:
		if !filepath.IsAbs(k.Name) {
			return at, fmt.Errorf("%v is not an absolute path", k)
		}
		at.live = resolve(k.Name)
		at.home = filepath.Join(filepath.Dir(at.live), homeName)
		return at, nil
	}
	if !volumeName.MatchString(k.Name) {
		return at, fmt.Errorf("%q is not the name of a volume", k.Name)
	}
	v, found, err := s.volumes.Find(ctx, k.Name)
	if err != nil || v.Path == "" {
		at.storage = v.Storage
		return at, err
	}
	at.live, at.storage, at.needsVolume = resolve(v.Path), v.Storage, !found
	switch v.Storage {
	case engine.Plain:
		at.home, err = homeOfVolumes(resolve(filepath.Dir(filepath.Dir(v.Path))))
	case engine.Bound:
		at.home = filepath.Join(filepath.Dir(at.live), homeName)
	case engine.Mounted, engine.Plugin:
	}
	return at, err
}

// findSwappable is find for a place that a rename can replace.
func (s *Store) findSwappable(ctx context.Context, k key) (site, error) {
	at, err := s.find(ctx, k)
	if err != nil {
		return at, err
	}
	mounts, err := readMounts()
	if err != nil {
		return at, err
	}
	switch point := mounts.within(at.live); {
	case at.storage != engine.Plain:
		return at, notSwappable(k, "it has a driver or a driver's options")
	case k.Kind == volumeKind && !exists(filepath.Dir(filepath.Dir(at.live))):
		return at, notSwappable(k, "Docker keeps its volumes out of the agent's sight, as in a virtual machine")
	case point != "":
		return at, notSwappable(k, fmt.Sprintf("%q is a mount point", point))
	case mounts.holding(at.live) != mounts.holding(at.home):
		return at, notSwappable(k, fmt.Sprintf("%q is a mount point, so a copy in %q could not be renamed into its place",
			mounts.holding(at.live), at.home))
	case inside(resolve(s.dir), at.live):
		return at, notSwappable(k, "it holds the agent's own folder")
	}
	return at, nil
}

func notSwappable(k key, reason string) error {
	return fmt.Errorf("%v %w, since %s; copy the data by hand, or restore it with restic and `tugctl backup password`",
		k, ErrNotSwappable, reason)
}

// Location is where the data that is in use lies on the node.
type Location struct {
	// Path has no link in it.
	Path string
	// IsDir is false for a single file.
	IsDir bool
}

// Locate finds the copy that is in use. It fails with ErrMissing, ErrRetired or ErrNotMounted if there is none to read.
func (s *Store) Locate(ctx context.Context, project string, place *tugv1.DataPlace) (Location, error) {
	k := keyOf(project, place)
	if err := s.checkRecord(k); err != nil {
		return Location{}, err
	}
	if mark := s.standingOf(k); mark.Retired {
		return Location{}, retiredError(k, mark)
	}
	if s.record(k).Journal != nil {
		return Location{}, fmt.Errorf("%v is being replaced; try again", k)
	}
	at, err := s.find(ctx, k)
	if err != nil {
		return Location{}, err
	}
	if shown, err := s.isShown(ctx, at); err != nil {
		return Location{}, err
	} else if !shown {
		return Location{}, fmt.Errorf("%v %w; start its service", k, ErrNotMounted)
	}
	info, err := lookAt(at.live)
	switch {
	case err != nil:
		return Location{}, fmt.Errorf("%v: %w", k, err)
	case info == nil || at.needsVolume || s.record(k).Shell && isEmpty(at.live):
		return Location{}, fmt.Errorf("%v %w", k, ErrMissing)
	case !info.IsDir() && !info.Mode().IsRegular():
		return Location{}, fmt.Errorf("%v is neither a folder nor a file, so it holds no data to copy", k)
	}
	return Location{Path: at.live, IsDir: info.IsDir()}, nil
}

// isShown is false for a volume whose path is only an empty folder for now.
func (s *Store) isShown(ctx context.Context, at site) (bool, error) {
	switch at.storage {
	case engine.Mounted:
		mounts, err := readMounts()
		return slices.Contains(mounts, at.live), err
	case engine.Plugin:
		users, err := s.usersOf(ctx, "", []site{at})
		return at.live != "" && slices.ContainsFunc(users, func(u User) bool { return u.Active && !u.Around }), err
	default:
		return true, nil
	}
}

// standingOf returns what the last swap at a place, or around it, has decided.
func (s *Store) standingOf(k key) standing {
	var last *record
	for _, r := range s.allRecords() {
		if !k.within(r.Key) {
			continue
		}
		if last == nil || r.Standing.Serial > last.Standing.Serial ||
			r.Standing.Serial == last.Standing.Serial && r.Key.within(last.Key) {
			last = r
		}
	}
	if last == nil {
		return standing{}
	}
	return last.Standing
}

func retiredError(k key, mark standing) error {
	if mark.MovedTo == "" {
		return fmt.Errorf("%v %w, since its data has been replaced; see `tugctl volume ls`", k, ErrRetired)
	}
	return fmt.Errorf("%v %w, since its data has moved to node %s; "+
		"run the service there, or bring the data back with `tugctl volume move`", k, ErrRetired, mark.MovedTo)
}
