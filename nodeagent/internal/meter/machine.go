package meter

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	proc "github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"
	"github.com/vishvananda/netlink"
)

const sectorSize = 512

// ReadMachine returns the counters of the whole machine, and its number of cores.
func ReadMachine() (r Reading, cores int, err error) {
	all, err := proc.NewDefaultFS()
	if err != nil {
		return r, 0, err
	}
	r.At = time.Now()
	stat, statErr := all.Stat()
	cpu := stat.CPUTotal
	r.CPU = time.Duration((cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ) * float64(time.Second))
	memory, memoryErr := all.Meminfo()
	if memory.MemTotalBytes != nil && memory.MemAvailableBytes != nil {
		r.Memory, r.MemoryLimit = *memory.MemTotalBytes-*memory.MemAvailableBytes, *memory.MemTotalBytes
	}
	err = errors.Join(statErr, memoryErr, r.addLinks(), r.addDisks())
	return r, len(stat.CPU), err
}

// addLinks counts what leaves the machine, once: bridges, bonds and tunnels pass it on to these links.
func (r *Reading) addLinks() error {
	links, err := netlink.LinkList()
	for _, link := range links {
		attrs := link.Attrs()
		physical := link.Type() == "device" && attrs.Flags&net.FlagLoopback == 0
		// A machine that is itself a container has a veth. Those of Docker's containers are in bridges.
		uplink := link.Type() == "veth" && attrs.MasterIndex == 0
		if (physical || uplink) && attrs.Statistics != nil {
			r.Received += attrs.Statistics.RxBytes
			r.Sent += attrs.Statistics.TxBytes
		}
	}
	// The links change whenever a container starts, and the machine's own come first.
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil
	}
	return err
}

// addDisks leaves out partitions, and the devices that are made of others, such as LVM's.
func (r *Reading) addDisks() error {
	all, err := blockdevice.NewDefaultFS()
	if err != nil {
		return err
	}
	disks, err := all.ProcDiskstats()
	for _, disk := range disks {
		if _, err := os.Stat(filepath.Join("/sys/block", disk.DeviceName, "device")); err == nil {
			r.Read += disk.ReadSectors * sectorSize
			r.Written += disk.WriteSectors * sectorSize
		}
	}
	return err
}
