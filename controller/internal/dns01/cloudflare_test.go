package dns01

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const token = "the-token"

type mockRecord struct {
	ID      string `json:"id"`
	Type    string `json:"type"`
	Name    string `json:"name"`
	Content string `json:"content"`
	TTL     int    `json:"ttl"`
}

// mockCloudflare is the part of Cloudflare's API, version 4, that concerns the records of one zone.
type mockCloudflare struct {
	mu      sync.Mutex
	records []mockRecord
	made    int
	// refuse gives the status with which to answer a route.
	refuse map[string]int
}

func (m *mockCloudflare) RoundTrip(r *http.Request) (*http.Response, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := httptest.NewRecorder()
	status, result := m.answer(r)
	body := map[string]any{"success": true, "errors": []string{}, "result": result}
	if status != http.StatusOK {
		body = map[string]any{"success": false, "errors": []map[string]any{{"code": 1000, "message": result}}}
	}
	w.WriteHeader(status)
	err := json.NewEncoder(w).Encode(body)
	return w.Result(), err
}

func (m *mockCloudflare) answer(r *http.Request) (status int, result any) {
	route := r.Method + " " + strings.TrimPrefix(r.URL.Host+r.URL.Path, "api.cloudflare.com/client/v4")
	query := r.URL.Query()
	id, deletes := strings.CutPrefix(route, "DELETE /zones/z1/dns_records/")
	at := slices.IndexFunc(m.records, func(record mockRecord) bool { return record.ID == id })
	switch {
	case r.Header.Get("Authorization") != "Bearer "+token:
		return http.StatusForbidden, "Invalid access token " + r.Header.Get("Authorization")
	case m.refuse[route] != 0:
		return m.refuse[route], "Not now"
	case route == "GET /zones" && query.Get("name") == "example.test":
		return http.StatusOK, []map[string]any{{"id": "z1", "name": "example.test", "name_servers": []string{"a.ns.test"}}}
	case route == "GET /zones":
		return http.StatusOK, []string{}
	case route == "GET /zones/z1/dns_records":
		return http.StatusOK, slices.DeleteFunc(slices.Clone(m.records), func(record mockRecord) bool {
			return record.Type != cmp.Or(query.Get("type"), record.Type) || record.Name != query.Get("name") ||
				!strings.Contains(record.Content, query.Get("content.contains"))
		})
	case route == "POST /zones/z1/dns_records":
		var record mockRecord
		if err := json.NewDecoder(r.Body).Decode(&record); err != nil || record.TTL < 60 {
			return http.StatusBadRequest, "Invalid record"
		}
		m.made++
		record.ID, record.Name = fmt.Sprint("r", m.made), record.Name+".example.test"
		if slices.ContainsFunc(m.records, func(o mockRecord) bool { return o.Name == record.Name && o.Content == record.Content }) {
			return http.StatusBadRequest, "An identical record already exists."
		}
		m.records = append(m.records, record)
		return http.StatusOK, record
	case deletes && at >= 0:
		m.records = slices.Delete(m.records, at, at+1)
		return http.StatusOK, map[string]string{"id": id}
	}
	return http.StatusNotFound, "No route for " + route
}

func (m *mockCloudflare) fail(route string, status int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refuse = map[string]int{route: status}
}

func (m *mockCloudflare) want(t *testing.T, want string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	var got []string
	for _, record := range m.records {
		got = append(got, strings.TrimSuffix(record.Name, ".example.test")+"="+strings.Trim(record.Content, `"`))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the zone has %q, want %q", got, want)
	}
}

func cloudflareRig(t *testing.T, records ...mockRecord) (*rig, *mockCloudflare) {
	r, mock := newRig(t, nil), &mockCloudflare{records: records}
	r.elect(Network{Dial: r.network.Dial, Resolver: r.network.Resolver, HTTP: mock})
	return r, mock
}

func zoneAtCloudflare(name, secret string) *tugv1.DnsZone {
	return &tugv1.DnsZone{
		Name: cmp.Or(name, "example.test"), Secret: cmp.Or(secret, token), Wait: durationpb.New(time.Minute),
		Provider: &tugv1.DnsZone_Cloudflare{Cloudflare: &tugv1.CloudflareDns{}},
	}
}

func TestCloudflareMistakesAreNamed(t *testing.T) {
	r, mock := cloudflareRig(t)
	wantError(t, r.SetZone(t.Context(), zoneAtCloudflare("", "mistyped"), nil), "Invalid access token Bearer [token]; give")
	wantError(t, r.SetZone(t.Context(), zoneAtCloudflare("exmaple.test", ""), nil), "no zone exmaple.test")
	checked := zoneAtCloudflare("", "")
	checked.Wait = nil
	wantError(t, r.SetZone(t.Context(), checked, nil), "no name server of example.test answers (a.ns.test:53)")
	mock.fail("POST /zones/z1/dns_records", http.StatusForbidden)
	wantError(t, r.SetZone(t.Context(), zoneAtCloudflare("", ""), nil), "DNS:Edit")
	mock.want(t, "")
}

func TestCloudflareRecordsAreDeletedOnceTheAPIAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, mock := cloudflareRig(t,
			mockRecord{ID: "a", Type: "TXT", Name: challenge, Content: "not-ours"},
			mockRecord{ID: "b", Type: "CNAME", Name: "_acme-challenge.app.example.test", Content: "t.example.test"})
		const theirs = "_acme-challenge=not-ours _acme-challenge.app=t.example.test"
		must(t, r.SetZone(t.Context(), zoneAtCloudflare("", ""), nil))
		_, err := r.publish("*.example.test", "ours")
		must(t, err)

		r.elect(r.network)
		var releases []func()
		for _, host := range []string{"*.example.test", "app.example.test"} {
			release, err := r.publish(host, "ours")
			must(t, err)
			releases = append(releases, release)
		}
		r.run()
		mock.fail("GET /zones/z1/dns_records", http.StatusTooManyRequests)
		for _, release := range releases {
			release()
		}
		time.Sleep(time.Minute)
		mock.want(t, theirs+" _acme-challenge=ours t=ours")
		mock.fail("", 0)
		time.Sleep(time.Hour)
		mock.want(t, theirs)
		r.awaitNotes(0)
	})
}
