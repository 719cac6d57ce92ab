// Package bell wakes a loop through a channel with one slot.
package bell

// Ring never waits. Rings that come before the loop has heard the first count as one.
func Ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}
