package proxy

import (
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
)

func TestARedirectDoesNotLogWhatItsTargetLeavesOut(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	www := f.plan(`hosts: "www.plain.test" tls: TLS_MODE_OFF`)
	www.RedirectTo = "plain.test"
	f.serveRoutes(f.plan(``), f.plan(`path: "/reset" no_access_log: true`), www)
	c := f.dial(strangerIP, f.plain)
	for _, path := range []string{"/reset/SECRET", "/cart"} {
		f.want(c.get("www.plain.test", path), "308 http://plain.test"+path)
	}
	var paths []string
	f.await("some entries", func() string {
		reader := access.Reader{Dir: f.dir, IsTooOld: func() bool { return false }}
		f.must(reader.Send(t.Context(), &tugv1.AccessLogOrder{Project: "app"}, func(part *tugv1.SendAccessLogRequest) error {
			for _, e := range part.GetEntries() {
				paths = append(paths, e.GetPath())
			}
			return nil
		}))
		if paths == nil {
			return "none"
		}
		return "some entries"
	})
	f.want(strings.Join(paths, " "), "/cart")
}
