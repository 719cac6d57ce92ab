package engine

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// volumesInMemory returns the volumes of a daemon that only remembers their labels.
func volumesInMemory(t *testing.T) *Volumes {
	var stored sync.Map
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{version}/volumes/create", func(w http.ResponseWriter, r *http.Request) {
		var v volume.Volume
		err := json.NewDecoder(r.Body).Decode(&v)
		stored.Store(v.Name, v)
		if err := errors.Join(err, json.NewEncoder(w).Encode(v)); err != nil {
			t.Error(err)
		}
	})
	mux.HandleFunc("GET /{version}/volumes/{name}", func(w http.ResponseWriter, r *http.Request) {
		if v, found := stored.Load(r.PathValue("name")); !found {
			http.NotFound(w, r)
		} else if err := json.NewEncoder(w).Encode(v); err != nil {
			t.Error(err)
		}
	})
	mux.HandleFunc("DELETE /{version}/volumes/{name}", func(_ http.ResponseWriter, r *http.Request) { stored.Delete(r.PathValue("name")) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	c, err := client.NewClientWithOpts(client.WithHost("tcp://" + server.Listener.Addr().String()))
	if err != nil {
		t.Fatal(err)
	}
	vs := &Volumes{conn: &connection{}, node: Node{Cluster: "c", Name: "a"}, log: slog.New(slog.DiscardHandler)}
	vs.conn.daemon.Store(&Daemon{client: c})
	return vs
}

func TestAPreviewDeletesOnlyTheVolumesThatItCreated(t *testing.T) {
	for name, test := range map[string]struct {
		creator, deleter string
		stays            bool
	}{
		"its own":                      {"one", "one", false},
		"a permanent project's":        {"", "one", true},
		"an earlier preview's":         {"one", "two", true},
		"its own, once made permanent": {"one", "", false},
	} {
		vs, ctx := volumesInMemory(t), t.Context()
		for _, id := range []string{test.creator, test.deleter} {
			if err := vs.Create(ctx, &tugv1.NodePlan{Project: "shop", PreviewId: id}, "data", nil); err != nil {
				t.Fatal(err)
			}
		}
		kept, deleteErr := vs.Delete(ctx, "shop", test.deleter, "data")
		_, exists, findErr := vs.Find(ctx, "data")
		if err := errors.Join(deleteErr, findErr); err != nil || kept != test.stays || exists != test.stays {
			t.Errorf("%s: kept %t, exists %t, %v", name, kept, exists, err)
		}
	}
}
