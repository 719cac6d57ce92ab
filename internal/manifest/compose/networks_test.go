package compose

import (
	"strings"
	"testing"
)

func TestTheHostsNetworkDoesNotDropAPortsAddress(t *testing.T) {
	for ports, want := range map[string]string{
		"5432:5432":           "",
		"0.0.0.0:5432:5432":   "",
		"127.0.0.1:5432:5432": "web: ports: in the host's network, nothing keeps the service to 127.0.0.1",
	} {
		result := mustLoad(t, piped(web+"    network_mode: host\n    ports: ['"+ports+"']"))
		got, _, _ := strings.Cut(strings.Join(result.Unsupported, "\n"), ";")
		equal(t, got, want)
	}
}
