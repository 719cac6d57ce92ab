package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"time"
)

// ServerTLS verifies every client certificate, but lets a client in without
// one so that it can join. The server must refuse its other calls.
func (c *Credential) ServerTLS() (*tls.Config, error) {
	pair, roots, err := c.parse()
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{pair},
		ClientCAs:    roots,
		ClientAuth:   tls.VerifyClientCertIfGiven,
	}, nil
}

// ServerTLS is Credential.ServerTLS with a certificate that the CA issues, and
// issues again at the first handshake after its renewal is due.
func (ca *CA) ServerTLS(id Identity) (*tls.Config, error) {
	credential, err := ca.Issue(id)
	if err != nil {
		return nil, err
	}
	config, err := credential.ServerTLS()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	current := &config.Certificates[0]
	config.Certificates = nil
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		// A clock that has been set back makes a certificate as useless as age does.
		if now := time.Now(); renewalDue(current.Leaf, now) || now.Before(current.Leaf.NotBefore) {
			credential, err := ca.Issue(id)
			if err != nil {
				return nil, err
			}
			pair, _, err := credential.parse()
			if err != nil {
				return nil, err
			}
			current = &pair
		}
		return current, nil
	}
	return config, nil
}

// ClientTLS presents the credential to a controller of its cluster, and to no one else.
func (c *Credential) ClientTLS() (*tls.Config, error) {
	pair, roots, err := c.parse()
	if err != nil {
		return nil, err
	}
	config := expectController(func([]*x509.Certificate) *x509.CertPool { return roots })
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// JoinTLS accepts only a controller whose CA has the hash that a join token pins.
func JoinTLS(caHash []byte) *tls.Config {
	return expectController(func(chain []*x509.Certificate) *x509.CertPool {
		roots := x509.NewCertPool()
		for _, cert := range chain {
			if sum := sha256.Sum256(cert.Raw); bytes.Equal(sum[:], caHash) {
				roots.AddCert(cert)
			}
		}
		return roots
	})
}

// ErrOtherCluster means that a server's certificate comes from a CA other than the expected one.
var ErrOtherCluster = errors.New("the server is not a controller of this cluster")

// expectController checks the server's CA and role in place of its host name,
// so that tunnels and forwarded ports work.
func expectController(rootsFor func(chain []*x509.Certificate) *x509.CertPool) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // VerifyConnection does it.
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			_, err := leaf.Verify(x509.VerifyOptions{Roots: rootsFor(state.PeerCertificates)})
			if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
				return ErrOtherCluster
			} else if err != nil {
				return err
			}
			id, err := IdentityOf(leaf)
			if err == nil && id.Role != RoleController {
				return fmt.Errorf("the server's role is %s, not controller", id.Role)
			}
			return err
		},
	}
}
