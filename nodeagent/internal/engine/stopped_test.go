package engine

import (
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/client"
)

func TestAStoppedDaemonsSocketIsNotDialled(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	var calls atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.Header().Set("Api-Version", oldestAPI)
		_, _ = w.Write([]byte("{}"))
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	daemon, err := Connect(t.Context(), client.WithHost("unix://"+socket))
	if err != nil {
		t.Fatal(err)
	}
	e := New(daemon, Node{}, nil)
	defer e.Close()

	if err := os.WriteFile(socket+".stopped", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	calls.Store(0)
	if err := e.Ping(t.Context()); !errors.Is(err, ErrUnavailable) {
		t.Errorf("a ping of a stopped daemon: %v, want %v", err, ErrUnavailable)
	}
	if err := e.Reach(t.Context()); err == nil || !strings.Contains(err.Error(), socket+".stopped") {
		t.Errorf("reaching a stopped daemon: %v, want an error that names the file", err)
	}
	if n := calls.Load(); n != 0 {
		t.Errorf("the stopped daemon's socket got %d calls", n)
	}

	if err := os.Remove(socket + ".stopped"); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(e.Ping(t.Context()), e.Reach(t.Context())); err != nil {
		t.Errorf("after a start: %v", err)
	}
}
