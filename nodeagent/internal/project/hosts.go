package project

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/network"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/hostsfile"
)

// nodeHosts is the node's own hosts file.
const nodeHosts = "/etc/hosts"

// hostsInput is all that a container's hosts file depends on.
type hostsInput struct {
	plan *tugv1.ContainerPlan
	// hostname is empty until the container exists, since by default it comes from the ID.
	hostname string
	// addresses are its own, between spaces. Those that Docker gives out are known once it runs.
	addresses string
}

// updateHosts brings the hosts files of existing containers up to date.
func (w *worker) updateHosts() {
	for key, c := range w.containers {
		if c.plan != nil && c.docker != nil && hasHostsFile(c.plan.GetSpec()) && (c.hostsErr != nil || c.hostsFor != c.hostsInput()) {
			w.writeHosts(key, c)
		}
	}
}

func (c *container) hostsInput() hostsInput {
	in := hostsInput{plan: c.plan}
	var given map[string]engine.Endpoint
	if c.docker != nil {
		in.hostname, given = c.docker.Hostname, c.docker.Endpoints
	}
	in.addresses = given[c.plan.GetSpec().GetNetworkMode()].Address
	for _, e := range c.plan.GetEndpoints() {
		in.addresses += " " + cmp.Or(e.GetAddress(), given[e.GetNetwork()].Address)
	}
	return in
}

func mountsHosts(spec *tugv1.ContainerSpec) bool {
	return slices.ContainsFunc(spec.GetMounts(), func(m *tugv1.Mount) bool { return path.Clean(m.GetTarget()) == engine.HostsPath })
}

// hasHostsFile reports whether the agent keeps a file for the container. On the
// default bridge no entry changes, and Docker's own file also has its links;
// but volumes_from would put another container's in its place.
func hasHostsFile(spec *tugv1.ContainerSpec) bool {
	switch kind, _, _ := strings.Cut(spec.GetNetworkMode(), ":"); {
	case mountsHosts(spec), kind == "service", kind == "container":
		return false
	case kind == network.NetworkBridge:
		return len(spec.GetVolumesFrom()) > 0
	default:
		return true
	}
}

// prepareHosts returns the file to mount in a container that is not running, or
// "" for none. It leaves its error in the container.
func (w *worker) prepareHosts(key model.Key, c *container) string {
	spec := c.plan.GetSpec()
	owner, carrier := w.carrier(key)
	if mountsHosts(spec) || !hasHostsFile(carrier.plan.GetSpec()) {
		return ""
	}
	if spec.GetNetworkMode() == network.NetworkHost {
		if err := hostsfile.Copy(w.hostsFile(key), nodeHosts); err != nil {
			c.hostsErr = fmt.Errorf("cannot copy the node's hosts file: %w", err)
			return ""
		}
	}
	if owner == key {
		w.writeHosts(key, c)
	}
	return w.hostsFile(owner)
}

// writeHosts leaves its error in the container.
func (w *worker) writeHosts(key model.Key, c *container) {
	c.hostsFor, c.hostsErr = c.hostsInput(), nil
	entries, err := c.hostsFor.entries(w.engine.HostGateway())
	if err == nil {
		err = hostsfile.Update(w.hostsFile(key), entries)
	}
	if err != nil {
		c.hostsErr = fmt.Errorf("cannot write the hosts file: %w", err)
	}
}

func (w *worker) hostsFile(key model.Key) string {
	return filepath.Join(w.dir.HostsFolder(w.name), datadir.FileName(fileName(key)))
}

// entries are in Docker's order: localhost, the extra hosts, the container itself.
func (in hostsInput) entries(hostGateway []netip.Addr) (entries []hostsfile.Entry, err error) {
	// The node's own file has localhost.
	if in.plan.GetSpec().GetNetworkMode() != network.NetworkHost {
		entries = slices.Clone(hostsfile.Localhost)
	}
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
	full := strings.TrimSuffix(in.hostname+"."+in.plan.GetSpec().GetDomainname(), ".")
	short, _, _ := strings.Cut(in.hostname, ".")
	for _, name := range slices.Compact([]string{full, short}) {
		for own := range strings.FieldsSeq(in.addresses) {
			if address, err := netip.ParseAddr(own); err == nil && in.hostname != "" {
				entries = append(entries, hostsfile.Entry{Name: name, Address: address})
			}
		}
	}
	return entries, nil
}
