package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestEndpoints(t *testing.T) {
	t.Setenv("NAME", "web")
	server := httptest.NewServer(newHandler(time.Now()))
	defer server.Close()
	file := "/file?path=" + filepath.Join(t.TempDir(), "f")

	// In order: some steps read what an earlier one set.
	for _, step := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"GET", "/", "", 200, `"name":"web"`},
		{"POST", "/a/b?sleep=1ms", "12345", 200, `"path":"/a/b","proto":"HTTP/1.1","forwarded_for":"","body_length":5`},
		{"GET", "/?sleep=soon", "", 400, "invalid duration"},
		{"GET", "/get?url=" + server.URL + "/inner", "", 200, `"path":"/inner"`},
		{"GET", "/get?url=nonsense", "", 502, "unsupported protocol"},
		{"GET", "/resolve?name=127.0.0.1", "", 200, "127.0.0.1\n"},
		{"GET", "/env?name=NAME", "", 200, "web"},
		{"GET", "/env?name=NO_SUCH_VARIABLE", "", 404, ""},
		{"GET", file, "", 404, "no such file"},
		{"PUT", file, "kept", 200, ""},
		{"GET", file, "", 200, "kept"},
		{"GET", "/healthz", "", 200, "ok"},
		{"GET", "/healthz?set=fail", "", 503, "unhealthy"},
		{"GET", "/healthz", "", 503, "unhealthy"},
		{"GET", "/healthz?set=ok", "", 200, "ok"},
		{"GET", "/bytes?n=40000", "", 200, strings.Repeat("x", 40000)},
		{"GET", "/stream?n=2", "", 200, "line 1\nline 2\n"},
		{"GET", "/echo", "", 426, "Upgrade"},
	} {
		req, err := http.NewRequest(step.method, server.URL+step.path, strings.NewReader(step.body))
		if err != nil {
			t.Fatal(err)
		}
		resp, err := server.Client().Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if err != nil || resp.StatusCode != step.status || !strings.Contains(string(body), step.want) {
			t.Errorf("%s %s = %d %.200q, %v; want %d with %.200q", step.method, step.path, resp.StatusCode, body, err, step.status, step.want)
		}
	}
}

func TestUnhealthyUntilReady(t *testing.T) {
	got := httptest.NewRecorder()
	newHandler(time.Now().Add(time.Hour)).ServeHTTP(got, httptest.NewRequest("GET", "/healthz", nil))
	if got.Code != http.StatusServiceUnavailable {
		t.Errorf("status = %d, want 503", got.Code)
	}
}

func TestEcho(t *testing.T) {
	server := httptest.NewServer(newHandler(time.Now()))
	defer server.Close()
	req, err := http.NewRequest("GET", server.URL+"/echo", nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Connection", "Upgrade")
	req.Header.Set("Upgrade", "websocket")
	// The key and its answer are the example in RFC 6455.
	req.Header.Set("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
	resp, err := server.Client().Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if got, want := resp.Header.Get("Sec-WebSocket-Accept"), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="; got != want {
		t.Fatalf("%s: accept = %q, want %q", resp.Status, got, want)
	}

	if _, err := io.WriteString(resp.Body.(io.Writer), "ping"); err != nil {
		t.Fatal(err)
	}
	got := make([]byte, 4)
	if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != "ping" {
		t.Errorf("read %q, %v; want ping", got, err)
	}
}
