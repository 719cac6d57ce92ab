// Package move copies places from one node to another while they are in use. The destination's Filler calls the source's
// Sender on its data port.
package move

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/rsync"
)

// The calls, which are all POSTs below prefixOf. A status of 503 may pass, and any other failure is for good.
const (
	// callQuiet answers once the source's seal is quiet, and callStillQuiet fails unless it has been ever since.
	callQuiet      = "quiet"
	callStillQuiet = "still-quiet"
	// callTree is a stream for rsync.Tree.Serve, and callSideData returns what Export does. Both take placeParameter.
	callTree       = "tree"
	callSideData   = "side-data"
	placeParameter = "place"
)

func prefixOf(project, fill string) string {
	return "/move/1/" + hex.EncodeToString([]byte(project)) + "/" + hex.EncodeToString([]byte(fill)) + "/"
}

// Originals are the copies that are in use on the node.
type Originals interface {
	Locate(ctx context.Context, project string, place *tugv1.DataPlace) (copies.Location, error)
	Export(project string, place *tugv1.DataPlace) ([]byte, error)
}

// Seals say whether containers can write to a project's places.
type Seals interface {
	AwaitQuiet(ctx context.Context, project string, places []*tugv1.DataPlace) error
	// IsQuiet is false for good once a container has run under a seal that was quiet.
	IsQuiet(project string, places []*tugv1.DataPlace) bool
}

// Port is the node's data port.
type Port interface {
	Mount(prefix string, handler http.Handler) (unmount func())
}

// Sender lets the node that a Send names read the places that it names, and do nothing else.
type Sender struct {
	Originals Originals
	Port      Port
	Seals     Seals

	mu     sync.Mutex
	offers []*offer
}

// offer serves one Send.
type offer struct {
	sender   *Sender
	project  string
	send     *tugv1.Send
	withdraw func()
}

// SetSends replaces a project's sends. The requests of one that has gone or changed are cut off.
func (s *Sender) SetSends(project string, sends []*tugv1.Send) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, send := range sends {
		if !slices.ContainsFunc(s.offers, func(o *offer) bool { return o.project == project && o.serves(send) }) {
			o := &offer{sender: s, project: project, send: send}
			o.withdraw = s.Port.Mount(prefixOf(project, send.GetFill()), o)
			s.offers = append(s.offers, o)
		}
	}
	var left []*offer
	for _, o := range s.offers {
		if o.project != project || slices.ContainsFunc(sends, o.serves) {
			left = append(left, o)
		} else {
			o.withdraw()
		}
	}
	s.offers = left
}

func (o *offer) serves(send *tugv1.Send) bool { return proto.Equal(o.send, send) }

func (o *offer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	caller, to := datalink.CallerOf(r), o.send.GetTo()
	if caller.Role != pki.RoleNode || caller.Fingerprint != to.GetKeyFingerprint() {
		http.Error(w, "the data is for another node", http.StatusForbidden)
		return
	}
	call := r.URL.Path[len(prefixOf(o.project, o.send.GetFill())):]
	name := r.URL.Query().Get(placeParameter)
	at := slices.IndexFunc(o.send.GetPlaces(), func(place *tugv1.DataPlace) bool { return volume.PlaceName(place) == name })
	var err error
	switch {
	case call == callQuiet:
		err = o.sender.Seals.AwaitQuiet(r.Context(), o.project, o.send.GetPlaces())
	case call == callStillQuiet:
		if !o.sender.Seals.IsQuiet(o.project, o.send.GetPlaces()) {
			http.Error(w, "a container has used the data during the last pass; stop it, and move again", http.StatusConflict)
		}
	case at < 0:
		http.Error(w, fmt.Sprintf("%q is no part of the move", name), http.StatusForbidden)
	case call == callTree:
		err = o.serveTree(w, r, o.send.GetPlaces()[at])
	case call == callSideData:
		err = o.serveSideData(w, o.send.GetPlaces()[at])
	default:
		http.Error(w, "the request is from a newer version of Tug; upgrade this node", http.StatusNotFound)
	}
	if errors.Is(err, copies.ErrMissing) || errors.Is(err, copies.ErrRetired) || errors.Is(err, copies.ErrNotMounted) {
		http.Error(w, err.Error(), http.StatusGone)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (o *offer) serveTree(w http.ResponseWriter, r *http.Request, place *tugv1.DataPlace) error {
	at, err := o.sender.Originals.Locate(r.Context(), o.project, place)
	if err != nil {
		return err
	}
	// It fails only if the stream is broken or cut off, which the caller sees for itself.
	_ = rsync.Tree{Path: at.Path}.Serve(r.Context(), r.Body, flushingWriter{w})
	return nil
}

func (o *offer) serveSideData(w io.Writer, place *tugv1.DataPlace) error {
	exported, err := o.sender.Originals.Export(o.project, place)
	if err == nil {
		_, _ = w.Write(exported) // The caller sees a broken stream.
	}
	return err
}

type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}
