package stats

import (
	"fmt"

	"github.com/tugctl/tug/cmd/tugctl/internal/terminal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client/describe"
	"github.com/tugctl/tug/internal/english"
)

var usageHeadings = []string{"CPU", "MEMORY", "NET IN", "NET OUT", "READ", "WRITE"}

// printNow shows one project with its replicas, or with "" all projects without them.
func printNow(out *terminal.Printer, stats *tugv1.GetStatsResponse, project string) {
	if len(stats.GetServices())+len(stats.GetGaps()) == 0 {
		out.Linef("No container is running.")
	}
	printTables(out, serviceRows(stats.GetServices(), project), volumeRows(stats.GetVolumes(), project),
		nodeRows(stats.GetNodes()), diskRows(stats.GetNodes()))
}

// printTables leaves out those that have only their headings.
func printTables(out *terminal.Printer, tables ...[][]string) {
	gap := ""
	for _, rows := range tables {
		if len(rows) > 1 {
			out.Raw(gap)
			out.Table("", rows)
			gap = "\n"
		}
	}
}

// qualified adds the project's name, unless only that project is shown.
func qualified(project, name, shown string) string {
	if shown != "" {
		return name
	}
	return project + "/" + name
}

func serviceRows(services []*tugv1.ServiceStats, project string) [][]string {
	rows := [][]string{append([]string{"SERVICE", "NODE"}, usageHeadings...)}
	for _, s := range services {
		nodes, ownNetwork := map[string]bool{}, false
		where := ""
		for _, r := range s.GetReplicas() {
			where, nodes[r.GetNode()], ownNetwork = r.GetNode(), true, ownNetwork || !r.GetSharesNetwork()
		}
		if len(nodes) > 1 {
			where = english.Plural(len(nodes), "node")
		}
		name := qualified(s.GetProject(), s.GetService(), project)
		rows = append(rows, append([]string{name, where}, usageCells(s.GetUsage(), s.GetLimits(), ownNetwork)...))
		if project == "" || len(s.GetReplicas()) == 1 {
			continue
		}
		for _, r := range s.GetReplicas() {
			cells := usageCells(r.GetUsage(), r.GetLimits(), !r.GetSharesNetwork())
			rows = append(rows, append([]string{"  " + describe.ReplicaName(r), r.GetNode()}, cells...))
		}
	}
	return rows
}

func usageCells(u *tugv1.Usage, limits *tugv1.UsageLimits, ownNetwork bool) []string {
	cpu, memory := describe.CPU(u.GetCpu()), describe.Memory(u.GetMemory())
	if limits.GetCpu() > 0 {
		cpu += fmt.Sprintf(" / %.0f%%", limits.GetCpu()*100)
	}
	if u.GetMemory() == 0 {
		// The kernel does not count it, as on a Raspberry Pi by default.
		memory = ""
	} else if limits.GetMemory() > 0 {
		memory += " / " + describe.Memory(limits.GetMemory())
	}
	received, sent := "shared", "shared"
	if ownNetwork {
		received, sent = describe.Rate(u.GetReceived()), describe.Rate(u.GetSent())
	}
	return []string{cpu, memory, received, sent, describe.Rate(u.GetRead()), describe.Rate(u.GetWritten())}
}

func volumeRows(volumes []*tugv1.VolumeStats, project string) [][]string {
	rows := [][]string{{"VOLUME", "NODE", "SIZE", "MEASURED"}}
	for _, v := range volumes {
		rows = append(rows, []string{
			qualified(v.GetProject(), v.GetName(), project), v.GetNode(), describe.VolumeSize(v), describe.Ago(v.GetMeasuredAt()),
		})
	}
	return rows
}

func nodeRows(nodes []*tugv1.NodeStats) [][]string {
	rows := [][]string{append([]string{"NODE"}, usageHeadings...)}
	for _, n := range nodes {
		rows = append(rows, append([]string{n.GetNode()}, usageCells(n.GetUsage(), n.GetLimits(), true)...))
	}
	return rows
}

func diskRows(nodes []*tugv1.NodeStats) [][]string {
	rows := [][]string{{"NODE", "DISK OF", "FREE", "SIZE", "FREE INODES"}}
	for _, n := range nodes {
		for _, d := range n.GetDisks() {
			free := fmt.Sprintf("%s (%s)", english.Size(d.GetFree()), share(d.GetFree(), d.GetSize()))
			rows = append(rows, []string{
				n.GetNode(), d.GetPath(), free, english.Size(d.GetSize()), share(d.GetFreeInodes(), d.GetInodes()),
			})
		}
	}
	return rows
}

// share is empty where there is no whole, as with the inodes of btrfs.
func share(part, whole uint64) string {
	if whole == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(whole))
}
