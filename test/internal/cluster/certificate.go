package cluster

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	"github.com/tugctl/tug/internal/pki"
)

// A Certificate is a self-signed certificate among the operator's files.
type Certificate struct {
	// File and KeyFile are the paths of its PEM files.
	File, KeyFile string
	// Roots trusts it.
	Roots *x509.CertPool
}

// WriteCertificate saves cert.pem and key.pem for some hosts in a project's folder.
func (c *Cluster) WriteCertificate(project string, names ...string) Certificate {
	c.t.Helper()
	key, err := pki.NewKey()
	must(c.t, err)
	block, _ := pem.Decode([]byte(key))
	signer, err := x509.ParseECPrivateKey(block.Bytes)
	must(c.t, err)
	template := &x509.Certificate{DNSNames: names, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = names[0]
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	must(c.t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return Certificate{File: c.Write(project, "cert.pem", string(text)), KeyFile: c.Write(project, "key.pem", key), Roots: roots}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
