package e2e

import (
	"testing"

	"github.com/tugctl/tug/test/hosts"
)

// The other tests run on the current Docker. These cover what differs most on an older one:
// builds and the image store, and the firewall.
func TestAShortSetOnTheMachinesDocker(t *testing.T) {
	t.Parallel()
	if hosts.DaemonOf(t) == hosts.Machine {
		t.Skip("every test runs on the machine's Docker")
	}
	for name, test := range map[string]func(*testing.T){
		"stack":   TestNginxABuiltAppAndPostgreSQLOnThreeHosts,
		"overlay": TestTheOverlayConnectsWhatComposeWouldAndNothingElse,
	} {
		t.Run(name, func(t *testing.T) {
			hosts.Use(t, hosts.Machine)
			test(t)
		})
	}
}
