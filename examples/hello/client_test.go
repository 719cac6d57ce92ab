package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestDuringFailsForOneCutRequestOrForItsCommand(t *testing.T) {
	for _, test := range []struct {
		cut           int32
		command, want string
	}{{0, "true", ""}, {visitors, "true", "requests were lost"}, {0, "false", "exit status 1"}} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			if requests.Add(1) == test.cut {
				panic(http.ErrAbortHandler)
			}
		}))
		var got string
		if err := during(strings.Replace(server.URL, "127.0.0.1", "hello.localhost", 1), []string{test.command}); err != nil {
			got = err.Error()
		}
		server.Close()
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
