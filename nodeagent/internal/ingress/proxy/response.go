package proxy

import (
	"net/http"

	"github.com/tugctl/tug/nodeagent/internal/ingress/compress"
)

// A response applies the route's options to an answer, whether a replica's or the ingress's own.
type response struct {
	http.ResponseWriter
	exchange *exchange
	began    bool
	// whole says that the header is all of a gRPC answer, so it must leave together with the end of the stream.
	whole bool
	// compressor is nil unless the body is compressed.
	compressor *compress.Writer
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) WriteHeader(status int) {
	if !w.began && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.began = true
		w.applyOptions(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) applyOptions(status int) {
	x, header := w.exchange, w.Header()
	w.whole = x.bodiless && header["Grpc-Status"] != nil
	if x.route == nil {
		return
	}
	for _, rule := range x.route.spec.GetResponseHeaders() {
		// A nil value also keeps the server from adding the header, as it would Date.
		header[rule.GetName()] = nil
		if rule.GetValue() != "" {
			header[rule.GetName()] = []string{rule.GetValue()}
		}
	}
	if x.route.sticky != nil {
		x.stick(header, status)
	}
	if x.route.spec.GetCompress() && x.answerer != nil {
		w.compressor = compress.Start(w.ResponseWriter, x.request, status)
	}
}

func (w *response) Write(p []byte) (int, error) {
	if !w.began {
		w.WriteHeader(http.StatusOK)
	}
	if w.compressor != nil {
		return w.compressor.Write(p)
	}
	return w.ResponseWriter.Write(p)
}

// FlushError is what an http.ResponseController calls.
func (w *response) FlushError() error {
	if w.whole {
		return nil
	}
	if w.compressor != nil {
		if err := w.compressor.Flush(); err != nil {
			return err
		}
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// finish ends a body that is complete. One that was cut short must not get the end of a compressed stream.
func (w *response) finish() error {
	c := w.compressor
	if c == nil {
		return nil
	}
	w.compressor = nil
	return c.Close()
}
