package meter

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs"
	"github.com/opencontainers/cgroups/fs2"
	proc "github.com/prometheus/procfs"

	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// ErrNoProcess means that a container's process has ended, or is out of the agent's sight.
var ErrNoProcess = errors.New("its process cannot be found")

// noLimit is below what each version of cgroups shows for memory without a limit.
const noLimit = 1 << 62

// A Container reads the counters of one run of a container.
type Container struct {
	id  string
	pid int
	// folder is that of its main process.
	folder     string
	cgroup     cgroups.Manager
	ownNetwork bool
}

// OpenContainer finds a container by its main process, whose number is Docker's. Unless it has its own network, its
// readings have no traffic.
func OpenContainer(id string, pid int, ownNetwork bool) (*Container, error) {
	c := &Container{id: id, pid: pid, folder: procfs.Find(id, pid), ownNetwork: ownNetwork}
	if c.folder == "" {
		return nil, ErrNoProcess
	}
	return c, c.findCgroup("/sys/fs/cgroup")
}

// findCgroup goes by the process, so Docker's cgroup driver and parent do not matter.
func (c *Container) findCgroup(root string) error {
	paths, err := cgroups.ParseCgroupFile(filepath.Join(c.folder, "cgroup"))
	if err != nil {
		return ErrNoProcess
	}
	for controller, path := range paths {
		// A process such as systemd moves itself further down.
		above, below, _ := strings.Cut(path, c.id)
		suffix, _, _ := strings.Cut(below, "/")
		paths[controller] = filepath.Join(root, controller, above+c.id+suffix)
	}
	config := &cgroups.Cgroup{Resources: &cgroups.Resources{}}
	if _, v1 := paths["cpuacct"]; v1 {
		c.cgroup, err = fs.NewManager(config, paths)
	} else {
		c.cgroup, err = fs2.NewManager(config, paths[""])
	}
	return err
}

// HasEnded reports whether the run is over.
func (c *Container) HasEnded() bool { return !procfs.IsMain(c.folder, c.id, c.pid) }

// Read fails with ErrNoProcess once the run has ended.
func (c *Container) Read() (Reading, error) {
	r, err := c.read()
	// The next run has the same cgroup, and another process may have the number.
	if c.HasEnded() {
		return Reading{}, ErrNoProcess
	}
	return r, err
}

func (c *Container) read() (Reading, error) {
	at := time.Now()
	stats, err := c.cgroup.Stats(&cgroups.StatsOptions{Controllers: cgroups.CPU | cgroups.Memory | cgroups.IO})
	if err != nil {
		return Reading{}, err
	}
	r := Reading{At: at, CPU: time.Duration(stats.CpuStats.CpuUsage.TotalUsage), Memory: withoutCache(stats.MemoryStats)}
	if limit := stats.MemoryStats.Usage.Limit; limit < noLimit {
		r.MemoryLimit = limit
	}
	for _, entry := range stats.BlkioStats.IoServiceBytesRecursive {
		switch entry.Op {
		case "Read":
			r.Read += entry.Value
		case "Write":
			r.Written += entry.Value
		}
	}
	if c.ownNetwork {
		r.Received, r.Sent, err = c.traffic()
	}
	return r, err
}

// withoutCache leaves out the inactive page cache. Only cgroup v1 has totals, and only those include the cgroups below.
func withoutCache(memory cgroups.MemoryStats) uint64 {
	cache, v1 := memory.Stats["total_inactive_file"]
	if !v1 {
		cache = memory.Stats["inactive_file"]
	}
	if cache < memory.Usage.Usage {
		return memory.Usage.Usage - cache
	}
	return memory.Usage.Usage
}

func (c *Container) traffic() (received, sent uint64, err error) {
	all, err := proc.NewFS(filepath.Dir(c.folder))
	if err != nil {
		return 0, 0, err
	}
	pid, _ := strconv.Atoi(filepath.Base(c.folder))
	process, err := all.Proc(pid)
	if err != nil {
		return 0, 0, err
	}
	devices, err := process.NetDev()
	delete(devices, "lo")
	total := devices.Total()
	return total.RxBytes, total.TxBytes, err
}
