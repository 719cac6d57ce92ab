package store

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/testing/protocmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func certificateOf(host string) Certificate {
	return Certificate{&tugv1.Certificate{Host: host, Chain: []byte("chain of " + host), Key: []byte("private")}, "https://acme.test/dir", nil}
}

func TestCertificatesComeBackWhole(t *testing.T) {
	term := elected(t)
	var want []Certificate
	for i := range pageSize + 2 {
		want = append(want, certificateOf(fmt.Sprintf("h%03d.test", i)))
		must(t, term.CertStore().PutCertificate(t.Context(), want[i]))
	}
	must(t, term.CertStore().DeleteCertificate(t.Context(), want[0].Host))
	got, err := term.CertStore().Certificates(t.Context())
	must(t, err)
	if diff := cmp.Diff(want[1:], got, protocmp.Transform()); diff != "" {
		t.Errorf("(-stored +loaded):\n%.2000s", diff)
	}
}

func TestPrivateKeysAreSealedToTheirPlace(t *testing.T) {
	term := elected(t)
	must(t, term.CertStore().PutCertificate(t.Context(), certificateOf("a.test")))
	must(t, term.CertStore().PutIssuer(t.Context(), "one", &tugv1.IssuerRecord{AccountUrl: "url"}, []byte("private")))
	record, private, err := term.CertStore().Issuer(t.Context(), "one")
	if err != nil || record.GetAccountUrl() != "url" || string(private) != "private" {
		t.Errorf("the issuer comes back as %v, %q, %v", record, private, err)
	}

	for _, key := range []string{certificatesPrefix + "a.test", issuersPrefix + "one"} {
		response, err := term.client.Get(t.Context(), key)
		must(t, err)
		value := response.Kvs[0].Value
		if bytes.Contains(value, []byte("private")) || bytes.Contains(value, base64.StdEncoding.AppendEncode(nil, []byte("private"))) {
			t.Errorf("%s holds %s", key, value)
		}
		must(t, term.writer.write(t.Context(), clientv3.OpPut(key+"2", string(value))))
	}
	if _, err := term.CertStore().Certificates(t.Context()); !errors.Is(err, ErrUnreadable) {
		t.Errorf("a moved certificate gives %v", err)
	}
	if _, _, err := term.CertStore().Issuer(t.Context(), "one2"); !errors.Is(err, ErrUnreadable) {
		t.Errorf("a moved issuer gives %v", err)
	}
}

func TestADeposedLeaderChangesNoCertificate(t *testing.T) {
	term := elected(t)
	term.Resign()
	for what, err := range map[string]error{
		"PutCertificate":    term.CertStore().PutCertificate(t.Context(), certificateOf("a.test")),
		"DeleteCertificate": term.CertStore().DeleteCertificate(t.Context(), "a.test"),
		"PutIssuer":         term.CertStore().PutIssuer(t.Context(), "one", &tugv1.IssuerRecord{}, nil),
	} {
		if !errors.Is(err, ErrDeposed) {
			t.Errorf("%s gives %v", what, err)
		}
	}
}
