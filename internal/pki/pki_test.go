package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func issue(t *testing.T, ca *CA, role Role) *Credential {
	t.Helper()
	c, err := ca.Issue(Identity{Cluster: "c", Role: role, Name: "n"})
	must(t, err)
	return c
}

// verify checks a server's chain as a client with this config would.
func verify(t *testing.T, config *tls.Config, server *Credential) error {
	t.Helper()
	pair, _, err := server.parse()
	must(t, err)
	var state tls.ConnectionState
	for _, der := range pair.Certificate {
		cert, err := x509.ParseCertificate(der)
		must(t, err)
		state.PeerCertificates = append(state.PeerCertificates, cert)
	}
	return config.VerifyConnection(state)
}

func TestClientsAcceptOnlyTheirOwnControllers(t *testing.T) {
	ours, err := NewCA("ours")
	must(t, err)
	theirs, err := NewCA("ours")
	must(t, err)
	member, err := issue(t, ours, RoleAdmin).ClientTLS()
	must(t, err)
	impostor := issue(t, theirs, RoleController)
	impostor.CA = ours.Certificate

	for _, config := range []*tls.Config{member, JoinTLS(ours.Hash())} {
		must(t, verify(t, config, issue(t, ours, RoleController)))
		if verify(t, config, issue(t, ours, RoleNode)) == nil {
			t.Error("a node can pose as a controller")
		}
		for _, server := range []*Credential{issue(t, theirs, RoleController), impostor} {
			if err := verify(t, config, server); !errors.Is(err, ErrOtherCluster) {
				t.Errorf("another cluster's controller gives %v", err)
			}
		}
	}
}

func TestACredentialSurvivesWindowsEditors(t *testing.T) {
	ca, err := NewCA("ca")
	must(t, err)
	path := filepath.Join(t.TempDir(), "admin.yaml")
	must(t, issue(t, ca, RoleAdmin).Save(path))
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(data), "\n", "\r\n")), 0o600))
	loaded, err := LoadCredential(path)
	must(t, err)
	if id, err := loaded.Identity(); id != (Identity{Cluster: "c", Role: RoleAdmin, Name: "n"}) {
		t.Errorf("its identity is %v, %v", id, err)
	}
}

func TestATokenSurvivesWrappingButNotCutting(t *testing.T) {
	token := &tugv1.JoinToken{Addresses: []string{"10.0.0.1:7443"}, CaHash: make([]byte, 32), Secret: make([]byte, SecretSize)}
	text, err := EncodeToken(token)
	must(t, err)
	if got, err := ParseToken(" " + text[:50] + "\r\n" + text[50:] + "\n"); !proto.Equal(got, token) {
		t.Errorf("a wrapped token gives %v, %v", got, err)
	}
	for n := range len(text) {
		if _, err := ParseToken(text[:n]); err == nil {
			t.Errorf("its first %d characters pass", n)
		}
	}
}

func TestRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := NewCA("ca")
		must(t, err)
		node, admin := issue(t, ca, RoleNode), issue(t, ca, RoleAdmin)
		if node.RenewalDue(time.Now().Add(year/3)) || !node.RenewalDue(time.Now().Add(year/2)) || admin.RenewalDue(time.Now().Add(4*year)) {
			t.Error("renewal is not due after half of a certificate's life")
		}
		server, err := ca.ServerTLS(Identity{Cluster: "c", Role: RoleController, Name: "n"})
		must(t, err)
		client, err := admin.ClientTLS()
		must(t, err)
		first := issue(t, ca, RoleController)
		for range 33 {
			time.Sleep(3 * year)
			pair, err := server.GetCertificate(nil)
			must(t, err)
			must(t, client.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{pair.Leaf}}))
			if verify(t, client, first) == nil {
				t.Fatal("a controller's certificate outlasts its year")
			}
		}
	})
}
