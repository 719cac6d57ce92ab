// Package compress decides which responses the ingress compresses, and compresses them.
//
// The encoders and the negotiation are Caddy's. Its encode handler is not used, because it holds back a stream's
// header until the first byte, judges a stream by its first write, and guesses a missing Content-Type.
package compress

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/encode"
	caddygzip "github.com/caddyserver/caddy/v2/modules/caddyhttp/encode/gzip"
	caddyzstd "github.com/caddyserver/caddy/v2/modules/caddyhttp/encode/zstd"
	"golang.org/x/net/http/httpguts"
)

// minCompressed is the length under which a body gains nothing.
const minCompressed = 512

// codings has the preferred one first.
var codings = []string{"zstd", "gzip"}

var encoders = map[string]*sync.Pool{
	"zstd": {New: func() any { return caddyzstd.Zstd{}.NewEncoder() }},
	"gzip": {New: func() any { return caddygzip.Gzip{Level: 5}.NewEncoder() }},
}

// acceptedCoding returns the one that the client likes best, or "" for none.
func acceptedCoding(r *http.Request) string {
	for _, name := range encode.AcceptedEncodings(r, codings) {
		if name == "identity" {
			break
		}
		if encoders[name] != nil {
			return name
		}
	}
	return ""
}

// A Writer takes an encoder only once there is a body.
type Writer struct {
	to      io.Writer
	pool    *sync.Pool
	encoder encode.Encoder
}

// Start decides by a response's header, and amends it. It returns nil if the body is to pass as it is.
func Start(w http.ResponseWriter, r *http.Request, status int) *Writer {
	header, unmodified := w.Header(), status == http.StatusNotModified
	if !unmodified && !isCompressible(header, status) {
		return nil
	}
	if !httpguts.HeaderValuesContainsToken(header["Vary"], "Accept-Encoding") {
		header.Add("Vary", "Accept-Encoding")
	}
	coding := acceptedCoding(r)
	if coding == "" {
		return nil
	}
	// A strong tag promises the same bytes, so each coding needs its own.
	if tag := header.Get("Etag"); strings.HasPrefix(tag, `"`) {
		tag = strings.TrimSuffix(tag, `"`) + tagEnd(coding)
		if !unmodified || strings.Contains(r.Header.Get("If-None-Match"), tag) {
			header.Set("Etag", tag)
		}
	}
	if unmodified {
		return nil
	}
	header.Set("Content-Encoding", coding)
	delete(header, "Content-Length")
	delete(header, "Accept-Ranges")
	if r.Method == http.MethodHead {
		return nil
	}
	return &Writer{to: w, pool: encoders[coding]}
}

// tagEnd differs from what a replica's own compression adds to a tag.
func tagEnd(coding string) string { return "-tug-" + coding + `"` }

// Untag gives a replica its own tags back, in the header that it gets for r. If-Range keeps ours, which then does
// not match: a range of the plain body cannot complete a compressed one.
func Untag(header http.Header, r *http.Request) {
	untag := func(name, coding string) {
		if tags := header[name]; tags != nil {
			header[name] = []string{strings.ReplaceAll(strings.Join(tags, ", "), tagEnd(coding), `"`)}
		}
	}
	untag("If-None-Match", acceptedCoding(r))
	for _, coding := range codings {
		untag("If-Match", coding)
	}
}

func isCompressible(header http.Header, status int) bool {
	switch status {
	case http.StatusSwitchingProtocols, http.StatusNoContent, http.StatusResetContent, http.StatusPartialContent:
		return false
	}
	if length, err := strconv.Atoi(header.Get("Content-Length")); err == nil && length < minCompressed {
		return false
	}
	// Each of these describes the bytes as they are.
	for _, name := range []string{"Content-Encoding", "Content-Range", "Content-Digest", "Repr-Digest", "Content-Md5"} {
		if header.Get(name) != "" {
			return false
		}
	}
	return !httpguts.HeaderValuesContainsToken(header["Cache-Control"], "no-transform") && shrinks(header.Get("Content-Type"))
}

// shrinkingTypes are those that compress well, besides text, JSON and XML.
var shrinkingTypes = []string{
	"application/javascript", "application/x-javascript", "application/wasm", "application/yaml", "application/x-ndjson",
	"application/vnd.ms-fontobject", "font/otf", "font/ttf", "image/bmp", "image/vnd.microsoft.icon", "image/x-icon",
}

func shrinks(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	// Events are small, and their streams would each hold an encoder for hours. RPC streams frame their own messages.
	if mediaType == "text/event-stream" || IsRPC(mediaType) {
		return false
	}
	format := mediaType[strings.LastIndexAny(mediaType, "/+")+1:]
	return strings.HasPrefix(mediaType, "text/") || format == "json" || format == "xml" || slices.Contains(shrinkingTypes, mediaType)
}

// IsRPC reports whether a media type is of gRPC or Connect, whose bodies are streams of messages.
func IsRPC(kind string) bool {
	return strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+")
}

func (c *Writer) Write(p []byte) (int, error) {
	if c.encoder == nil {
		c.encoder = c.pool.Get().(encode.Encoder)
		c.encoder.Reset(c.to)
	}
	return c.encoder.Write(p)
}

// Flush passes on all that has been written.
func (c *Writer) Flush() error {
	if c.encoder == nil {
		return nil
	}
	return c.encoder.Flush()
}

// Close ends the compressed stream. The Writer must not be used again.
func (c *Writer) Close() error {
	// Even an empty body must be a stream that can be decoded.
	if _, err := c.Write(nil); err != nil {
		return err
	}
	err := c.encoder.Close()
	c.encoder.Reset(nil)
	c.pool.Put(c.encoder)
	return err
}
