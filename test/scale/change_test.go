package scale

import (
	"fmt"
	"slices"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	siteReplicas = 2
	// changes is more than rounds, since one takes only milliseconds.
	changes = 15
)

// startWithSite returns a full cluster that also runs version 0 of the site.
func startWithSite(t testing.TB, nodes int) *cluster {
	t.Helper()
	c := start(t, 1)
	c.join(nodes)
	c.fill()
	c.deploy(site(t, 0))
	return c
}

// change deploys a version of the site. It fails unless just that project's nodes and the ingress nodes get plans.
func (c *cluster) change(version *tugv1.Project) time.Duration {
	c.t.Helper()
	var before []tally
	for _, a := range c.agents {
		before = append(before, a.now())
	}
	took := c.deploy(version)
	status, err := c.operator.GetProject(c.life, &tugv1.GetProjectRequest{Project: version.Name})
	must(c.t, err)
	started := 0
	for i, a := range c.agents {
		now := a.now()
		runsIt := slices.ContainsFunc(status.Project.Replicas, func(r *tugv1.ReplicaStatus) bool { return r.Node == a.hello.Name })
		if plans := now.plans - before[i].plans; (plans > 0) != (runsIt || a.hello.Ingress) {
			c.t.Errorf("%s got %d plans; it runs the service: %t; it runs the ingress: %t", a.hello.Name, plans, runsIt, a.hello.Ingress)
		}
		started += now.started - before[i].started
	}
	if started != siteReplicas {
		c.t.Errorf("the nodes started %d containers, want %d", started, siteReplicas)
	}
	return took
}

func TestOnlyItsNodesAndTheIngressHearOfAChange(t *testing.T) {
	c := startWithSite(t, 10)
	c.change(site(t, 1))
}

// BenchmarkSmallChange replaces the two replicas of one service in a full cluster: on
// its own, and straight after a change to a node, whose cost it then has to wait for.
func BenchmarkSmallChange(b *testing.B) {
	measure := func(nodes int) (alone, afterLabel *figures.Series) {
		alone = &figures.Series{Name: fmt.Sprint(nodes, " nodes"), Unit: "ms"}
		afterLabel = &figures.Series{Name: fmt.Sprint(nodes, " nodes, one just labelled"), Unit: "ms"}
		c := startWithSite(b, nodes)
		defer c.stop()
		for i := range changes {
			one, another := site(b, 2*i+1), site(b, 2*i+2)
			alone.Add(1000 * c.change(one).Seconds())
			_, err := c.operator.LabelNode(c.life, &tugv1.LabelNodeRequest{Node: hello(nodes / 2).Name, Add: []string{fmt.Sprint("round=", i)}})
			must(b, err)
			afterLabel.Add(1000 * c.change(another).Seconds())
		}
		c.checkSteady()
		return alone, afterLabel
	}
	small, smallAfterLabel := measure(10)
	large, largeAfterLabel := measure(*nodeCount)
	figures.Print(b, "One small service changed, until all plans are acknowledged", small, large, smallAfterLabel, largeAfterLabel)
	figures.AtMost(b, large, small, 2)
}
