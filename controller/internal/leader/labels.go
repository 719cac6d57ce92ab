package leader

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// MaxLabels is the most labels that a node can have.
const MaxLabels = 100

// labelsOf applies the operators' edits to a node's own labels.
func labelsOf(record *tugv1.NodeRecord) (labels []string) {
	// An added KEY=VALUE hides the node's own value for that key, whatever it may become.
	setKeys := map[string]bool{}
	for label, added := range record.LabelEdits {
		if key, _, pair := strings.Cut(label, "="); added {
			labels, setKeys[key] = append(labels, label), setKeys[key] || pair
		}
	}
	for _, label := range record.OwnLabels {
		key, _, pair := strings.Cut(label, "=")
		if _, edited := record.LabelEdits[label]; !edited && !(pair && setKeys[key]) {
			labels = append(labels, label)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(labels)))
}

// Label edits a node's labels, which must be valid.
func (l *Leader) Label(author, name string, add, remove []string) (labelled *tugv1.Node, err error) {
	err = l.withNode(name, func(n *node) error {
		record := proto.CloneOf(n.record)
		edits := map[string]bool{}
		maps.Copy(edits, record.LabelEdits)
		drop := func(unwanted string) {
			matches := func(label string) bool { return label == unwanted || strings.HasPrefix(label, unwanted+"=") }
			maps.DeleteFunc(edits, func(label string, _ bool) bool { return matches(label) })
			for _, label := range record.OwnLabels {
				if matches(label) {
					edits[label] = false
				}
			}
		}
		for _, label := range remove {
			drop(label)
		}
		for _, label := range add {
			if key, _, pair := strings.Cut(label, "="); pair {
				drop(key)
			}
			edits[label] = true
		}
		record.LabelEdits = edits
		if record.Node.Labels = labelsOf(record); len(record.Node.Labels) > MaxLabels {
			return status.Errorf(codes.InvalidArgument, "a node can have at most %d labels", MaxLabels)
		}
		labelled = record.Node
		return l.storeNode(record, nodeEvent(author, name, "set the labels of %s to [%s]", name, strings.Join(labelled.Labels, ", ")))
	})
	return labelled, err
}
