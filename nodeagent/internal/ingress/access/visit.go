package access

import (
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
)

// statusClientLeft is nginx's status for a client that left before the response began.
const statusClientLeft = 499

// A Visit watches one request. The handler must write its response to the Visit, and set the fields as it learns them.
type Visit struct {
	// Route is where the request is recorded. While it is nil, nothing is.
	Route *Route
	// Replica is the one that answered, or else the last that was tried.
	Replica string
	// Unlogged leaves the request out of the log, whatever its route says. It is counted all the same.
	Unlogged bool

	writer  http.ResponseWriter
	request *http.Request
	client  netip.Addr
	start   time.Time
	body    timedBody
	status  int
	bytes   int64
}

// Begin starts to watch a request, and replaces its body. The caller must defer End.
func Begin(w http.ResponseWriter, r *http.Request, client netip.Addr) *Visit {
	v := &Visit{writer: w, request: r, client: client, start: time.Now()}
	if r.ContentLength != 0 {
		v.body.ReadCloser, v.body.start = r.Body, v.start
		r.Body = &v.body
	}
	return v
}

// A timedBody notes when the client last sent something, since the wait for a slow upload is not the app's latency.
type timedBody struct {
	io.ReadCloser
	start time.Time
	// lastRead is a Duration since start.
	lastRead atomic.Int64
}

func (b *timedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.lastRead.Store(int64(time.Since(b.start)))
	return n, err
}

// Header returns that of the response.
func (v *Visit) Header() http.Header { return v.writer.Header() }

// Unwrap lets an http.ResponseController flush and hijack.
func (v *Visit) Unwrap() http.ResponseWriter { return v.writer }

// WriteHeader notes the status, unless another is to follow.
func (v *Visit) WriteHeader(status int) {
	v.writer.WriteHeader(status)
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		v.began(status)
	}
}

func (v *Visit) Write(p []byte) (int, error) {
	v.began(http.StatusOK)
	n, err := v.writer.Write(p)
	v.bytes += int64(n)
	return n, err
}

func (v *Visit) began(status int) {
	if v.status != 0 {
		return
	}
	if v.status = status; v.Route != nil {
		lastRead := time.Duration(v.body.lastRead.Load())
		v.Route.counts.began(time.Since(v.start) - lastRead)
	}
}

// End records the request. It must be deferred directly, to see the panic with which a handler aborts a response.
func (v *Visit) End() {
	abort := recover()
	if v.Route != nil {
		v.record(abort != nil)
	}
	if abort != nil {
		panic(abort)
	}
}

func (v *Visit) record(aborted bool) {
	left := v.request.Context().Err() != nil
	switch {
	case v.status != 0:
	case left:
		// A client that gave up on a stuck app has waited at least this long.
		v.began(statusClientLeft)
		aborted = false
	case aborted:
		v.began(http.StatusInternalServerError)
	default:
		v.began(http.StatusOK)
	}
	grpcStatus, isGRPC := v.grpcStatus()
	v.Route.counts.ended(v.status, v.status >= 500 || aborted && !left || isGRPC && isServerFault(grpcStatus))
	if v.Route.log == nil || v.Unlogged {
		return
	}
	e := entry{
		service: v.Route.service, replica: v.Replica, client: v.client,
		method: v.request.Method, host: v.request.Host, target: v.request.RequestURI,
		status: v.status, duration: time.Since(v.start), bytes: v.bytes,
		grpcStatus: grpcStatus, isGRPC: isGRPC, aborted: aborted,
	}
	var line [512]byte
	v.Route.log.Add(e.appendTo(line[:0]))
}

// grpcStatus looks in the trailers, announced or not, and in the header of a response that has nothing else.
func (v *Visit) grpcStatus() (status codes.Code, ok bool) {
	header := v.Header()
	if kind := header["Content-Type"]; len(kind) == 0 || !strings.HasPrefix(kind[0], "application/grpc") {
		return 0, false
	}
	for _, name := range [...]string{http.TrailerPrefix + "Grpc-Status", "Grpc-Status"} {
		if values := header[name]; len(values) > 0 {
			code, err := strconv.ParseUint(values[0], 10, 32)
			return codes.Code(code), err == nil
		}
	}
	return 0, false
}

// isServerFault names the statuses that gRPC maps to HTTP's 5xx.
func isServerFault(status codes.Code) bool {
	switch status {
	case codes.Unknown, codes.DeadlineExceeded, codes.Unimplemented, codes.Internal, codes.Unavailable, codes.DataLoss:
		return true
	default:
		return false
	}
}
