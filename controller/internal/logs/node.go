package logs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	// maxLogs bounds a node's list. A node has room for fewer.
	maxLogs = 300_000
	// listOverlap is how far a list reaches back before the newest removal in the last one, since a log is dated
	// before it has been copied.
	listOverlap = time.Minute
)

var errEndlessList = errors.New("it lists more logs than it can have")

// A node is what a query knows of the logs on one node.
type node struct {
	query *Query
	name  string
	// sources has the logs that are asked for, by container ID.
	sources map[string]*source
	// since leaves the logs that were removed before it out of the next list.
	since time.Time
	// hasListed means that the query knows what the node had when it began.
	hasListed bool
	// problem is why the last list failed, and dropped is as in that list.
	problem string
	dropped map[string]*timestamppb.Timestamp
	// toldProblem and toldDropped have been sent.
	toldProblem string
	toldDropped map[string]time.Time
}

func (q *Query) newNode(name string) *node {
	n := &node{query: q, name: name, sources: map[string]*source{}, toldDropped: map[string]time.Time{}}
	if n.since = q.Request.Options.GetSince().AsTime(); !q.wantsRemoved() {
		n.since = q.began.Add(-listOverlap)
	}
	return n
}

// services returns those of which the node may have lines that are asked for.
func (n *node) services(v *NodeView) (services []string) {
	request := n.query.Request
	since := request.Options.GetSince().AsTime()
	if !n.query.wantsRemoved() || since.After(n.query.began) {
		since = n.query.began
	}
	for service, ran := range v.Ran {
		isAsked := func(name string) bool { return isPartOf(name, service) }
		if (len(request.Services) == 0 || slices.ContainsFunc(request.Services, isAsked)) && ran.After(since.Add(-listOverlap)) {
			services = append(services, service)
		}
	}
	slices.Sort(services)
	return services
}

// isPartOf reports whether a name is a service's or one of its hooks'. A hook may have left the file.
func isPartOf(service, name string) bool {
	index, err := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	return name == service || err == nil && name == model.HookName(service, index)
}

func listMessage(order *tugv1.ListLogsOrder) *tugv1.SessionResponse {
	return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_ListLogs{ListLogs: order}}
}

// list brings the sources up to date. It fails only if ctx ends.
func (n *node) list(ctx context.Context, v *NodeView) error {
	services, found := n.services(v), map[string]listed{}
	if !v.KeepsNone && len(services) > 0 {
		if err := n.ask(ctx, services, found); err != nil {
			return err
		}
	}
	// A container that the node does not list is read by its key. An old agent may have made it, or may still run.
	for _, c := range v.Containers {
		if _, ok := found[c.Log.Id]; !ok && !n.sources[c.Log.Id].isListed() {
			found[c.Log.Id] = listed{log: c.Log, byKey: true, mayBeGone: c.MayBeGone}
		}
	}
	for id, l := range found {
		switch {
		case !slices.Contains(services, l.log.Key.GetService()) || !n.query.wants(l.log):
		case n.sources[id] == nil:
			n.sources[id] = &source{query: n.query, node: n.name, listed: l, options: n.query.options()}
		case !n.sources[id].busy:
			n.sources[id].listed = l
		}
	}
	if n.problem == "" {
		maps.DeleteFunc(n.sources, func(id string, s *source) bool { return found[id].log == nil && !s.busy })
	}
	return nil
}

func (n *node) ask(ctx context.Context, services []string, found map[string]listed) error {
	n.problem, n.dropped = "", map[string]*timestamppb.Timestamp{}
	since := n.since
	request := func(id string) *tugv1.SessionResponse {
		return listMessage(&tugv1.ListLogsOrder{Id: id, Owner: n.query.owner, Services: services, Since: timestamppb.New(n.since)})
	}
	problem, err := n.query.Read(ctx, n.name, request, func(part *tugv1.SendLogsRequest) error {
		for _, log := range part.Logs {
			found[log.Id], since = listed{log: log}, later(since, log.RemovedAt.AsTime().Add(-listOverlap))
		}
		for _, service := range services {
			if at := part.Dropped[service]; at != nil {
				n.dropped[service] = at
			}
		}
		if part.Problem != "" {
			n.problem = part.Problem
		}
		if len(found) > maxLogs {
			return errEndlessList
		}
		return nil
	})
	if errors.Is(err, errEndlessList) {
		clear(found)
		problem, err = err.Error(), nil
	}
	if problem != "" {
		n.problem = problem
	} else if n.problem == "" {
		n.since, n.hasListed = since, true
	}
	return err
}

// tellOfGaps says what the first list shows to be missing. The services in filled have all the lines that are asked for.
func (n *node) tellOfGaps(v *NodeView, filled map[string]bool) error {
	if v.KeepsNone && n.query.wantsRemoved() {
		return n.query.send(&tugv1.LogsResponse{Node: n.name, KeepsNone: true})
	}
	for service, at := range n.dropped {
		if filled[service] || !n.query.wantsRemoved() {
			n.toldDropped[service] = at.AsTime()
		}
	}
	return n.tellOfNewGaps()
}

func (n *node) tellOfNewGaps() error {
	if n.problem != "" && n.toldProblem == "" {
		if err := n.query.send(&tugv1.LogsResponse{Node: n.name, Problem: n.problem}); err != nil {
			return err
		}
	}
	n.toldProblem = n.problem
	for _, service := range slices.Sorted(maps.Keys(n.dropped)) {
		if at := n.dropped[service]; at.AsTime().After(n.toldDropped[service]) {
			n.toldDropped[service] = at.AsTime()
			if err := n.query.send(&tugv1.LogsResponse{Service: service, Node: n.name, DroppedBefore: at}); err != nil {
				return err
			}
		}
	}
	return nil
}
