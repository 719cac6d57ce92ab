package proxy

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

func (f *front) decoded(res unread) io.Reader {
	f.t.Helper()
	switch res.Header.Get("Content-Encoding") {
	case "gzip":
		r, err := gzip.NewReader(res.Body)
		f.must(err)
		return r
	case "zstd":
		r, err := zstd.NewReader(res.Body, zstd.WithDecoderConcurrency(1))
		f.must(err)
		return r
	}
	return res.Body
}

func TestWhatIsCompressed(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	page := strings.Repeat("All work and no play. ", 5000)
	f.serveRoutes(f.plan(`compress: true`, f.app(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Etag", `"v1"`)
		for name, values := range r.URL.Query() {
			w.Header()[name] = values
		}
		body := page
		if r.URL.Path == "/short" {
			body = "short"
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body))
	})))
	const (
		gzipped   = `Content-Encoding=gzip Vary=Accept-Encoding Etag="v1-tug-gzip"`
		untouched = `Etag="v1" Accept-Ranges=bytes`
		accept    = "Accept-Encoding: gzip"
	)
	for _, test := range []struct{ method, target, lines, status, header, body string }{
		{"GET", "/", accept, "200", gzipped, page},
		{"HEAD", "/", accept, "200", gzipped, ""},
		{"GET", "/", accept + ", br, zstd", "200", `Content-Encoding=zstd Vary=Accept-Encoding Etag="v1-tug-zstd"`, page},
		{"GET", "/", accept + ", zstd;q=0", "200", gzipped, page},
		{"GET", "/", "Accept-Encoding: br", "200", "Vary=Accept-Encoding " + untouched, page},
		{"GET", "/?Content-Type=application/ld%2Bjson", accept, "200", gzipped, page},
		{"GET", "/?Vary=Cookie&Etag=" + url.QueryEscape(`W/"w"`), accept, "200", `Content-Encoding=gzip Vary=Cookie,Accept-Encoding Etag=W/"w"`, page},
		{"GET", "/", accept + "\r\nIf-None-Match: \"v1-tug-gzip\"", "304", `Vary=Accept-Encoding Etag="v1-tug-gzip"`, ""},
		{"GET", "/", "If-None-Match: \"v1-tug-gzip\"", "200", "Vary=Accept-Encoding " + untouched, page},
		{"GET", "/", accept + "\r\nIf-Match: \"v1-tug-zstd\"", "200", gzipped, page},
		{"GET", "/", accept + "\r\nRange: bytes=0-999", "206", untouched, page[:1000]},
		{"GET", "/", accept + "\r\nRange: bytes=0-999\r\nIf-Range: \"v1-tug-gzip\"", "200", gzipped, page},
		{"GET", "/short", accept, "200", untouched, "short"},
		{"GET", "/?Content-Type=image/png", accept, "200", untouched, page},
		{"GET", "/?Content-Type=", accept, "200", untouched, page},
		{"GET", "/?Content-Type=text/event-stream", accept, "200", untouched, page},
		{"GET", "/?Content-Type=application/grpc%2Bjson", accept, "200", untouched, page},
		{"GET", "/?Cache-Control=no-transform", accept, "200", untouched, page},
		{"GET", "/?Content-Encoding=br", accept, "200", "Content-Encoding=br " + untouched, page},
	} {
		res := f.fetch(test.method, test.target, test.lines)
		var body []byte
		if test.body != "" {
			var err error
			body, err = io.ReadAll(f.decoded(res))
			f.must(err)
		}
		header := show(res.Header, "Content-Encoding", "Vary", "Etag", "Accept-Ranges")
		if res.Status[:3] != test.status || header != test.header || string(body) != test.body {
			t.Errorf("%s %s with %q: got %s, %s and %d bytes", test.method, test.target, test.lines, res.Status, header, len(body))
		}
	}
}

func TestACompressedStreamHoldsNothingBack(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	lines := make(chan string)
	f.serveRoutes(f.plan(`compress: true`, f.app(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		for line := ""; line != "end"; line = <-lines {
			if line == "crash" {
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(w, line)
			_ = http.NewResponseController(w).Flush()
		}
	})))
	for _, coding := range []string{"zstd", "gzip"} {
		for _, last := range []string{"end", "crash"} {
			res := f.fetch("GET", "/", "Accept-Encoding: "+coding)
			f.want(res.Header.Get("Content-Encoding"), coding)
			lines <- "one"
			body, got := f.decoded(res), make([]byte, 3)
			_, err := io.ReadFull(body, got)
			f.must(err)
			f.want(string(got), "one")
			lines <- last
			if _, err := io.ReadAll(body); (err == nil) != (last == "end") {
				t.Errorf("%s: the stream's %s reads as %v", coding, last, err)
			}
		}
		res := f.fetch("GET", "/", "Accept-Encoding: "+coding)
		lines <- "end"
		empty, err := io.ReadAll(f.decoded(res))
		f.must(err)
		f.want(string(empty), "")
	}
}
