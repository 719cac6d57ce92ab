package etcd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/tugctl/tug/internal/pki"
)

// The embedded etcd has a CA of its own. etcd lets every certificate of its CA
// do anything, so it cannot be the one that signs nodes.
const (
	caFile    = "ca.crt"
	caKeyFile = "ca.key"
)

// holders are the certificates that a member keeps, by the name of their files.
var holders = map[string]pki.Identity{
	"server": {Cluster: "etcd", Role: pki.RoleController, Name: "server"},
	"client": {Cluster: "etcd", Role: pki.RoleAdmin, Name: "etcdctl"},
}

// serverTLS is for both ports. Peers are known by their CA, not by their
// addresses, which may change: every server certificate names localhost.
func serverTLS(dir string) transport.TLSInfo {
	return transport.TLSInfo{
		TrustedCAFile:       filepath.Join(dir, caFile),
		CertFile:            filepath.Join(dir, "server.crt"),
		KeyFile:             filepath.Join(dir, "server.key"),
		ClientCertAuth:      true,
		ServerName:          "localhost",
		SkipClientSANVerify: true,
	}
}

// NewCA gives the member in dir a CA that no other member has.
func NewCA(dir string) error {
	ca, err := pki.NewCA("Tug etcd CA")
	if err != nil {
		return err
	}
	return SetCA(dir, ca.Certificate, ca.Key)
}

// SetCA gives the member in dir, which must not be running, this CA in PEM.
func SetCA(dir, certificate, key string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// ca.crt goes first and comes last, because its presence says that the rest belongs to it.
	for _, name := range []string{caFile, "server.crt", "client.crt"} {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	if err := renameio.WriteFile(filepath.Join(dir, caKeyFile), []byte(key), 0o600); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, caFile), []byte(certificate), 0o600)
}

// ensureCA returns the CA in dir, after making one if there is none.
func ensureCA(dir string) (*pki.CA, error) {
	if _, err := os.Stat(filepath.Join(dir, caFile)); os.IsNotExist(err) {
		if err := NewCA(dir); err != nil {
			return nil, err
		}
	}
	certificate, certificateErr := os.ReadFile(filepath.Join(dir, caFile))
	key, keyErr := os.ReadFile(filepath.Join(dir, caKeyFile))
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return nil, err
	}
	return pki.ParseCA(string(certificate), string(key))
}

// renewCertificates issues those that are missing or due. etcd reads the files at every handshake.
func renewCertificates(dir string, ca *pki.CA, now time.Time) error {
	for name, id := range holders {
		if err := renewCertificate(filepath.Join(dir, name), ca, id, now); err != nil {
			return fmt.Errorf("renew etcd's %s certificate: %w", name, err)
		}
	}
	return nil
}

func renewCertificate(path string, ca *pki.CA, id pki.Identity, now time.Time) error {
	// What cannot be read is issued anew.
	certificate, _ := os.ReadFile(path + ".crt")
	key, _ := os.ReadFile(path + ".key")
	held := &pki.Credential{CA: ca.Certificate, Certificate: string(certificate), Key: string(key)}
	if !held.RenewalDue(now) {
		return nil
	}
	// The key stays, so that a handshake never reads half of a new pair.
	if pair, err := tls.X509KeyPair(certificate, key); err == nil {
		renewed, err := ca.Sign(id, pair.Leaf.PublicKey)
		if err != nil {
			return err
		}
		return renameio.WriteFile(path+".crt", []byte(renewed), 0o600)
	}
	issued, err := ca.Issue(id)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(path+".key", []byte(issued.Key), 0o600); err != nil {
		return err
	}
	return renameio.WriteFile(path+".crt", []byte(issued.Certificate), 0o600)
}

// writeEtcdctlEnv writes the shell variables that point etcdctl at the embedded etcd.
func writeEtcdctlEnv(dir string, address net.Addr) error {
	var script strings.Builder
	for _, variable := range [][2]string{
		{"ENDPOINTS", "https://" + address.String()},
		{"CACERT", filepath.Join(dir, caFile)},
		{"CERT", filepath.Join(dir, "client.crt")},
		{"KEY", filepath.Join(dir, "client.key")},
	} {
		fmt.Fprintf(&script, "export ETCDCTL_%s='%s'\n", variable[0], strings.ReplaceAll(variable[1], `'`, `'\''`))
	}
	return renameio.WriteFile(filepath.Join(dir, "etcdctl.env"), []byte(script.String()), 0o600)
}
