package copies

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// kind is a kind of place.
type kind string

const (
	volumeKind    kind = "volume"
	directoryKind kind = "directory"
	hostPathKind  kind = "host-path"
)

// key identifies a place on the node. All projects share volumes and host paths, so only a directory has a project.
type key struct {
	Kind    kind   `json:"kind"`
	Project string `json:"project,omitempty"`
	Name    string `json:"name"`
}

func keyOf(project string, place *tugv1.DataPlace) key {
	switch place.GetPlace().(type) {
	case *tugv1.DataPlace_Path:
		return key{Kind: directoryKind, Project: project, Name: place.GetPath()}
	case *tugv1.DataPlace_HostPath:
		return key{Kind: hostPathKind, Name: path.Clean(place.GetHostPath())}
	default:
		return key{Kind: volumeKind, Name: place.GetVolume()}
	}
}

func (k key) String() string {
	switch k.Kind {
	case volumeKind:
		return "the volume " + k.Name
	case directoryKind:
		return fmt.Sprintf("%q", "./"+k.Name)
	default:
		return fmt.Sprintf("%q", k.Name)
	}
}

var (
	volumeName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)
	spareID    = regexp.MustCompile(`^[a-z0-9]{1,64}$`)
	unusual    = regexp.MustCompile(`[^a-zA-Z0-9_-]+`)
)

// fileName is unique to the place, and lets a person recognise it.
func (k key) fileName() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", k.Kind, k.Project, k.Name))
	return fmt.Sprintf("%.80s-%x", strings.Trim(unusual.ReplaceAllString(k.Project+"-"+k.Name, "-"), "-"), sum[:8])
}

// within reports whether a place is another, or lies inside it.
func (k key) within(outer key) bool {
	switch {
	case k.Kind != outer.Kind || k.Project != outer.Project:
		return false
	case k.Kind == directoryKind:
		return files.Holds(outer.Name, k.Name)
	default:
		return inside(k.Name, outer.Name)
	}
}

func (k key) overlaps(other key) bool { return k.within(other) || other.within(k) }

// inside reports whether a clean path is a folder, or lies below it.
func inside(name, folder string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(folder, "/")+"/")
}
