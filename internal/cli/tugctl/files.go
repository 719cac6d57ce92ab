package tugctl

import (
	"io"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
)

const overwriteUsage = "replace shipped files that a container has changed, and keep a copy of each on its node"

// maxManifests keeps a dry run's request well within the size of a message. A node names any path that it could not check.
const maxManifests = 12 << 20

// lastingManifests returns the lists of files that the nodes need in order to check a dry run, which uploads nothing.
func lastingManifests(project *tugv1.Project, blobs blob.Set) (manifests [][]byte, err error) {
	seen, size := map[string]bool{}, int64(0)
	for _, s := range project.GetServices() {
		for _, m := range s.GetContainer().GetMounts() {
			source := blobs[m.GetTree()]
			if !m.GetLasting() || seen[m.GetTree()] || size+source.Size > maxManifests {
				continue
			}
			seen[m.GetTree()], size = true, size+source.Size
			manifest, err := readBlob(source)
			if err != nil {
				return nil, err
			}
			manifests = append(manifests, manifest)
		}
	}
	return manifests, nil
}

func readBlob(source blob.Source) ([]byte, error) {
	content, err := source.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}
