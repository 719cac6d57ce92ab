package certs

import (
	"strings"
	"testing"
	"time"
)

func TestLocalhostNamesNeedNoACMEAndTheirCAVouchesForNoOther(t *testing.T) {
	r := newRig(t, 0)
	r.lead(settingsFor(r.pebble))
	long := strings.Repeat("a", 63) + ".shop.localhost"
	r.Want("shop", []string{long})
	host, ca := r.awaitCertificate(long), r.LocalCA()
	must(t, verify(host.Certificate, poolOf(ca)))
	if !host.Status.Local || r.pebble.Requests() > 0 || verify(host.Certificate, poolOf(r.store.CA.Certificate)) == nil {
		t.Errorf("the status is %v after %d ACME requests, or the cluster's CA signed it", host.Status, r.pebble.Requests())
	}
	for _, name := range []string{app, "notlocalhost"} {
		other, err := r.local.issue(name, time.Now())
		must(t, err)
		if r.isLocal(name) || verify(other.Certificate.Certificate, poolOf(ca)) == nil {
			t.Errorf("the local CA vouches for %s", name)
		}
	}

	r.elect(settingsFor(r.pebble))
	r.Want("shop", []string{long})
	if status := r.Lookup(long).Status; r.LocalCA() != ca || status.Ordering {
		t.Errorf("the next leader has another CA, or orders again: %v", status)
	}
}

func TestLocalOnlyTakesEveryNameFromACAOfItsOwn(t *testing.T) {
	r := newRig(t, 0)
	settings := settingsFor(r.pebble)
	r.lead(settings)
	r.Want("shop", []string{"app.localhost"})
	r.awaitCertificate("app.localhost")

	settings.LocalOnly = true
	r.lead(settings)
	r.Want("shop", []string{app, "app.localhost"})
	for _, host := range []string{app, "app.localhost"} {
		must(t, verify(r.awaitCertificate(host).Certificate, poolOf(r.LocalCA())))
	}
	if n := r.pebble.Requests(); n > 0 {
		t.Errorf("the ACME server got %d requests", n)
	}
}

func TestWhatCannotBeStoredIsNotHandedOut(t *testing.T) {
	r := newRig(t, 0)
	r.lead(Settings{LocalOnly: true})
	r.term.Resign()
	r.Want("shop", []string{api})
	if host := r.awaitProblem(api, "no longer the leader"); host.Certificate != nil {
		t.Error("a deposed leader handed out a certificate")
	}
}
