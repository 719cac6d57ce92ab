package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const copyRounds = 3

const copyProject = `
services:
  app: {image: app:1, command: [sleep], volumes: [data:/data]}
volumes: {data: {}}
`

// BenchmarkCopy copies into a volume and out again, with the client, the controller and the node on one host.
func BenchmarkCopy(b *testing.B) {
	c := cluster.Start(b, 1)
	n := c.Nodes[0]
	c.Deploy("shop", copyProject)
	id, volume := c.Container(n, "shop", "app").ID, c.MountSource(n, "shop", "app")
	tug := func(source, target string) { c.Run("cp", "-p", "shop", source, target) }
	docker := func(source, target string) {
		if output, err := n.Command(b.Context(), "docker", "cp", source, target).CombinedOutput(); err != nil {
			b.Fatalf("docker cp: %v\n%s", err, output)
		}
	}
	for _, load := range []struct {
		name        string
		files, size int
	}{{"one file of 400 MB", 1, 400e6}, {"5,000 files of 4 KB", 5000, 4e3}} {
		source, back := b.TempDir(), filepath.Join(n.Dir, "back")
		random, content := rand.NewChaCha8([32]byte{}), make([]byte, load.size)
		for i := range load.files {
			_, err := io.ReadFull(random, content)
			must(b, err)
			must(b, os.WriteFile(filepath.Join(source, fmt.Sprint(i)), content, 0o644))
		}
		roundTrip := func(cp func(source, target string), remote string, in, out *figures.Series) {
			in.AddTime(fromRest(func() { cp(source, remote+":/data/copy") }))
			out.AddTime(fromRest(func() { cp(remote+":/data/copy", back) }))
			if last, err := os.ReadFile(filepath.Join(back, fmt.Sprint(load.files-1))); string(last) != string(content) {
				b.Fatalf("the last file came back changed: %v", err)
			}
			must(b, os.RemoveAll(back))
			must(b, os.RemoveAll(filepath.Join(volume, "copy")))
		}
		tugIn, dockerIn := figures.Times("tugctl cp, in"), figures.Times("docker cp, in")
		tugOut, dockerOut := figures.Times("tugctl cp, out"), figures.Times("docker cp, out")
		for range copyRounds {
			roundTrip(docker, id, dockerIn, dockerOut)
			roundTrip(tug, "app", tugIn, tugOut)
		}
		figures.Print(b, "A copy of "+load.name, tugIn, dockerIn, tugOut, dockerOut)
		figures.AtMost(b, tugIn, dockerIn, 2)
		figures.AtMost(b, tugOut, dockerOut, 2)
	}
}
