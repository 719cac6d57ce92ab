package placement

import (
	"hash/crc32"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// namesOn returns every name that a service has on a network.
func namesOn(project string, def *tugv1.Service, attachment *tugv1.Attachment) []string {
	var names []string
	for _, name := range append([]string{def.GetName()}, attachment.GetAliases()...) {
		if !slices.Contains(names, name) {
			names = append(names, name, name+"."+project+".tug")
		}
	}
	// Docker's DNS answers for these too, so files rely on them.
	for _, name := range []string{def.GetContainer().GetContainerName(), def.GetContainer().GetHostname()} {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// extraHosts returns a container's hosts entries: the file's own, then the
// computed ones. One that lives in another service's network sees what that sees.
func (d *directory) extraHosts(caller *tugv1.Container) []*tugv1.HostEntry {
	r, def := caller.GetReplica(), d.definition(caller)
	carrier := carrierOf(d.releases[caller.GetRelease()], def)
	entries := slices.Clone(def.GetContainer().GetExtraHosts())
	if carrier != def {
		entries = append(entries, carrier.GetContainer().GetExtraHosts()...)
	}
	if caller.GetPhase() == tugv1.Phase_PHASE_DONE {
		return entries
	}
	reserved := map[string]bool{"localhost": true}
	for _, e := range entries {
		reserved[strings.ToLower(e.GetName())] = true
	}
	var peers []*peer
	for _, attachment := range carrier.GetContainer().GetNetworks() {
		peers = append(peers, d.listedOn(attachment.GetNetwork(), r.GetNode())...)
		for _, name := range namesOn(d.state.GetName(), carrier, attachment) {
			reserved[strings.ToLower(name)] = true
		}
	}
	slices.SortStableFunc(peers, comparePeers)

	// A resolver may use only a name's first line, so callers start at different ones.
	turn := uint64(crc32.ChecksumIEEE([]byte(r.GetService()))) + uint64(r.GetSlot())
	type line struct{ name, address string }
	written := map[line]bool{}
	write := func(targets []target, except string) {
		for i := range targets {
			t := targets[(turn+uint64(i))%uint64(len(targets))]
			for _, name := range t.names {
				if l := (line{name, t.address}); t.node != except && t.address != "" && !written[l] && !reserved[strings.ToLower(name)] {
					written[l] = true
					entries = append(entries, &tugv1.HostEntry{Name: name, Address: t.address})
				}
			}
		}
	}
	for _, p := range peers {
		if p.service != carrier.GetName() {
			// Local replicas come first: they answer on every port.
			local, remote := p.seenFrom(r.GetNode())
			write(local, "")
			write(remote, r.GetNode())
		}
	}
	return entries
}
