package move

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/rsync"
)

// refusalLimit bounds what is read of a refusal.
const refusalLimit = 1 << 10

// source calls the Sender of one fill.
type source struct {
	peer      *tugv1.DataPeer
	prefix    string
	transport *http.Transport
	// arrived counts the bytes of all answers.
	arrived atomic.Uint64
}

func (s *source) call(ctx context.Context, call string, place *tugv1.DataPlace, body io.Reader) (io.ReadCloser, error) {
	query := url.Values{placeParameter: {volume.PlaceName(place)}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, datalink.URL(s.peer, s.prefix+call+"?"+query.Encode()), body)
	if err != nil {
		return nil, permanent{err}
	}
	response, err := s.transport.RoundTrip(request)
	if _, unreachable := errors.AsType[*datalink.UnreachableError](err); unreachable {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("call the data port of node %s at %s: %w", s.peer.GetNode(), s.peer.GetAddress(), err)
	}
	if response.StatusCode == http.StatusOK {
		return &answer{ReadCloser: response.Body, arrived: &s.arrived, stop: closeWith(ctx, response.Body)}, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, refusalLimit)) // Part of the reason will do.
	err = fmt.Errorf("node %s: %s", s.peer.GetNode(), strings.TrimSpace(string(text)))
	if response.StatusCode != http.StatusServiceUnavailable {
		return nil, permanent{err}
	}
	return nil, err
}

// closeWith closes a response when ctx ends, which net/http overlooks while it waits for more of the request's body.
func closeWith(ctx context.Context, body io.Closer) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = body.Close() })
}

type answer struct {
	io.ReadCloser
	arrived *atomic.Uint64
	stop    func() bool
}

func (a *answer) Read(p []byte) (int, error) {
	n, err := a.ReadCloser.Read(p)
	a.arrived.Add(uint64(n))
	return n, err
}

func (a *answer) Close() error {
	a.stop()
	return a.ReadCloser.Close()
}

func (s *source) tree(place *tugv1.DataPlace) rsync.Dial {
	return func(ctx context.Context, requests io.Reader) (io.ReadCloser, error) {
		return s.call(ctx, callTree, place, requests)
	}
}

// confirm makes a call whose only answer is its status.
func (s *source) confirm(ctx context.Context, call string) error {
	body, err := s.call(ctx, call, nil, nil)
	if err != nil {
		return err
	}
	return body.Close()
}

func (s *source) sideData(ctx context.Context, place *tugv1.DataPlace) ([]byte, error) {
	body, err := s.call(ctx, callSideData, place, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}
