package project

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/hostsfile"
)

// hostsInput is all that a container's hosts file depends on.
type hostsInput struct {
	plan *tugv1.ContainerPlan
	// hostname is empty until the container exists, since by default it comes from the ID.
	hostname string
}

// updateHosts brings the hosts files of existing containers up to date.
func (w *worker) updateHosts() {
	for key, c := range w.containers {
		if c.plan != nil && c.docker != nil && (c.hostsErr != nil || c.hostsFor != c.hostsInput()) {
			w.writeHosts(key, c)
		}
	}
}

func (c *container) hostsInput() hostsInput {
	if c.docker == nil {
		return hostsInput{plan: c.plan}
	}
	return hostsInput{c.plan, c.docker.Hostname}
}

// writeHosts returns the file's path, or "" if the service mounts its own. It
// leaves its error in the container.
func (w *worker) writeHosts(key model.Key, c *container) string {
	c.hostsFor, c.hostsErr = c.hostsInput(), nil
	if slices.ContainsFunc(c.plan.GetSpec().GetMounts(), func(m *tugv1.Mount) bool { return path.Clean(m.GetTarget()) == engine.HostsPath }) {
		return ""
	}
	entries, err := c.hostsFor.entries(w.engine.HostGateway())
	if err == nil {
		err = hostsfile.Update(w.hostsFile(key), entries)
	}
	if err != nil {
		c.hostsErr = fmt.Errorf("cannot write the hosts file: %w", err)
	}
	return w.hostsFile(key)
}

func (w *worker) hostsFile(key model.Key) string {
	return filepath.Join(w.dir.HostsFolder(w.name), datadir.FileName(fmt.Sprintf("%s-%d-%s", key.Service, key.Slot, key.Hash)))
}

// entries are in Docker's order: localhost, the extra hosts, the container itself.
func (in hostsInput) entries(hostGateway []netip.Addr) ([]hostsfile.Entry, error) {
	entries := slices.Clone(hostsfile.Localhost)
	for _, extra := range in.plan.GetExtraHosts() {
		addresses := hostGateway
		if extra.GetAddress() != "host-gateway" {
			address, err := netip.ParseAddr(extra.GetAddress())
			if err != nil {
				return nil, fmt.Errorf("the address %q of %s is not an IP address", extra.GetAddress(), extra.GetName())
			}
			addresses = []netip.Addr{address}
		} else if len(addresses) == 0 {
			return nil, errors.New("host-gateway has no address on this node; set host-gateway-ip in Docker's daemon.json")
		}
		for _, address := range addresses {
			entries = append(entries, hostsfile.Entry{Name: extra.GetName(), Address: address})
		}
	}
	short, _, _ := strings.Cut(in.hostname, ".")
	for _, name := range slices.Compact([]string{in.hostname, short}) {
		for _, endpoint := range in.plan.GetEndpoints() {
			if address, err := netip.ParseAddr(endpoint.GetAddress()); err == nil && name != "" {
				entries = append(entries, hostsfile.Entry{Name: name, Address: address})
			}
		}
	}
	return entries, nil
}
