package scale

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
)

// calm is how long no plan must come for the cluster to be at rest.
const calm = 200 * time.Millisecond

// deploy starts all the projects at once, and returns when the cluster is at rest again. It returns
// how long it took until every release had succeeded, and every plan had been acknowledged.
func (c *cluster) deploy(projects ...*tugv1.Project) time.Duration {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	began := time.Now()
	releases, ctx := errgroup.WithContext(ctx)
	for _, project := range projects {
		releases.Go(func() error { return c.release(ctx, project) })
	}
	must(c.t, releases.Wait())
	succeeded := time.Now()
	c.rest()
	for _, project := range projects {
		c.awaitUnchanged(project)
	}
	return later(succeeded, c.total().answeredAt).Sub(began)
}

// awaitUnchanged waits for the leader's word that a project serves, and that every node follows its latest plan.
func (c *cluster) awaitUnchanged(project *tugv1.Project) {
	c.t.Helper()
	hosts.Eventually(c.t, patience, "a deploy of "+project.Name+" to have nothing to do", func() error {
		response, err := c.operator.Deploy(c.life, &tugv1.DeployRequest{Project: project, DryRun: true, SkipNodes: true})
		if err == nil && !response.Unchanged {
			return fmt.Errorf("it would begin a release, with the changes %v", response.Changes)
		}
		return err
	})
}

// release makes the calls of `tugctl deploy`.
func (c *cluster) release(ctx context.Context, project *tugv1.Project) error {
	response, err := c.operator.Deploy(ctx, &tugv1.DeployRequest{Project: project})
	if err != nil {
		return err
	}
	release := response.Release
	watch, err := c.operator.WatchRelease(ctx, &tugv1.WatchReleaseRequest{Project: project.Name, Release: release.Number})
	if err != nil {
		return err
	}
	for release.State == tugv1.ReleaseState_RELEASE_STATE_DEPLOYING {
		news, err := watch.Recv()
		if err != nil {
			return fmt.Errorf("%s: %w", project.Name, err)
		}
		release = news.Release
	}
	if release.State != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
		return fmt.Errorf("%s: %v: %v", project.Name, release.State, release.Failure)
	}
	return nil
}

// rest waits until no more plans come, and returns when the last was acknowledged.
func (c *cluster) rest() time.Time {
	c.t.Helper()
	hosts.Eventually(c.t, patience, "the plans to end", func() error {
		time.Sleep(calm)
		if since := time.Since(c.total().answeredAt); since < calm {
			return fmt.Errorf("one came %v ago", since)
		}
		return nil
	})
	return c.total().answeredAt
}

// fill deploys the shops for the cluster's size.
func (c *cluster) fill() time.Duration {
	c.t.Helper()
	took := c.deploy(shops(c.t, len(c.agents))...)
	if total, want := c.total(), len(c.agents)*replicasPerNode; total.started != want || total.stopped != 0 {
		c.t.Fatalf("the nodes started %d containers and stopped %d, want %d and none", total.started, total.stopped, want)
	}
	return took
}

// checkSteady fails if an agent has had to connect again, or the leader has taken a node for offline.
func (c *cluster) checkSteady() {
	c.t.Helper()
	if got, want := c.total().sessions, len(c.agents); got != want {
		c.t.Errorf("the agents have had %d sessions, want %d", got, want)
	}
	c.checkNoneOffline()
}

// checkNoneOffline fails if a leader has taken a node for offline, or evicted a replica.
func (c *cluster) checkNoneOffline() {
	c.t.Helper()
	watch, err := tugv1.NewEventServiceClient(c.conn).WatchEvents(c.life, &tugv1.WatchEventsRequest{})
	must(c.t, err)
	for {
		next, err := watch.Recv()
		if errors.Is(err, io.EOF) {
			return
		}
		must(c.t, err)
		for _, event := range next.Events {
			if event.Kind == tugv1.EventKind_EVENT_KIND_EVICTION || strings.HasSuffix(event.Message, " is offline") {
				c.t.Fatalf("the leader says: %s", event.Message)
			}
		}
	}
}
