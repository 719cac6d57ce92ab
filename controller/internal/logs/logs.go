// Package logs reads the output of a project's containers from their nodes, those that were replaced included.
//
// A query asks each node that has run the project for a list of its logs, and then reads each log with a call of its
// own. A log is known by its container's ID, and is the same whether Docker has it or the node has kept it.
package logs

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A Query is one operator's reading of one project's logs.
type Query struct {
	Request *tugv1.LogsRequest
	// View returns the project's view now. Its error is errdefs.NotFound once nothing is left of the project.
	View func() (View, error)
	// Read hands over each part of a node's answer, as nodecall.Broker.Read does.
	Read func(
		ctx context.Context, node string, request func(id string) *tugv1.SessionResponse,
		handle func(*tugv1.SendLogsRequest) error,
	) (problem string, err error)
	Send func(*tugv1.LogsResponse) error

	owner   *tugv1.LogOwner
	began   time.Time
	sending sync.Mutex
}

// Run sends the logs of a view in order of time. If the request says to follow, it sends only those of removed
// containers in that way, and then what the others have and gain.
func (q *Query) Run(ctx context.Context, view View) error {
	q.owner, q.began = view.Owner, time.Now()
	nodes := map[string]*node{}
	var listing errgroup.Group
	for name, v := range view.Nodes {
		if n := q.newNode(name); len(n.services(v)) > 0 {
			nodes[name] = n
			listing.Go(func() error { return n.list(ctx, v) })
		}
	}
	if err := listing.Wait(); err != nil {
		return err
	}
	var sources []*source
	for _, n := range nodes {
		for _, s := range n.sources {
			// The nodes' clocks cannot tell whether a container went just before the query or just after.
			if s.done = s.isRemoved() && !q.wantsRemoved(); !s.done {
				sources = append(sources, s)
			}
		}
	}
	slices.SortFunc(sources, byCreation)
	filled, err := q.shareTail(ctx, sources)
	if err != nil {
		return err
	}
	for _, n := range nodes {
		// A run has one container, so nothing else can be missing once that has been found.
		if q.Request.Run != "" && len(sources) > 0 {
			n.problem, n.dropped = "", nil
		}
		if err := n.tellOfGaps(view.Nodes[n.name], filled); err != nil {
			return err
		}
	}
	if !q.follows() {
		return q.merge(ctx, sources)
	}
	if err := q.merge(ctx, slices.DeleteFunc(sources, func(s *source) bool { return !s.isRemoved() })); err != nil {
		return err
	}
	return q.follow(ctx, nodes)
}

func (q *Query) follows() bool { return q.Request.Options.GetFollow() }

// wantsRemoved reports whether the containers that were removed before the query are asked for.
func (q *Query) wantsRemoved() bool {
	return !q.follows() || q.Request.Options.GetSince() != nil || q.Request.Release != 0 || q.Request.Run != ""
}

// wants reports whether a log may have a line that is asked for.
func (q *Query) wants(log *tugv1.ContainerLog) bool {
	r, until := q.Request, q.Request.Options.GetUntil()
	return (r.Release == 0 || r.Release == log.Release) && (r.Run == "" || r.Run == log.Run) &&
		(until == nil || !log.CreatedAt.AsTime().After(until.AsTime()))
}

// options returns a copy of the request's.
func (q *Query) options() *tugv1.LogsOptions {
	options := &tugv1.LogsOptions{}
	proto.Merge(options, q.Request.Options)
	return options
}

func (q *Query) send(message *tugv1.LogsResponse) error {
	q.sending.Lock()
	defer q.sending.Unlock()
	return q.Send(message)
}
