package certs

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/controller/internal/dns01"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Let's Encrypt's limit on failed validations is a bucket of five that gains one in twelve minutes.
func TestBackOffLeavesADeployItsValidation(t *testing.T) {
	h, now, bucket := &hostState{name: app}, time.Now(), 5.0
	for range 100 {
		if bucket--; bucket < 1 {
			t.Fatalf("failure %d leaves %.1f validations", h.failures+1, bucket)
		}
		h.fail(acme.Problem{Type: acme.ProblemTypeConnection}, defaultTiming, now)
		bucket, now = min(5, bucket+h.due.Sub(now).Minutes()/12), h.due
	}
}

func TestRetriesAreSecondsApart(t *testing.T) {
	p := &Provisioner{timing: defaultTiming, projects: map[string][]string{}, hosts: map[string]*hostState{}, dns: &dns01.Solver{}}
	p.Want("shop", []string{app})
	h, failed := p.hosts[app], time.Now()
	h.fail(errors.New("down"), p.timing, failed)
	p.Retry("shop")
	if wait := h.due.Sub(failed); wait != p.timing.betweenTries || !p.Lookup(app).Status.Ordering {
		t.Errorf("the next order is %v after the failure, and the status is %v", wait, p.Lookup(app).Status)
	}
}

func TestAHostThatChangesProjectStaysWanted(t *testing.T) {
	p := &Provisioner{projects: map[string][]string{}, hosts: map[string]*hostState{}, dns: &dns01.Solver{}}
	p.Want("old", []string{app})
	p.Want("new", []string{app})
	p.Want("old", nil)
	if status := p.Lookup(app).Status; !status.Ordering {
		t.Errorf("the status is %v", status)
	}
}

func TestRetryAfterHeader(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	for header, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, "90": 90 * time.Second, "99999999999999999999999": maxRetryAfter,
		now.Add(time.Hour).UTC().Format(http.TimeFormat): time.Hour,
	} {
		if got := retryAfter(header, now); got != want {
			t.Errorf("%q gives %v, not %v", header, got, want)
		}
	}
}

func TestAProblemIsOneShortLineThatKeepsItsFix(t *testing.T) {
	got := explain(app, acme.Problem{Detail: strings.Repeat("é\n\x1b[2J\xff", 1e4), Resource: acme.Authorization{}})
	if len(got) > 2000 || !utf8.ValidString(got) || strings.ContainsAny(got, "\n\x1b") || !strings.Contains(got, "port 80") {
		t.Errorf("the problem is %.3000q", got)
	}
}

func TestDescribe(t *testing.T) {
	root, key, err := makeLocalCA("abc", false)
	must(t, err)
	pair, err := tls.X509KeyPair(root, key)
	must(t, err)
	now := time.Now()
	c, err := (&localCA{pair: pair}).issue(app, now)
	must(t, err)

	status := Describe(app, slices.Concat(c.Key, c.Chain, root), now)
	if status.Problem != "" || status.Issuer != "Tug local CA abc" || !status.ExpiresAt.AsTime().Equal(c.leaf.NotAfter) {
		t.Errorf("a valid certificate gives %v", status)
	}
	for want, status := range map[string]*tugv1.CertificateStatus{
		"expired at":      Describe(app, c.Chain, now.Add(2*localLifetime)),
		"not valid until": Describe(app, c.Chain, now.Add(-2*backdate)),
		"cannot be read":  Describe(app, c.Key, now),
	} {
		if !strings.Contains(status.GetProblem(), want) || status.GetExpiresAt() != nil {
			t.Errorf("want %q, got %v", want, status)
		}
	}
}
