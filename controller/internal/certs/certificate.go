package certs

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const shortLifetime = 10 * 24 * time.Hour

// certificate is a chain that matches its key and its host. It never changes.
type certificate struct {
	store.Certificate
	leaf *x509.Certificate
}

func parseCertificate(c store.Certificate) (*certificate, error) {
	pair, err := tls.X509KeyPair(c.Chain, c.Key)
	if err != nil {
		return nil, err
	}
	return &certificate{c, pair.Leaf}, pair.Leaf.VerifyHostname(c.Host)
}

// validAt is false for nil. It ignores NotBefore: a new certificate seems early
// to a controller whose clock is slightly behind its issuer's.
func (c *certificate) validAt(now time.Time) bool { return c != nil && now.Before(c.leaf.NotAfter) }

func (c *certificate) lifetime() time.Duration { return c.leaf.NotAfter.Sub(c.leaf.NotBefore) }

// renewAt is the advised time, if that leaves a sixth of the certificate's life for failures.
// Without advice it is two thirds through a life, or half way through a short one.
func (c *certificate) renewAt() time.Time {
	switch end := c.leaf.NotAfter; {
	case c.Advice != nil:
		return earlier(c.Advice.RenewAt.AsTime(), end.Add(-c.lifetime()/6))
	case c.lifetime() < shortLifetime:
		return end.Add(-c.lifetime() / 2)
	default:
		return end.Add(-c.lifetime() / 3)
	}
}

// Describe returns the status of a custom certificate, given its chain in PEM.
func Describe(host string, chain []byte, now time.Time) *tugv1.CertificateStatus {
	status := &tugv1.CertificateStatus{Host: host}
	leaf, err := firstCertificate(chain)
	if err != nil {
		status.Problem = fmt.Sprintf("%s: its certificate cannot be read: %s; give cert a chain in PEM",
			host, excerpt(err.Error()))
		return status
	}
	status.Issuer = issuerName(leaf)
	switch {
	case now.After(leaf.NotAfter):
		status.Problem = fmt.Sprintf("%s: its certificate expired at %s; deploy a new one", host, formatTime(leaf.NotAfter))
	case now.Before(leaf.NotBefore):
		status.Problem = fmt.Sprintf("%s: its certificate is not valid until %s; deploy one that is valid now",
			host, formatTime(leaf.NotBefore))
	default:
		status.ValidFrom, status.ExpiresAt = timestamppb.New(leaf.NotBefore), timestamppb.New(leaf.NotAfter)
	}
	return status
}

// firstCertificate passes over other blocks, as in a file that also holds the key.
func firstCertificate(chain []byte) (*x509.Certificate, error) {
	for block, rest := pem.Decode(chain); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("there is no CERTIFICATE block")
}

func issuerName(leaf *x509.Certificate) string {
	return excerpt(cmp.Or(leaf.Issuer.CommonName, leaf.Issuer.String()))
}

// newKey returns a private key, and the same in PEM.
func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}

func parseKey(text []byte) (*ecdsa.PrivateKey, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("the private key is not in PEM")
	}
	return x509.ParseECPrivateKey(block.Bytes)
}
