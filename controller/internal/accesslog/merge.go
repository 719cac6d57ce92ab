package accesslog

import (
	"context"
	"maps"
	"slices"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A feed is one node's answer, of which the merge holds one part at a time.
type feed struct {
	parts   chan part
	entries []*tugv1.AccessEntry
}

// merge sends what the nodes' logs hold now.
func (q Query) merge(ctx context.Context, plans Plans, sources map[string]*source) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var feeds []*feed
	for _, node := range slices.Sorted(maps.Keys(sources)) {
		f := &feed{parts: make(chan part)}
		feeds = append(feeds, f)
		readers.Go(func() {
			defer close(f.parts)
			q.read(ctx, sources[node], plans[node], f.parts)
		})
	}

	// Each node sends its own tail, so the oldest of those entries are not in the tail of all.
	surplus := 0
	for _, f := range feeds {
		count, err := q.fill(f)
		if err != nil {
			return err
		}
		surplus += count
	}
	surplus -= int(q.Request.GetOptions().GetTail())

	servers := serversOf(plans)
	var batch []*tugv1.AccessEntry
	for {
		if feeds = slices.DeleteFunc(feeds, func(f *feed) bool { return len(f.entries) == 0 }); len(feeds) == 0 {
			return ctx.Err()
		}
		f := slices.MinFunc(feeds, func(a, b *feed) int { return byTime(a.entries[0], b.entries[0]) })
		if surplus--; surplus < 0 {
			batch = append(batch, f.entries[0])
		}
		if f.entries = f.entries[1:]; len(f.entries) > 0 {
			continue
		}
		if err := q.sendEntries(batch, servers); err != nil {
			return err
		}
		batch = nil
		if _, err := q.fill(f); err != nil {
			return err
		}
	}
}

// fill waits until a feed has entries or has ended. It returns the count that the node has announced meanwhile.
func (q Query) fill(f *feed) (count int, err error) {
	for p := range f.parts {
		if err := q.sendGap(p); err != nil {
			return 0, err
		}
		count = max(count, int(min(p.Count, q.Request.GetOptions().GetTail())))
		if f.entries = p.entries(); len(f.entries) > 0 {
			break
		}
	}
	return count, nil
}
