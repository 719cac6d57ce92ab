package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// running lists the running containers that have the labels, each given as KEY=VALUE.
func running(t testing.TB, n *cluster.Node, labels ...string) []container.Summary {
	t.Helper()
	filter := filters.NewArgs()
	for _, label := range labels {
		filter.Add("label", label)
	}
	list, err := n.Docker.ContainerList(t.Context(), container.ListOptions{Filters: filter})
	must(t, err)
	return list
}

// awaitRunning waits until these nodes run exactly want containers with a label. It returns when
// the last one started, by Docker's record, so neither polling nor an orchestrator's own report counts.
func awaitRunning(t testing.TB, nodes []*cluster.Node, label string, want int) (last time.Time) {
	t.Helper()
	hosts.Eventually(t, cluster.Patience, fmt.Sprintf("%d containers with %s", want, label), func() error {
		found := map[string]*cluster.Node{}
		for _, n := range nodes {
			for _, summary := range running(t, n, label) {
				found[summary.ID] = n
			}
		}
		if len(found) != want {
			return fmt.Errorf("%d run", len(found))
		}
		for id, n := range found {
			inspected, err := n.Docker.ContainerInspect(t.Context(), id)
			if err != nil {
				return err
			}
			started, err := time.Parse(time.RFC3339Nano, inspected.State.StartedAt)
			must(t, err)
			if started.After(last) {
				last = started
			}
		}
		return nil
	})
	return last
}
