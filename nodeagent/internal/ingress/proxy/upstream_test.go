package proxy

import (
	"io"
	"net/http"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// An app with a worker for each connection would otherwise need one for each of its hosts.
func TestRoutesShareTheirConnectionsToAReplica(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(func(r *tugv1.Route) { r.ServePlain = true },
		f.app(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) }))
	client := f.dial(strangerIP, f.plain)
	f.want(client.get("plain.test", "/"), client.get("secure.test", "/"))
}
