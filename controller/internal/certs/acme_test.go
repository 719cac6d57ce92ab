package certs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	acmez "github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/test/acme"
	"github.com/tugctl/tug/test/hosts"
)

const app, api = "app.example.test", "api.example.test"

func (r *rig) client() *acmez.Client {
	return &acmez.Client{Directory: r.pebble.DirectoryURL, HTTPClient: &http.Client{Transport: r.acme.transport}}
}

func TestAHostIsOrderedOnceAcrossRedeploysAndLeaders(t *testing.T) {
	r := newRig(t, 0)
	resolve(r.pebble, app, api)
	r.elect(settingsFor(r.pebble))
	r.Want("shop", []string{app})
	if status := r.Lookup(app).Status; !status.Ordering {
		t.Errorf("straight after Want the status is %v", status)
	}
	r.run()
	first := r.awaitCertificate(app)
	must(t, verify(first.Certificate, r.pebble.Roots()))
	if s := first.Status; s.Issuer == "" || s.ExpiresAt == nil || s.Local || s.RetryAt != nil || first.Challenges != nil {
		t.Errorf("the host is %v", first)
	}

	r.Want("shop", nil)
	r.lead(settingsFor(r.pebble))
	r.Want("store", []string{api, app})
	r.Retry("store")
	if again := r.Lookup(app); again.Status.Ordering || !bytes.Equal(again.Certificate.GetKey(), first.Certificate.Key) {
		t.Errorf("the next leader has %v", again.Status)
	}
	r.awaitCertificate(api)
	if n := r.pebble.Issued(); n != 2 {
		t.Errorf("two hosts took %d certificates", n)
	}
}

func TestAFailedOrderSaysWhyAndADeployRetriesIt(t *testing.T) {
	r := newRig(t, 0)
	r.lead(settingsFor(r.pebble))
	r.Want("shop", []string{app})
	failed := r.awaitProblem(app, "could not resolve", "DNS must point to an ingress node", "port 80")
	if failed.Status.RetryAt == nil || failed.Certificate != nil || failed.Challenges != nil {
		t.Errorf("the host is %v", failed)
	}

	resolve(r.pebble, app)
	r.locked(func() { r.stuck[app] = true })
	r.Retry("shop")
	if status := r.Lookup(app).Status; !status.Ordering || status.RetryAt != nil {
		t.Errorf("straight after Retry the status is %v", status)
	}
	r.awaitWaiting(1)
	r.Want("shop", nil)
	r.awaitWaiting(0)
	r.locked(func() { r.stuck[app] = false })
	r.Want("shop", []string{app})
	must(t, verify(r.awaitCertificate(app).Certificate, r.pebble.Roots()))
}

func TestAFailedRenewalKeepsTheCertificateUntilItExpires(t *testing.T) {
	r := newRig(t, 0)
	resolve(r.pebble, app)
	r.lead(settingsFor(r.pebble))
	r.Want("shop", []string{app})
	first := r.awaitCertificate(app)

	r.elect(settingsFor(r.pebble))
	r.timing.afterRefusal = []time.Duration{100 * time.Millisecond}
	h := r.hosts[app]
	// Pebble advises a time within a day of two thirds.
	if life := h.current.lifetime(); (h.due.Sub(h.current.leaf.NotBefore) - life*2/3).Abs() > day+time.Minute {
		t.Errorf("a certificate that lives %v from %v is renewed at %v", life, h.current.leaf.NotBefore, h.due)
	}
	if expired := h.view(h.current.leaf.NotAfter); expired.Certificate != nil || expired.Status.ExpiresAt != nil {
		t.Errorf("once expired the status is %v", expired.Status)
	}
	h.due = time.Now()
	r.pebble.Reset() // Else it might remember the first validation.
	r.pebble.Resolve(app)
	r.Want("shop", []string{app})
	r.run()
	if kept := r.awaitProblem(app); !bytes.Equal(kept.Certificate.GetChain(), first.Certificate.Chain) || kept.Status.ExpiresAt == nil {
		t.Errorf("after a failed renewal the status is %v", kept.Status)
	}
	resolve(r.pebble, app)
	if bytes.Equal(r.awaitCertificate(app).Certificate.Key, first.Certificate.Key) {
		t.Error("the renewal kept the key")
	}
}

func TestCertificatesAreRenewedWhileWantedAndDeletedOnceExpired(t *testing.T) {
	r := newRig(t, 5*time.Second)
	resolve(r.pebble, app)
	r.elect(settingsFor(r.pebble))
	// On a slow machine a certificate this short can expire on its way.
	r.timing.afterRefusal = []time.Duration{0}
	r.run()
	r.Want("shop", []string{app})
	first := r.awaitCertificate(app)
	r.await(app, "another certificate", func(h Host) bool { return h.Certificate != nil && h.Certificate != first.Certificate })

	r.Want("shop", nil)
	r.await(app, "no certificate", func(h Host) bool { return h.Certificate == nil })
	hosts.Eventually(t, waitTimeout, "the host to be forgotten", func() error {
		stored, err := r.term.CertStore().Certificates(t.Context())
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(stored)+len(r.hosts) > 0 {
			return fmt.Errorf("%d are stored, and %d in memory", len(stored), len(r.hosts))
		}
		return err
	})
}

func TestAnotherDirectorysCertificateServesUntilItIsReplaced(t *testing.T) {
	r := newRig(t, 0)
	production := acme.Start(t, acme.Options{HTTPPort: r.port})
	resolve(r.pebble, app)
	resolve(production, app)
	r.lead(settingsFor(r.pebble))
	r.Want("shop", []string{app})
	r.awaitCertificate(app)

	r.elect(settingsFor(production))
	r.Want("shop", []string{app})
	must(t, verify(r.Lookup(app).Certificate, r.pebble.Roots()))
	r.run()
	must(t, verify(r.awaitCertificate(app).Certificate, production.Roots()))
}

