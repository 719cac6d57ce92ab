package nodes

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// NewRecord returns the record of a node that joins now. The grant may be nil.
func NewRecord(name, fingerprint string, grant *tugv1.NodeGrant) *tugv1.NodeRecord {
	return &tugv1.NodeRecord{
		Node:           &tugv1.Node{Name: name, JoinedAt: timestamppb.Now()},
		KeyFingerprint: fingerprint,
		Grant:          grant,
	}
}

// withHello returns a record with what the agent says of its node, within the limits of its join token's grant.
func withHello(record *tugv1.NodeRecord, hello *tugv1.Node) *tugv1.NodeRecord {
	was, node := record.Node, proto.CloneOf(hello)
	node.Name, node.JoinedAt, node.Draining = was.Name, was.JoinedAt, was.Draining
	node.Online, node.Lost, node.Silence, node.SilentSince = true, false, tugv1.Silence_SILENCE_UNSPECIFIED, nil
	node.Capacity = cmp.Or(node.Capacity, was.Capacity)

	record = proto.CloneOf(record)
	record.Node, record.OwnLabels = node, node.Labels
	if grant := record.Grant; grant != nil {
		if len(grant.Labels) > 0 {
			record.OwnLabels = slices.Clone(grant.Labels)
		}
		if grant.Ingress != nil {
			node.Ingress = node.Ingress && *grant.Ingress
		}
	}
	node.Labels = labelsOf(record)
	return record
}

// WithDraining returns a record in which the node's drain has started or ended.
func WithDraining(record *tugv1.NodeRecord, draining bool) *tugv1.NodeRecord {
	record = proto.CloneOf(record)
	record.Node.Draining = draining
	return record
}

// AwaitsLoadBalancers reports whether load balancers may still send clients to a node that is being drained.
// The first release's ingress has no health path by which to tell them, and its agent cannot pass the drain on.
func AwaitsLoadBalancers(node *tugv1.Node) bool {
	serves := node.Online && node.Ingress && node.IngressProblem == ""
	return serves && min(node.Level, node.IngressLevel) >= 2 && !node.IngressDrained
}

// CheckRemoval refuses to remove a node that holds volumes, or is online and runs services, given as PROJECT/SERVICE.
func CheckRemoval(node *tugv1.Node, services []string, volumes []*tugv1.VolumeStatus) error {
	if node.Online && len(services) > 0 {
		return errdefs.Refused.Errorf("%[1]s runs %[2]s; move that with `tugctl node drain %[1]s`, "+
			"or add --force to leave it running out of Tug's sight", node.Name, strings.Join(services, ", "))
	}
	var data []string
	for _, v := range volumes {
		data = append(data, v.Name+" of "+v.Project)
	}
	if len(data) > 0 {
		return errdefs.Refused.Errorf("%s holds data: %s; remove that with `tugctl volume rm`, or add --force, "+
			"after which services that mount it wait for a node of this name to have it again",
			node.Name, strings.Join(data, ", "))
	}
	return nil
}
