package logs

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// countsAtOnce bounds the replicas whose lines are counted at one time.
const countsAtOnce = 64

type replica struct {
	service string
	slot    uint32
}

// shareTail divides each replica's tail among its containers, which are in order of creation. It returns the services
// in which no replica has too few lines.
func (q *Query) shareTail(ctx context.Context, sources []*source) (filled map[string]bool, err error) {
	if q.Request.Options == nil || q.Request.Options.Tail == nil {
		return nil, nil
	}
	replicas := map[replica][]*source{}
	for _, s := range sources {
		r := replica{s.log.Key.GetService(), s.log.Key.GetSlot()}
		replicas[r] = append(replicas[r], s)
	}
	counting, ctx := errgroup.WithContext(ctx)
	counting.SetLimit(countsAtOnce)
	lacking := map[replica]*uint32{}
	for r, containers := range replicas {
		lines := new(q.Request.Options.GetTail())
		lacking[r] = lines
		// A follower's only container needs no count: it has all of the tail, and no gap can be in that.
		if len(containers) > 1 || q.wantsRemoved() {
			counting.Go(func() error { return takeNewest(ctx, containers, lines) })
		}
	}
	err = counting.Wait()
	filled = map[string]bool{}
	for r, lines := range lacking {
		soFar, seen := filled[r.service]
		filled[r.service] = *lines == 0 && (soFar || !seen)
	}
	return filled, err
}

// takeNewest gives each container its part of the last lines, and leaves in lines how many it has not found.
func takeNewest(ctx context.Context, containers []*source, lines *uint32) error {
	for _, s := range slices.Backward(containers) {
		if s.options.Tail = new(*lines); *lines == 0 {
			s.done = s.isRemoved() || !s.query.follows()
			continue
		}
		options, failed := s.query.options(), false
		options.Follow, options.Tail = false, new(*lines)
		err := s.ask(ctx, options, func(part *tugv1.SendLogsRequest) error {
			// The read that follows tells of a problem.
			*lines, failed = *lines-min(*lines, uint32(len(part.Lines))), failed || part.Problem != ""
			return nil
		})
		if err != nil {
			return err
		}
		if *lines > 0 && s.isRemoved() && !failed {
			s.options.Tail = nil
		}
	}
	return nil
}
