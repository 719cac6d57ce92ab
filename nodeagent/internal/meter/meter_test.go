package meter

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"
)

const netDev = `Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo: 9000 1 0 0 0 0 0 0 9000 1 0 0 0 0 0 0
  eth0: 100 1 0 0 0 0 0 0 200 1 0 0 0 0 0 0
  eth1: 10 1 0 0 0 0 0 0 20 1 0 0 0 0 0 0
`

func TestEveryLayoutOfCgroupsGivesTheSameReading(t *testing.T) {
	cgroups.TestMode = true
	v1 := func(group string) map[string]string {
		memory, cpu, io := "memory/"+group+"/memory.", "cpuacct/"+group+"/cpuacct.", "blkio/"+group+"/blkio.throttle."
		return map[string]string{
			memory + "stat": "inactive_file 1\ntotal_inactive_file 1000\n", memory + "use_hierarchy": "1",
			memory + "usage_in_bytes": "5000", memory + "max_usage_in_bytes": "6000", memory + "failcnt": "0",
			memory + "limit_in_bytes": "9223372036854771712",
			cpu + "stat":              "user 100\nsystem 100\n", cpu + "usage": "2000000000", cpu + "usage_percpu": "2000000000",
			io + "io_serviced_recursive":      "8:0 Read 1\n",
			io + "io_service_bytes_recursive": "8:0 Read 30\n8:0 Write 40\n8:0 Sync 70\n8:0 Total 70\nTotal 70\n",
		}
	}
	v2 := func(group string) map[string]string {
		return map[string]string{
			group + "/memory.stat": "file 3000\ninactive_file 1000\n", group + "/memory.current": "5000", group + "/memory.max": "max",
			group + "/cpu.stat": "usage_usec 2000000\n",
			group + "/io.stat":  "8:0 rbytes=10 wbytes=40 rios=1 wios=1\n8:16 rbytes=20 wbytes=0 rios=1 wios=0\n",
		}
	}
	const scope = "system.slice/docker-c0ffee.scope"
	for membership, files := range map[string]map[string]string{
		"5:memory:/docker/c0ffee\n4:cpu,cpuacct:/docker/c0ffee\n3:blkio:/docker/c0ffee\n0::/\n": v1("docker/c0ffee"),
		"5:memory:/" + scope + "\n4:cpu,cpuacct:/" + scope + "\n3:blkio:/" + scope + "\n":       v1(scope),
		"0::/docker/c0ffee\n":            v2("docker/c0ffee"),
		"0::/" + scope + "\n":            v2(scope),
		"0::/" + scope + "/init.scope\n": v2(scope),
	} {
		root := t.TempDir()
		files["proc/7/cgroup"], files["proc/7/net/dev"], files["proc/7/status"] = membership, netDev, "\nState: S\nNSpid: 7 1\n"
		for name, text := range files {
			path := filepath.Join(root, name)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
		}
		c := &Container{id: "c0ffee", pid: 7, folder: root + "/proc/7", ownNetwork: true}
		if err := c.findCgroup(root); err != nil {
			t.Fatal(err)
		}
		got, err := c.Read()
		if want := (Reading{At: got.At, CPU: 2 * time.Second, Memory: 4000, Received: 110, Sent: 220, Read: 30, Written: 40}); got != want {
			t.Errorf("in %q: got %+v, %v; want %+v", membership, got, err, want)
		}
	}
}

func TestTheMachineIsRead(t *testing.T) {
	r, cores, err := ReadMachine()
	if err != nil || cores == 0 || r.CPU == 0 || r.Memory == 0 || r.Memory > r.MemoryLimit {
		t.Errorf("got %+v and %d cores, %v", r, cores, err)
	}
}
