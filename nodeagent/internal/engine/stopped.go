package engine

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/docker/docker/client"
)

// stoppedSuffix names a file beside Docker's socket. packaging/systemd/docker.conf has systemd make it before Docker
// begins to stop, and remove it once Docker has started.
const stoppedSuffix = ".stopped"

// leaveStopped is a client option that dials no unix socket whose daemon has been stopped. systemd goes on listening
// there, and would answer a single connection by starting Docker again.
func leaveStopped(c *client.Client) error {
	socket, isUnix := strings.CutPrefix(c.DaemonHost(), "unix://")
	if !isUnix {
		return nil
	}
	marker := socket + stoppedSuffix
	return client.WithDialContext(func(ctx context.Context, _, _ string) (net.Conn, error) {
		if _, err := os.Stat(marker); err == nil {
			// The client drops the cause of an error whose Op is "dial".
			return nil, &net.OpError{Op: "open", Net: "unix", Err: fmt.Errorf("systemd has stopped it, and left %s", marker)}
		}
		return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "unix", socket)
	})(c)
}
