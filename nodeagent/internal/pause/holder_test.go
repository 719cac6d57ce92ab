package pause_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tugctl/tug/nodeagent/internal/pause"
)

// No test can make a real container restart between the holder's survey and its pause, so Docker is faked.
func TestAContainerThatRestartedJustBeforeItsPauseIsResumed(t *testing.T) {
	var paused atomic.Bool
	docker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch call := path.Base(r.URL.Path); call {
		case "events":
			fmt.Fprintf(w, `{"Action": "die", "Actor": {"ID": "db"}, "timeNano": %d}`, time.Now().UnixNano())
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case "json":
			fmt.Fprintf(w, `{"Name": "/db", "State": {"Paused": %t}}`, paused.Load())
		case "pause", "unpause":
			paused.Store(call == "pause")
		}
	}))
	defer docker.Close()
	p := open(t.TempDir(), "tcp://"+docker.Listener.Addr().String())
	defer p.Close()
	if _, err := p.During(t.Context(), "shop", []string{"db"}, patience, untilItEnds); !errors.Is(err, pause.ErrBroken) {
		t.Errorf("got %v", err)
	}
	if paused.Load() {
		t.Error("the container was left paused")
	}
}
