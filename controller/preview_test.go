package controller

import (
	"slices"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestADryRunDoesNotWaitForAnOldAgent(t *testing.T) {
	t.Parallel()
	cfg, _ := externalEtcd(t)
	c := start(t, cfg)
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{Level: 1, Version: "v0"})
	must(t, err)
	response, err := c.operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: newShipment("shop").project, DryRun: true})
	must(t, err)
	const want = "app1: not checked: the agent of app1 is tugd v0, which is too old for that; upgrade it"
	if !slices.Contains(response.Notices, want) {
		t.Errorf("the notices are %q", response.Notices)
	}
}
