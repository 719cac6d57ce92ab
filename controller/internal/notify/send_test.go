package notify

import (
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"unicode/utf8"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestUsersTextStaysText(t *testing.T) {
	name := "<!channel> *é* & =?utf-8?q?x?=\r\nX-Click: y"
	m := &tugv1.AlertMessage{Alert: &tugv1.Alert{Id: "1", Summary: name, Projects: []string{"a", "b"}}, MoreProjects: 3}
	for range 10 {
		m.Alert.Effects = append(m.Alert.Effects, &tugv1.Alert{Summary: strings.Repeat("é", 400)})
	}
	var header http.Header
	var body []byte
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		header = r.Header
		body, _ = io.ReadAll(r.Body)
	}))
	defer server.Close()
	send := func(format tugv1.AlertFormat) {
		url := strings.Replace(server.URL, "//", "//:token@", 1) + "/topic"
		if result := newSender(nil).send(t.Context(), &tugv1.AlertReceiver{Url: url, Format: format}, m); result.problem != "" {
			t.Fatal(result.problem)
		}
	}

	send(tugv1.AlertFormat_ALERT_FORMAT_SLACK)
	var slack slackMessage
	must(t, json.Unmarshal(body, &slack))
	if text := slack.Blocks[0].Text; !strings.Contains(slack.Text, "&lt;!channel&gt; *é* &amp;") || text.Type != "plain_text" ||
		utf8.RuneCountInString(text.Text) > 3000 || !strings.Contains(text.Text, "Projects: a, b and 3 more.") {
		t.Errorf("Slack gets %s", body)
	}

	send(tugv1.AlertFormat_ALERT_FORMAT_NTFY)
	title, err := new(mime.WordDecoder).DecodeHeader(header.Get("X-Title"))
	if must(t, err); title != "Alert: <!channel> *é* & = ?utf-8?q?x?=  X-Click: y" || header.Get("Authorization") != "Basic OnRva2Vu" ||
		len(body) > 4096 || !utf8.Valid(body) || !strings.HasSuffix(string(body), "\nID: 1-firing") {
		t.Errorf("ntfy gets %q in %v, and %s", title, header, body)
	}
}

func TestNoRedirectIsFollowedAndNoProblemShowsTheURL(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/other?hunter2", http.StatusTemporaryRedirect)
		case "/echo":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "POST "+r.RequestURI+" HTTP/1.1\r\n\r\n")
			conn.Close()
		}
	})
	server, secure, closed := httptest.NewServer(handler), httptest.NewTLSServer(handler), httptest.NewServer(handler)
	defer server.Close()
	defer secure.Close()
	closed.Close()
	for url, want := range map[string]string{
		server.URL + "/moved": "it answered 307 Temporary Redirect, and redirects are not followed",
		server.URL + "/echo":  "does not speak",
		secure.URL:            "its certificate",
		closed.URL:            "connection refused",
	} {
		receiver := &tugv1.AlertReceiver{Url: url + "?hunter2", Format: asJSON}
		got := newSender(nil).send(t.Context(), receiver, &tugv1.AlertMessage{Alert: &tugv1.Alert{}}).problem
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s gives %q, want %q", url, got, want)
		}
	}
}

// It dials nothing.
func TestPlainHTTPIsOnlyForPrivateAddresses(t *testing.T) {
	for address, private := range map[string]bool{
		"127.0.0.1": true, "10.1.2.3": true, "100.64.0.1": true, "fd00::1": true, "::ffff:192.168.0.1": true,
		"203.0.113.1": false, "2001:db8::1": false, "::ffff:203.0.113.1": false, "fe80::1": false, "0.0.0.0": false,
	} {
		at := netip.AddrPortFrom(netip.MustParseAddr(address), 80).String()
		stored, dialled := checkPlainHTTP(t.Context(), "http://"+at), onlyPrivate("tcp", at, nil)
		if (stored == nil) != private || (dialled == nil) != private {
			t.Errorf("%s gives %v and %v", address, stored, dialled)
		}
	}
}
