package proxy

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/tugctl/tug/nodeagent/internal/ingress/compress"
)

const (
	maxHeaderBytes = 64 << 10
	// maxMethodBytes keeps junk out of logs. The longest registered method has 17 letters.
	maxMethodBytes = 32
	// forever is a timeout that never ends.
	forever = 100 * 365 * 24 * time.Hour
)

// timeouts say how long a client may keep the ingress waiting.
type timeouts struct {
	// header covers a PROXY header, a TLS handshake and a request's header, each.
	header time.Duration
	// stall covers each read of a request's body, and each write of a response.
	stall time.Duration
	// idle is the time between requests.
	idle time.Duration
}

var clientTimeouts = timeouts{header: 20 * time.Second, stall: time.Minute, idle: 5 * time.Minute}

var noLog = zap.NewNop()

// limitWrites returns a writer whose HandlerDone must be called.
func (t timeouts) limitWrites(w http.ResponseWriter, r *http.Request) *caddyhttp.IdleTimeoutWriter {
	return &caddyhttp.IdleTimeoutWriter{
		ResponseWriterWrapper: &caddyhttp.ResponseWriterWrapper{ResponseWriter: w},
		Ctrl:                  http.NewResponseController(w), Logger: noLog,
		Deadline: caddyhttp.IdleDeadline{Timeout: t.stall}, ClearBetweenWrites: r.ProtoMajor == 2,
	}
}

// limitReads returns a body whose HandlerDone must be called.
func (t timeouts) limitReads(w http.ResponseWriter, r *http.Request) *caddyhttp.IdleTimeoutReader {
	return &caddyhttp.IdleTimeoutReader{
		ReadCloser: r.Body, Ctrl: http.NewResponseController(w), Logger: noLog,
		Deadline:      caddyhttp.IdleDeadline{Timeout: t.stall},
		DrainDeadline: r.ProtoMajor == 1, ClearBetweenReads: r.ProtoMajor == 2,
	}
}

// isRPCStream reports whether a request is of gRPC or Connect, whose bodies may be silent for any time.
func isRPCStream(r *http.Request) bool {
	return r.ProtoMajor == 2 && compress.IsRPC(r.Header.Get("Content-Type"))
}
