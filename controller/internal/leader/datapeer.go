package leader

import (
	"cmp"
	"fmt"
	"net"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// DataPeer returns how to reach a node's data port. That of a node with no address is on its own loopback.
func (a *Agents) DataPeer(name string) (*tugv1.DataPeer, error) {
	return locked(a.term, func() (*tugv1.DataPeer, error) {
		record, err := a.nodes.Record(name)
		if err != nil {
			return nil, err
		}
		if a.nodes.Session(name) == nil && record.Node.DataPort == 0 {
			return nil, errdefs.Unavailable.Errorf("%s is not connected", name)
		}
		if record.Node.DataPort == 0 {
			return nil, errdefs.Refused.Errorf("node %s runs an older Tug, which cannot store backups; upgrade it", name)
		}
		address := net.JoinHostPort(cmp.Or(record.Node.Address, "127.0.0.1"), fmt.Sprint(record.Node.DataPort))
		return &tugv1.DataPeer{Node: name, Address: address, KeyFingerprint: record.KeyFingerprint}, nil
	})
}
