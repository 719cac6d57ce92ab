package ingress

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAnAnswerMayStartBeforeTheBodyEnds(t *testing.T) {
	r := start(t)
	r.serve(route("a.test", r.replica("a", func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.(http.Flusher).Flush()
		_, _ = io.Copy(w, req.Body)
	})))
	body, bodyWriter := io.Pipe()
	defer time.AfterFunc(limit, func() { _ = body.Close() }).Stop()
	res, err := r.client.Post("http://a.test", "text/plain", io.MultiReader(strings.NewReader("early "), body))
	must(t, err)
	defer res.Body.Close()
	fmt.Fprint(bodyWriter, "late")
	must(t, bodyWriter.Close())
	echoed, err := io.ReadAll(res.Body)
	must(t, err)
	want(t, string(echoed), "early late")
}

func TestAClientMayFinishItsBodyAfterAnEarlyAnswer(t *testing.T) {
	r := start(t)
	r.serve(route("a.test", r.replica("a", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5")
		fmt.Fprint(w, "early")
		w.(http.Flusher).Flush()
	})))
	conn, err := r.client.Transport.(*http.Transport).DialContext(t.Context(), "tcp", "a.test:80")
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n")
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer res.Body.Close()
	r.awaitDrained()
	for _, part := range append(slices.Repeat([]string{"1\r\nx\r\n"}, 100), "0\r\n\r\n") {
		_, err := fmt.Fprint(conn, part)
		must(t, err)
	}
}
