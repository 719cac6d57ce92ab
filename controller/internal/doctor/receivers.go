package doctor

import (
	"fmt"

	"github.com/tugctl/tug/internal/english"
)

func checkReceivers(e *Evidence, r *report) string {
	if len(e.Receivers) == 0 {
		r.skip("there is no receiver, so no one is told of a failure; `tugctl alert add` sets one")
	}
	for _, status := range e.Receivers {
		name, problem := status.Receiver.Name, status.Delivery.GetProblem()
		text := fmt.Sprintf("the receiver %s at %s fails: %s", name, status.Receiver.Url, problem)
		fix := fmt.Sprintf("fix it or give it a new URL with `tugctl alert add %[1]s -`, and run `tugctl alert test %[1]s`", name)
		if status.Delivery.GetRefused() {
			r.broken(text, fix)
		} else if problem != "" {
			r.warn(text, fix)
		}
	}
	return english.Plural(len(e.Receivers), "receiver") + ", and none has failed its last request"
}
