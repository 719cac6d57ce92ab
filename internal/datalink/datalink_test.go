package datalink

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCA(t *testing.T) *pki.CA {
	t.Helper()
	ca, err := pki.NewCA("c")
	must(t, err)
	return ca
}

func issue(t *testing.T, ca *pki.CA, role pki.Role) (c *pki.Credential, fingerprint string) {
	t.Helper()
	c, err := ca.Issue(pki.Identity{Cluster: "c", Role: role, Name: "n"})
	must(t, err)
	pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
	must(t, err)
	return c, pki.Fingerprint(pair.Leaf.RawSubjectPublicKeyInfo)
}

// serve starts a server that answers with who called it.
func serve(t *testing.T, credentials Credentials) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := NewServer(credentials, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := CallerOf(r)
		fmt.Fprintf(w, "%s %s %s", caller.Role, caller.Name, caller.Fingerprint)
	}), slog.New(slog.DiscardHandler))
	go func() { _ = server.ServeTLS(listener, "", "") }()
	t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

func call(c *pki.Credential, address, fingerprint string) (string, error) {
	peer := &tugv1.DataPeer{Node: "n", Address: address, KeyFingerprint: fingerprint}
	client := http.Client{Transport: NewTransport(func() *pki.Credential { return c }, peer)}
	defer client.CloseIdleConnections()
	response, err := client.Get(URL(peer, "/"))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestServerAdmitsOnlyItsClustersNodesAndControllers(t *testing.T) {
	ca := newCA(t)
	own, ownKey := issue(t, ca, pki.RoleNode)
	address := serve(t, func() *pki.Credential { return own })
	for role, admitted := range map[pki.Role]bool{
		pki.RoleNode: true, pki.RoleController: true, pki.RoleAdmin: false, pki.RoleOperator: false,
	} {
		caller, key := issue(t, ca, role)
		if got, err := call(caller, address, ownKey); (err == nil) != admitted || admitted && got != string(role)+" n "+key {
			t.Errorf("%s: got %q, %v", role, got, err)
		}
	}
	stranger, _ := issue(t, newCA(t), pki.RoleNode)
	stranger.CA = own.CA
	if _, err := call(stranger, address, ownKey); err == nil {
		t.Error("a node of another cluster got in")
	}
}

func TestClientAcceptsOnlyTheExpectedNode(t *testing.T) {
	ca := newCA(t)
	caller, _ := issue(t, ca, pki.RoleNode)
	expected, expectedKey := issue(t, ca, pki.RoleNode)
	other, _ := issue(t, ca, pki.RoleNode)
	controller, controllerKey := issue(t, ca, pki.RoleController)
	stranger, strangerKey := issue(t, newCA(t), pki.RoleNode)
	var current atomic.Pointer[pki.Credential]
	address := serve(t, current.Load)
	for server, key := range map[*pki.Credential]string{other: expectedKey, controller: controllerKey, stranger: strangerKey} {
		current.Store(server)
		if _, err := call(caller, address, key); !errors.Is(err, pki.ErrOtherNode) {
			t.Errorf("got %v", err)
		}
	}
	// The running server takes up a new certificate.
	current.Store(expected)
	_, err := call(caller, address, expectedKey)
	must(t, err)
}
