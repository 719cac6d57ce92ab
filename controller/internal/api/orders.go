package api

import (
	"context"
	"crypto/rand"
	"sync"
)

// orders joins operators' calls to agents' streams. A node is told an order's ID
// in its session, and names it on a stream of its own. The zero value is ready.
type orders[T any] struct {
	mu   sync.Mutex
	open map[string]*order[T]
}

type order[T any] struct {
	node    string
	value   T
	claimed bool
}

// add returns the ID of an order, which is open until ctx ends.
func (o *orders[T]) add(ctx context.Context, node string, value T) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.open == nil {
		o.open = map[string]*order[T]{}
	}
	id := rand.Text()
	o.open[id] = &order[T]{node: node, value: value}
	context.AfterFunc(ctx, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.open, id)
	})
	return id
}

// claim hands an order over once, and only to the node that it was given to.
func (o *orders[T]) claim(id, node string) (value T, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	found := o.open[id]
	if found == nil || found.node != node || found.claimed {
		return value, false
	}
	found.claimed = true
	return found.value, true
}

// where returns the open orders that match, claimed or not.
func (o *orders[T]) where(match func(T) bool) (found []T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, open := range o.open {
		if match(open.value) {
			found = append(found, open.value)
		}
	}
	return found
}
