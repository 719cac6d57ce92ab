package e2e

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

const built = `
services:
  web:
    build: .
    ports: ["8080:80"]
    x-tug: {placement: {nodes: [host2, host3]}}
`

const megabyte = 1 << 20

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

// procNumber returns the number that a pattern captures in a file of a process, or 0 once that has ended.
func procNumber(process *hosts.Process, file, pattern string) (number int) {
	text, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(process.Pid()), file))
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		number, _ = strconv.Atoi(string(match[1]))
	}
	return number
}

func peakMemory(process *hosts.Process) int {
	return procNumber(process, "status", `VmHWM:\s*(\d+)`) << 10
}

func received(n *cluster.Node) int { return procNumber(n.Agent, "net/dev", `eth0:\s*(\d+)`) }

// watchUntilDone calls look often, until a process has ended.
func watchUntilDone(process *hosts.Process, look func()) {
	for {
		look()
		select {
		case <-process.Done():
			return
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func folderSize(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

func TestABuildTravelsWithoutARegistry(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3)
	far := c.Nodes[1:]
	meanwhile := func() {}
	deploy := func() (peak int) {
		t.Helper()
		client := c.Background(c.DeployArgs("app", built)...)
		watchUntilDone(client, func() {
			peak = max(peak, peakMemory(client))
			meanwhile()
		})
		if client.ExitCode() != 0 {
			t.Fatal(client.Output())
		}
		return peak
	}
	serving := func(version string) {
		t.Helper()
		for _, n := range far {
			c.Answers("http://"+n.Address.String()+":8080/file?path=/change", version)
		}
	}
	c.Write("app", "Dockerfile", "FROM app:1\nCOPY change /change\n")
	c.Write("app", "change", "version one")
	smallPeak := deploy()
	serving("version one")
	runs := c.Runs("app")
	deploy()
	c.Restarted("app", runs)

	c.Write("app", "Dockerfile", "FROM app:1\nRUN [\"/app\", \"exit\", \"9\", \"the compiler says no\"]\n")
	c.Fails(c.TryDeploy("app", built), "web", "the compiler says no")

	const base = 200 * megabyte
	c.Write("app", "base", noise(base))
	c.Write("app", "Dockerfile", "FROM app:1\nCOPY base /base\nCOPY change /change\n")
	c.Write("app", "change", "version two")
	blobs := filepath.Join(c.ControllerDir, "blobs")
	before := folderSize(blobs)
	client := c.Background(c.DeployArgs("app", built)...)
	watchUntilDone(client, func() {
		if folderSize(blobs) > before+10*megabyte {
			c.Controller.Kill()
		}
	})
	if c.Says(client.Output(), "the upload did not finish"); client.ExitCode() != 1 {
		t.Errorf("an interrupted upload exited with %d", client.ExitCode())
	}
	serving("version one")
	c.Restarted("app", runs)
	c.StartController()

	daemons := map[string]*hosts.Process{"the controller": c.Controller, "an agent": far[0].Agent}
	growth := map[string]int{}
	for name, process := range daemons {
		growth[name] = -peakMemory(process)
	}
	// The other agent dies in the middle of its download, and its successor finishes it.
	cutAt, cut := received(far[1])+10*megabyte, false
	meanwhile = func() {
		if !cut && received(far[1]) > cutAt {
			cut = true
			far[1].Agent.Kill()
			c.StartAgent(far[1])
		}
	}
	growth["tugctl"] = deploy() - smallPeak
	if !cut {
		t.Error("the download was not interrupted")
	}
	serving("version two")
	for name, process := range daemons {
		growth[name] += peakMemory(process)
	}
	for name, bytes := range growth {
		if t.Logf("the peak memory of %s grew by %d MB", name, bytes/megabyte); bytes >= base {
			t.Errorf("%s may have held the image in memory", name)
		}
	}

	traffic := []int{received(far[0]), received(far[1])}
	c.Write("app", "change", noise(megabyte)+"version three")
	deploy()
	for i, n := range far {
		bytes := received(n) - traffic[i]
		if t.Logf("%d kB travelled to %s", bytes>>10, n.Name); bytes < megabyte || bytes >= 5*megabyte {
			t.Errorf("want from 1 to 5 MB")
		}
	}
	serving("version three")

	// The laptop's files are gone, and the cluster still has the old image.
	must(t, os.RemoveAll(filepath.Dir(c.Write("app", "change", ""))))
	c.Run("rollback", "-p", "app", "1")
	serving("version one")
}

func TestAnImageOnlyInTheUsersDockerIsSent(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	c.Nodes[0].LoadApp(t, "localhost:1/mine:dev")
	file := edit(single, "app:1", "localhost:1/mine:dev") + "    x-tug: {placement: {nodes: [host2]}}"
	c.Says(c.Deploy("app", file).Stderr, "sent from this machine")
	c.Answers("http://10.77.0.2:8080/", `"version":"one"`)
	if again := c.Deploy("app", file); !strings.Contains(again.Stdout, "nothing changed") {
		t.Error(again)
	}
}

func TestAServiceRunsTheImageThatItsSiblingBuilds(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	file := `
services:
  web: {build: ., image: "shop:dev", x-tug: {placement: {nodes: [host1]}}}
  worker: {image: "shop:dev", ports: ["8080:80"], x-tug: {placement: {nodes: [host2]}}}
`
	for _, version := range []string{"one", "two"} {
		c.Write("app", "Dockerfile", "FROM app:1\nENV VERSION="+version)
		c.Deploy("app", file)
		c.Answers("http://10.77.0.2:8080/", `"version":"`+version+`"`)
	}
}

func TestOldBuildsLeaveTheBuilderAndTheNodes(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	var ids []string
	for version := range 4 {
		c.Write("app", "Dockerfile", "FROM app:1\nENV VERSION="+strconv.Itoa(version))
		c.Deploy("app", edit(built, "host2, host3", "host1, host2"))
		ids = append(ids, c.Container(c.Nodes[0], "app", "web").Image)
	}
	for _, n := range c.Nodes {
		c.Eventually("only the oldest build to leave "+n.Name, func() error {
			for i, id := range ids {
				if _, err := n.Docker.ImageInspect(t.Context(), id); errdefs.IsNotFound(err) != (i == 0) {
					return fmt.Errorf("looking up build %d gives %w", i, err)
				}
			}
			return nil
		})
	}
}
