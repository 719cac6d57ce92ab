package bench

import (
	"testing"

	"github.com/prometheus/procfs"

	"github.com/tugctl/tug/test/internal/cluster"
)

// machineCPU returns the seconds for which the machine's cores have been busy.
func machineCPU(t testing.TB) float64 {
	t.Helper()
	proc, err := procfs.NewDefaultFS()
	must(t, err)
	stat, err := proc.Stat()
	must(t, err)
	all := stat.CPUTotal
	return all.User + all.Nice + all.System + all.IRQ + all.SoftIRQ
}

// processCPU returns the seconds for which the processes have run.
func processCPU(t testing.TB, processes []procfs.Proc) (total float64) {
	t.Helper()
	for _, p := range processes {
		stat, err := p.Stat()
		must(t, err)
		total += stat.CPUTime()
	}
	return total
}

// processMegabytes returns the processes' memory (PSS), in millions of bytes.
func processMegabytes(t testing.TB, processes []procfs.Proc) (total float64) {
	t.Helper()
	for _, p := range processes {
		memory, err := p.ProcSMapsRollup()
		must(t, err)
		if memory.Pss == 0 {
			t.Fatalf("process %d has ended", p.PID)
		}
		total += float64(memory.Pss) / 1e6
	}
	return total
}

// daemons returns a cluster's controller and agents.
func daemons(c *cluster.Cluster) (processes []procfs.Proc, err error) {
	pids := []int{c.Controller.Pid()}
	for _, n := range c.Nodes {
		pids = append(pids, n.Agent.Pid())
	}
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		if err != nil {
			return nil, err
		}
		processes = append(processes, p)
	}
	return processes, nil
}
