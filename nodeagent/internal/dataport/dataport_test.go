package dataport

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/tugctl/tug/internal/pki"
)

// occupied returns a port whose address another listener has.
func occupied(t *testing.T) (*Port, net.Listener) {
	t.Helper()
	other, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { other.Close() })
	at := netip.MustParseAddrPort(other.Addr().String())
	return New(at.Addr(), at.Port(), func() *pki.Credential { return &pki.Credential{} }, slog.New(slog.DiscardHandler)), other
}

func listens(p *Port) bool {
	conn, err := net.Dial("tcp", p.address.String())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestNeverOnEveryInterface(t *testing.T) {
	for _, address := range []netip.Addr{{}, netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if got := New(address, 0, nil, nil).address.String(); got != "127.0.0.1:7445" {
			t.Errorf("for %v it is at %s", address, got)
		}
	}
}

func TestListensOnlyWhileMounted(t *testing.T) {
	p, other := occupied(t)
	var logged strings.Builder
	p.log = slog.New(slog.NewTextHandler(&logged, nil))
	first := p.Mount("/a/", http.NotFoundHandler())
	if !strings.Contains(logged.String(), "--data-port") {
		t.Errorf("with its port taken, it has logged %q", logged.String())
	}
	other.Close()
	second := p.Mount("/b/", http.NotFoundHandler())
	if first(); !listens(p) {
		t.Error("it does not listen for a mount")
	}
	if second(); listens(p) {
		t.Error("it listens with no mount")
	}
}

func TestUnmountEndsRequests(t *testing.T) {
	p, _ := occupied(t)
	var unmount func()
	var ended error
	unmount = p.Mount("/a/", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		unmount()
		<-r.Context().Done()
		ended = r.Context().Err()
	}))
	for _, want := range []int{http.StatusOK, http.StatusServiceUnavailable} {
		w := httptest.NewRecorder()
		if p.route(w, httptest.NewRequest(http.MethodGet, "/a/x", nil)); w.Code != want || ended != context.Canceled {
			t.Errorf("got %d and %v, want %d", w.Code, ended, want)
		}
	}
}
