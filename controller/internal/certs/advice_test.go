package certs

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const day = 24 * time.Hour

func issuedAt(start time.Time, life time.Duration) *certificate {
	stored := store.Certificate{Certificate: &tugv1.Certificate{}, Directory: "https://acme.test"}
	return &certificate{stored, &x509.Certificate{NotBefore: start, NotAfter: start.Add(life)}}
}

func window(start, drawn time.Time) (info acme.RenewalInfo) {
	info.SuggestedWindow.Start, info.SuggestedWindow.End, info.SelectedTime = start, start.Add(day), drawn
	return info
}

func TestWhenACertificateIsRenewed(t *testing.T) {
	now := time.Now().Round(0)
	long, at := issuedAt(now, 90*day), func(days time.Duration) time.Time { return now.Add(days * day) }
	advised := long.advised(window(at(40), at(40)), now)
	for name, c := range map[string]struct {
		got  *certificate
		want time.Time
	}{
		"no advice":             {long, at(60)},
		"no advice, short life": {issuedAt(now, 6*day), at(3)},
		"advice":                {advised, at(40)},
		"the same window":       {advised.advised(window(at(40), at(41)), now), at(40)},
		"another window":        {advised.advised(window(at(70), at(71)), now), at(71)},
		"a window too late":     {long.advised(window(at(90), at(91)), now), at(75)},
	} {
		if got := c.got.renewAt(); !got.Equal(c.want) {
			t.Errorf("%s: renewed after %v", name, got.Sub(now))
		}
	}
	for asked, want := range map[time.Duration]time.Duration{-day: time.Minute, time.Hour: time.Hour, 30 * day: day} {
		info := window(now, now)
		info.RetryAfter = new(now.Add(asked))
		if got := long.advised(info, now).Advice.AskAt.AsTime().Sub(now); got != want {
			t.Errorf("a Retry-After of %v gives %v", asked, got)
		}
	}
}

func TestOnlyAValidWindowIsAdvice(t *testing.T) {
	read := func(start, end string) (acme.RenewalInfo, error) {
		body := fmt.Sprintf(`{"suggestedWindow": {"start": "%sT00:00:00Z", "end": "%sT00:00:00Z"}}`, start, end)
		return readRenewalInfo(&http.Response{
			StatusCode: http.StatusOK, Header: http.Header{"Retry-After": {"3600"}}, Body: io.NopCloser(strings.NewReader(body)),
		}, time.Unix(0, 0))
	}
	days := map[int]bool{}
	for range 200 {
		info, err := read("2030-01-01", "2030-01-03")
		if days[info.SelectedTime.Day()] = true; err != nil || info.RetryAfter.Unix() != 3600 {
			t.Fatalf("got %v, %v", info, err)
		}
	}
	if len(days) != 2 || !days[1] || !days[2] {
		t.Errorf("the days drawn are %v", days)
	}
	for _, start := range []string{"2030-01-03", "2030-01-04", "0001-01-01", "soon"} {
		if _, err := read(start, "2030-01-03"); err == nil {
			t.Errorf("a window from %s is accepted", start)
		}
	}
}

func TestAServerThatWantsEachCertificateReplacedGetsNoFlood(t *testing.T) {
	h, now := &hostState{}, time.Now()
	h.succeed(issuedAt(now, 90*day).advised(window(now.Add(-day), now.Add(-day)), now), now)
	if wait := h.due.Sub(now); wait != usualAdviceWait {
		t.Errorf("the next order is after %v", wait)
	}
}

func TestAShortCertificateGetsManyTries(t *testing.T) {
	for _, life := range []time.Duration{time.Hour, day, 6 * day} {
		for _, err := range []error{acme.Problem{}, errors.New("down")} {
			h, tries := &hostState{}, 0
			for h.succeed(issuedAt(time.Now(), life), time.Now()); h.current.validAt(h.due); tries++ {
				h.fail(err, defaultTiming, h.due)
			}
			if tries < 20 {
				t.Errorf("a life of %v gives %d tries after %T", life, tries, err)
			}
		}
	}
}

func TestANewLeaderSpreadsOverdueRequestsForAdvice(t *testing.T) {
	now, minutes := time.Now(), map[time.Duration]bool{}
	for range 1000 {
		minutes[issuedAt(now, 90*day).firstAskAt(now).Sub(now).Truncate(time.Minute)] = true
	}
	if len(minutes) < 30 || len(minutes) > 60 {
		t.Errorf("they fall into %d minutes", len(minutes))
	}
}

func TestRenewalFollowsTheServersAdvice(t *testing.T) {
	r := newRig(t, 0)
	resolve(r.pebble, app)
	r.lead(settingsFor(r.pebble))
	r.Want("shop", []string{app})
	first := r.awaitCertificate(app)
	account := *r.acme.account

	r.elect(settingsFor(r.pebble))
	r.Want("shop", []string{app})
	h := r.hosts[app]
	old := h.current
	if old.Advice == nil || !h.due.Equal(first.Status.RenewsAt.AsTime()) || time.Until(h.askAt) < 5*time.Hour {
		t.Fatalf("the next leader renews at %v and asks at %v, after %v", h.due, h.askAt, first.Status)
	}

	// Revoking it moves its window into the past.
	must(t, r.client().RevokeCertificate(t.Context(), account, old.leaf, account.PrivateKey, acme.ReasonSuperseded))
	h.askAt = time.Now()
	r.run()
	r.await(app, "another certificate", func(h Host) bool {
		return h.Status.RenewsAt != nil && h.Status.RenewsAt.AsTime().After(time.Now()) && r.pebble.Issued() == 2
	})

	// The renewal named the old certificate, so the server lets no other order do so.
	wanted := orderRequest{host: app, old: old}
	draft, err := r.acme.draft(t.Context(), r.client(), wanted)
	must(t, err)
	if _, err := r.client().NewOrder(t.Context(), account, draft); !isProblem(err, acme.ProblemTypeAlreadyReplaced) {
		t.Errorf("a second replacement gives %v", err)
	}
	// A leader that has missed the renewal, as after a restore, orders without that.
	_, _, err = r.acme.open(t.Context(), r.client(), draft)
	must(t, err)
}

func TestTheProfileIsAskedFor(t *testing.T) {
	r := newRig(t, 0)
	resolve(r.pebble, app)
	settings := settingsFor(r.pebble)
	settings.Profile = "brief"
	r.lead(settings)
	r.Want("shop", []string{app})
	r.awaitProblem(app, `offers ["default"], and not "brief"`, "--acme-profile")

	settings.Profile = "default"
	r.lead(settings)
	r.pebble.FailOrders(func(w http.ResponseWriter, request *http.Request) {
		var signed struct{ Payload string }
		err := json.NewDecoder(request.Body).Decode(&signed)
		if order, _ := base64.RawURLEncoding.DecodeString(signed.Payload); !strings.Contains(string(order), `"profile":"default"`) {
			t.Errorf("the order is %s: %v", order, err)
		}
		refuse(http.StatusTooManyRequests, "rateLimited", "")(w, request)
	})
	r.Want("shop", []string{app})
	r.awaitProblem(app, "not today")
	r.pebble.FailOrders(nil)
	r.Retry("shop")
	r.awaitCertificate(app)
}