func TestALostOrDeactivatedAccountIsMadeAgain(t *testing.T) {
	r := newRig(t, 0)
	r.lead(settingsFor(r.pebble))
	order := func(host string) string {
		t.Helper()
		resolve(r.pebble, host)
		r.Want(host, []string{host})
		r.awaitCertificate(host)
		record, _, err := r.term.CertStore().Issuer(t.Context(), fmt.Sprintf("acme/%.8x", sha256.Sum256([]byte(r.pebble.DirectoryURL))))
		must(t, err)
		return record.GetAccountUrl()
	}

	first := order("first.test")
	settings := settingsFor(r.pebble)
	settings.Email = "new@example.test"
	r.lead(settings)
	if next := order("second.test"); next != first {
		t.Errorf("a new leader went from account %q to %q", first, next)
	}
	account, err := r.client().GetAccount(t.Context(), acmez.Account{PrivateKey: r.acme.account.PrivateKey})
	if err != nil || fmt.Sprint(account.Contact) != "[mailto:new@example.test]" {
		t.Errorf("the contact is %v: %v", account.Contact, err)
	}

	_, err = r.client().UpdateAccount(t.Context(), acmez.Account{PrivateKey: account.PrivateKey, Location: first, Status: acmez.StatusDeactivated})
	must(t, err)
	if order("third.test") == first {
		t.Error("the deactivated account is still stored")
	}
	r.pebble.Reset()
	order("fourth.test")
}

func TestRetryAfterOutlastsADeploy(t *testing.T) {
	r := newRig(t, 0)
	r.pebble.FailOrders(refuse(http.StatusTooManyRequests, "rateLimited", "86400"))
	r.lead(settingsFor(r.pebble))
	start := time.Now()
	r.Want("shop", []string{app})
	r.awaitProblem(app, "not today", "no new order before")
	r.Retry("shop")
	if status := r.Lookup(app).Status; status.Ordering || status.RetryAt.AsTime().Before(start.Add(24*time.Hour)) {
		t.Errorf("after Retry the status is %v", status)
	}
}

func TestStuckOrdersAreBoundedDelayNoOtherAndStopWhenUnwanted(t *testing.T) {
	r := newRig(t, 0)
	resolve(r.pebble, app)
	r.lead(settingsFor(r.pebble))
	var stuck []string
	for i := range maxOrders + 4 {
		stuck = append(stuck, fmt.Sprintf("stuck%d.test", i))
		r.locked(func() { r.stuck[stuck[i]] = true })
	}
	r.Want("stuck", stuck[:1])
	r.awaitWaiting(1)
	r.Want("shop", []string{app})
	r.awaitCertificate(app)

	r.Want("stuck", stuck)
	r.awaitWaiting(maxOrders)
	r.Want("local", []string{"app.localhost"})
	r.awaitCertificate("app.localhost")
	r.awaitWaiting(maxOrders)
	r.Want("stuck", nil)
	for _, host := range stuck {
		r.await(host, "no order", func(h Host) bool { return !h.Status.Ordering && h.Challenges == nil && h.Status.Problem == "" })
	}
}

func TestProblemsNameTheirFix(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*rig, *Settings)
		tune  func(*rig)
		want  string
	}{
		"untrusted directory": {spoil: func(_ *rig, s *Settings) { s.Roots = poolOf("") }, want: "--acme-ca"},
		"wrong directory":     {spoil: func(_ *rig, s *Settings) { s.Directory += "ectory" }, want: "--acme-directory"},
		"bad e-mail":          {spoil: func(_ *rig, s *Settings) { s.Email = "ops" }, want: "--acme-email"},
		"stuck ingress": {
			spoil: func(r *rig, _ *Settings) { r.stuck[app] = true },
			tune:  func(r *rig) { r.timing.plans = time.Millisecond },
			want:  "did not reach the ingress nodes: one has not confirmed it",
		},
		"silent server": {
			spoil: func(r *rig, _ *Settings) {
				r.pebble.FailOrders(func(_ http.ResponseWriter, request *http.Request) {
					_, _ = io.Copy(io.Discard, request.Body)
					<-request.Context().Done()
				})
			},
			tune: func(r *rig) {
				// With an account in hand, only the ACME server can use up the time.
				_, err := r.acme.currentAccount(r.t.Context(), r.client(), false)
				must(r.t, err)
				r.timing.order = 200 * time.Millisecond
			},
			want: "did not finish in time",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 0)
			settings := settingsFor(r.pebble)
			c.spoil(r, &settings)
			r.elect(settings)
			if c.tune != nil {
				c.tune(r)
			}
			r.run()
			r.Want("shop", []string{app})
			r.awaitProblem(app, c.want)
		})
	}
}

func TestADiscardedCertificateGoesBeforeItExpires(t *testing.T) {
	r := newRig(t, 0)
	resolve(r.pebble, app)
	r.lead(settingsFor(r.pebble))
	r.Want("shop-pr-1", []string{app})
	r.awaitCertificate(app)

	r.Discard([]string{app})
	r.Want("shop-pr-1", nil)
	hosts.Eventually(t, waitTimeout, "the certificate to be deleted", func() error {
		stored, err := r.term.CertStore().Certificates(t.Context())
		if len(stored) > 0 {
			return fmt.Errorf("%d are stored", len(stored))
		}
		return err
	})
}
