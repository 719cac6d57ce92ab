package etcd

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/tugctl/tug/internal/pki"
)

// ensureCertificates gives the embedded etcd a CA of its own. etcd lets every
// certificate of its CA do anything, so it cannot be the one that signs nodes.
func ensureCertificates(dir string) (transport.TLSInfo, error) {
	info := transport.TLSInfo{
		TrustedCAFile:  filepath.Join(dir, "ca.crt"),
		CertFile:       filepath.Join(dir, "server.crt"),
		KeyFile:        filepath.Join(dir, "server.key"),
		ClientCertAuth: true,
	}
	if _, err := os.Stat(info.TrustedCAFile); !os.IsNotExist(err) {
		return info, err
	}
	ca, err := pki.NewCA("Tug etcd CA")
	if err != nil {
		return info, err
	}
	server, err := ca.Issue(pki.Identity{Cluster: "etcd", Role: pki.RoleController, Name: "server"})
	if err != nil {
		return info, err
	}
	client, err := ca.Issue(pki.Identity{Cluster: "etcd", Role: pki.RoleAdmin, Name: "etcdctl"})
	if err != nil {
		return info, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return info, err
	}
	// ca.crt comes last, because its presence says that the set is whole.
	for _, file := range []struct{ name, pem string }{
		{"server.crt", server.Certificate}, {"server.key", server.Key},
		{"client.crt", client.Certificate}, {"client.key", client.Key},
		{"ca.key", ca.Key}, {"ca.crt", ca.Certificate},
	} {
		if err := renameio.WriteFile(filepath.Join(dir, file.name), []byte(file.pem), 0o600); err != nil {
			return info, err
		}
	}
	return info, nil
}

// writeEtcdctlEnv writes the shell variables that point etcdctl at the embedded etcd.
func writeEtcdctlEnv(dir string, address net.Addr) error {
	var script strings.Builder
	for _, variable := range [][2]string{
		{"ENDPOINTS", "https://" + address.String()},
		{"CACERT", filepath.Join(dir, "ca.crt")},
		{"CERT", filepath.Join(dir, "client.crt")},
		{"KEY", filepath.Join(dir, "client.key")},
	} {
		fmt.Fprintf(&script, "export ETCDCTL_%s='%s'\n", variable[0], strings.ReplaceAll(variable[1], `'`, `'\''`))
	}
	return renameio.WriteFile(filepath.Join(dir, "etcdctl.env"), []byte(script.String()), 0o600)
}
