// Package accesslog merges the access logs of a project's ingress nodes into one stream, in order of time.
package accesslog

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// batchEntries bounds a message. An entry has at most about 2 KiB.
const batchEntries = 512

// Plans are those of a project that have routes, by ingress node.
type Plans = map[string]*tugv1.NodePlan

// A Query is one operator's reading of one project's log.
type Query struct {
	Request *tugv1.ReadAccessLogRequest
	// Plans returns the project's plans now, and a channel that is closed when they may have changed. The channel is
	// nil once the project has been removed.
	Plans func() (plans Plans, changed <-chan struct{}, err error)
	// Read hands over each part of a node's answer, as nodecall.Broker.Read does.
	Read func(
		ctx context.Context, node string, order *tugv1.AccessLogOrder, handle func(*tugv1.SendAccessLogRequest) error,
	) (problem string, err error)
	Send func(*tugv1.ReadAccessLogResponse) error
}

// A source is how far one node's log has been read.
type source struct {
	node string
	// options ask for what has not been read.
	options *tugv1.LogsOptions
	// problem is the one that was last reported, until the node can be read again.
	problem string
}

// A part is what one node has sent.
type part struct {
	*tugv1.SendAccessLogRequest
	node string
}

// Run sends what the nodes have and then, if the request says to follow, what they gain until the project is removed.
func (q Query) Run(ctx context.Context) error {
	plans, _, err := q.Plans()
	if err != nil {
		return err
	}
	began, sources := time.Now(), map[string]*source{}
	for node := range plans {
		sources[node] = q.newSource(node)
	}
	if err := q.merge(ctx, plans, sources); err != nil || !q.Request.GetOptions().GetFollow() {
		return err
	}
	for _, s := range sources {
		// It is too late for the tail of a node that could not be read.
		if s.options.Tail != nil && s.problem != "" && s.options.Since.AsTime().Before(began) {
			s.options.Since = timestamppb.New(began)
		}
	}
	return q.follow(ctx, sources)
}

func (q Query) newSource(node string) *source {
	options := &tugv1.LogsOptions{}
	proto.Merge(options, q.Request.GetOptions())
	options.Follow = false
	return &source{node: node, options: options}
}

// read passes on a node's answer to one order. A problem is passed on once, however often it is met.
func (q Query) read(ctx context.Context, s *source, plan *tugv1.NodePlan, parts chan<- part) {
	order := &tugv1.AccessLogOrder{
		Project: q.Request.GetProject(), ProjectId: plan.GetProjectId(), Services: q.Request.GetServices(),
		Options: proto.CloneOf(s.options),
	}
	handle := func(message *tugv1.SendAccessLogRequest) error {
		if message.Resume != nil {
			s.options.Since, s.options.Tail, s.problem = message.Resume, nil, ""
		}
		if problem := message.GetGap().GetProblem(); problem == s.problem && problem != "" {
			return nil
		} else if problem != "" {
			s.problem = problem
		}
		select {
		case parts <- part{message, s.node}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// Read and handle fail only when ctx ends, which the caller sees for itself.
	if problem, _ := q.Read(ctx, s.node, order, handle); problem != "" {
		_ = handle(&tugv1.SendAccessLogRequest{Gap: &tugv1.AccessGap{Problem: problem}})
	}
}

// sendGap passes on what a part says is missing.
func (q Query) sendGap(p part) error {
	if proto.Size(p.Gap) == 0 {
		return nil
	}
	p.Gap.Node = p.node
	return q.Send(&tugv1.ReadAccessLogResponse{Gap: p.Gap})
}

// sendEntries leaves out what a node says of a host that only other nodes serve.
func (q Query) sendEntries(entries []*tugv1.AccessEntry, servers servers) error {
	entries = slices.DeleteFunc(entries, func(e *tugv1.AccessEntry) bool { return !servers.allow(e.Node, e.Host) })
	for batch := range slices.Chunk(entries, batchEntries) {
		if err := q.Send(&tugv1.ReadAccessLogResponse{Entries: batch}); err != nil {
			return err
		}
	}
	return nil
}

// entries returns those of the part, with the name of the node that really sent them.
func (p part) entries() []*tugv1.AccessEntry {
	for _, e := range p.Entries {
		e.Node = p.node
	}
	return p.Entries
}

func byTime(a, b *tugv1.AccessEntry) int { return a.Time.AsTime().Compare(b.Time.AsTime()) }

// servers has the nodes that serve each host or wildcard.
type servers map[string]map[string]bool

func serversOf(plans Plans) servers {
	all := servers{}
	for node, plan := range plans {
		for _, route := range plan.GetRoutes() {
			for _, host := range route.GetRoute().GetHosts() {
				if all[host] == nil {
					all[host] = map[string]bool{}
				}
				all[host][node] = true
			}
		}
	}
	return all
}

// allow lets a host through that the project no longer has, since its entries are history.
func (s servers) allow(node, host string) bool {
	exact, wildcard := s[host], s[model.WildcardOver(host)]
	return exact[node] || wildcard[node] || exact == nil && wildcard == nil
}
