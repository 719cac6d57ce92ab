package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	year       = 365 * 24 * time.Hour
	caLifetime = 100 * year
	// Nodes and controllers renew their own certificates. Nothing renews a copy of an admin's.
	memberLifetime = year
	adminLifetime  = 10 * year
	// backdate lets a machine whose clock is behind accept a new certificate.
	backdate = 24 * time.Hour
)

// CA issues certificates.
type CA struct {
	// Certificate and Key are in PEM.
	Certificate, Key string

	cert   *x509.Certificate
	signer crypto.PrivateKey
}

// NewCA makes a CA with a new key.
func NewCA(name string) (*CA, error) {
	key, signer, err := newKey()
	if err != nil {
		return nil, err
	}
	template := newTemplate(name, caLifetime)
	template.IsCA, template.MaxPathLenZero = true, true
	template.KeyUsage = x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	if err != nil {
		return nil, err
	}
	return ParseCA(encodeCertificate(der), key)
}

// ParseCA restores a CA from its certificate and key in PEM.
func ParseCA(certificate, key string) (*CA, error) {
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	if err != nil {
		return nil, fmt.Errorf("read the CA: %w", err)
	}
	return &CA{Certificate: certificate, Key: key, cert: pair.Leaf, signer: pair.PrivateKey}, nil
}

// Hash is what a join token pins.
func (ca *CA) Hash() []byte {
	sum := sha256.Sum256(ca.cert.Raw)
	return sum[:]
}

// Sign returns a certificate in PEM for the holder of a public key. Only a
// controller's has a server's usage. It also names loopback, for clients
// such as etcdctl that check a host name.
func (ca *CA) Sign(id Identity, public crypto.PublicKey) (string, error) {
	lifetime := memberLifetime
	switch id.Role {
	case RoleAdmin:
		lifetime = adminLifetime
	case RoleOperator:
		// Its record says when it ends. A refused handshake could not tell its holder why.
		lifetime = caLifetime
	}
	template := newTemplate(id.Name, lifetime)
	template.URIs = append(template.URIs, id.uri())
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	if id.Role == RoleController {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		template.DNSNames = []string{"localhost"}
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, public, ca.signer)
	if err != nil {
		return "", err
	}
	return encodeCertificate(der), nil
}

// Issue makes a key and a certificate for it.
func (ca *CA) Issue(id Identity) (*Credential, error) {
	key, signer, err := newKey()
	if err != nil {
		return nil, err
	}
	certificate, err := ca.Sign(id, signer.Public())
	if err != nil {
		return nil, err
	}
	return &Credential{CA: ca.Certificate, Certificate: certificate, Key: key}, nil
}

// NewKey returns a new private key in PEM.
func NewKey() (string, error) {
	key, _, err := newKey()
	return key, err
}

func newKey() (string, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})), key, err
}

// Request returns a certificate request in DER for a key that NewKey made.
func Request(key string) ([]byte, error) {
	signer, err := parseKey(key)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, signer)
}

func newTemplate(name string, lifetime time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		BasicConstraintsValid: true,
	}
}

func parseKey(key string) (*ecdsa.PrivateKey, error) {
	block, _ := pem.Decode([]byte(key))
	if block == nil {
		return nil, errors.New("the private key is not in PEM")
	}
	return x509.ParseECPrivateKey(block.Bytes)
}

func encodeCertificate(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
