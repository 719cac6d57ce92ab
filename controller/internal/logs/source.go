package logs

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// listed is a log as it was last found.
type listed struct {
	log *tugv1.ContainerLog
	// byKey means that only the controller knows of the container, and mayBeGone is then as in Container.
	byKey, mayBeGone bool
}

// A source is one container's log, and how far it has been sent. While it is busy, only its reader changes it.
type source struct {
	query *Query
	node  string
	listed
	// options ask for what has not been sent, until the cursor has moved.
	options *tugv1.LogsOptions
	cursor  cursor
	// problem is the last read's, and is sent only once.
	problem string
	// done means that all of it has been sent.
	done bool

	// The node's follower owns the rest. readAt is the node's progress when the last read began.
	busy   bool
	readAt *string
}

func (s *source) isRemoved() bool { return s.log.RemovedAt != nil }

func (s *source) isListed() bool { return s != nil && !s.byKey }

// byCreation puts last a container that only the controller knows of, since it has not been removed.
func byCreation(a, b *source) int {
	rank := func(s *source) int64 {
		if s.byKey {
			return 1
		}
		return 0
	}
	return cmp.Or(
		cmp.Compare(rank(a), rank(b)), a.log.CreatedAt.AsTime().Compare(b.log.CreatedAt.AsTime()),
		cmp.Compare(a.node, b.node), cmp.Compare(a.log.Id, b.log.Id),
	)
}

func (s *source) message() *tugv1.LogsResponse {
	return &tugv1.LogsResponse{
		Service: s.log.Key.GetService(), Slot: s.log.Key.GetSlot(), Node: s.node, Release: s.log.Release, ContainerId: s.log.Id,
	}
}

// ask hands over each part of the node's answer. Trouble with the node is a part with a problem.
func (s *source) ask(ctx context.Context, options *tugv1.LogsOptions, handle func(*tugv1.SendLogsRequest) error) error {
	order := &tugv1.LogsOrder{Project: s.query.owner.Project, Container: s.log.Key, Options: options}
	if !s.byKey {
		order.ContainerId, order.ProjectId = s.log.Id, s.query.owner.ProjectId
	}
	problem, err := s.query.Read(ctx, s.node, func(id string) *tugv1.SessionResponse {
		order.Id = id
		return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Logs{Logs: order}}
	}, handle)
	if problem != "" {
		return handle(&tugv1.SendLogsRequest{Problem: problem})
	}
	return err
}

// read hands over what has not been sent, and word of what is missing.
func (s *source) read(ctx context.Context, follow bool, emit func(*tugv1.LogsResponse) error) error {
	options, sent, told := proto.CloneOf(s.options), s.cursor, s.problem
	reached := options.Since.AsTime()
	if options.Follow, s.problem = follow, ""; sent.hasMoved() {
		options.Tail, options.Since, reached = nil, timestamppb.New(sent.since()), sent.newest()
	}
	err := s.ask(ctx, options, func(part *tugv1.SendLogsRequest) error {
		m := s.message()
		m.Lines = slices.DeleteFunc(part.Lines, sent.skip)
		for _, line := range m.Lines {
			s.cursor.advance(line, options.Tail != nil)
			told = ""
		}
		if options.Tail == nil && part.DroppedBefore != nil && part.DroppedBefore.AsTime().After(reached) {
			m.DroppedBefore = part.DroppedBefore
		}
		if s.problem = cmp.Or(part.Problem, s.problem); part.Problem != told && !s.mayBeGone {
			m.Problem = part.Problem
		}
		if len(m.Lines) == 0 && m.Problem == "" && m.DroppedBefore == nil {
			return nil
		}
		return emit(m)
	})
	complete := err == nil && s.problem == ""
	s.done = complete && s.isRemoved()
	// The lines that come from now on are no part of the tail.
	if o := s.options; o.Tail != nil && *o.Tail == 0 {
		o.Tail, o.Since = nil, timestamppb.New(later(o.Since.AsTime(), s.query.began))
	} else if complete {
		o.Tail = nil
	}
	return err
}
