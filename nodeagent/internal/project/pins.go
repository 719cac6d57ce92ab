package project

import (
	"context"
	"maps"

	"github.com/tugctl/tug/internal/model"
)

// pinChecks finds out which of a plan's pinned digests came from a registry. See Report.pins_from_registry.
type pinChecks struct {
	// fromRegistry has the answers, by model.PinKey.
	fromRegistry map[string]bool
	// asked has the container for which each was last asked. A check that fails is repeated for the next container.
	asked map[string]string
}

// checkPins starts the checks that the plan's containers lack, and forgets those that it no longer needs.
func (w *worker) checkPins(ctx context.Context) {
	if w.pins.asked == nil {
		w.pins = pinChecks{fromRegistry: map[string]bool{}, asked: map[string]string{}}
	}
	planned := map[string]bool{}
	for _, plan := range w.plan.GetContainers() {
		ref, digest, id := plan.GetSpec().GetImage(), plan.GetImageDigest(), w.container(model.KeyOf(plan.GetKey())).id
		key := model.PinKey(ref, digest)
		// Once there is a container, the node has its image.
		if digest == "" || digest != plan.GetImageId() || id == "" || planned[key] {
			continue
		}
		planned[key] = true
		if _, answered := w.pins.fromRegistry[key]; answered || w.pins.asked[key] == id {
			continue
		}
		w.pins.asked[key] = id
		w.spawn(ctx, func() func() {
			fromRegistry, err := w.images.CheckPin(ctx, ref, digest)
			return func() {
				if err != nil {
					w.log.Warn("cannot check a pinned image", "image", ref, "error", err)
					return
				}
				w.pins.fromRegistry[key] = fromRegistry
			}
		})
	}
	maps.DeleteFunc(w.pins.fromRegistry, func(key string, _ bool) bool { return !planned[key] })
	maps.DeleteFunc(w.pins.asked, func(key, _ string) bool { return !planned[key] })
}
