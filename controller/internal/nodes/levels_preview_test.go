package nodes

import (
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAnOldAgentGetsNoPreview(t *testing.T) {
	if CheckPlan(&tugv1.Node{Name: "a", Level: 1}, &tugv1.NodePlan{PreviewId: "one"}) == nil {
		t.Error("it gets the plan, and would delete whatever has the project's name")
	}
}
