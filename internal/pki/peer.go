package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// ErrOtherNode means that a server is not the node that was dialled.
var ErrOtherNode = errors.New("the server is not the expected node of this cluster")

// NodeServerTLS presents a node's credential as a server's, and admits only the cluster's nodes and controllers.
// It calls current at each handshake, so that a renewed certificate is used at once.
func NodeServerTLS(current func() *Credential) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		ClientAuth: tls.RequireAnyClientCert, // VerifyConnection checks it.
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, _, err := current().parse()
			return &pair, err
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			id, err := current().verifyMember(state.PeerCertificates[0])
			if err == nil && id.Role != RoleNode && id.Role != RoleController {
				return fmt.Errorf("the client's role is %s, not node or controller", id.Role)
			}
			return err
		},
	}
}

// NodeClientTLS presents a credential to the node whose key has that fingerprint, and to no one else.
// It calls current at each handshake.
func NodeClientTLS(current func() *Credential, fingerprint string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, // VerifyConnection does it.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, _, err := current().parse()
			return &pair, err
		},
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			id, err := current().verifyMember(leaf)
			switch {
			case err != nil:
				return fmt.Errorf("%w: %w", ErrOtherNode, err)
			case id.Role != RoleNode || Fingerprint(leaf.RawSubjectPublicKeyInfo) != fingerprint:
				return fmt.Errorf("%w: it is %s %s, with another key", ErrOtherNode, id.Role, id.Name)
			}
			return nil
		},
	}
}

// verifyMember checks that the credential's CA issued a certificate. It asks for a client's usage at both ends, since
// a node's certificate has no other: that keeps a node from posing as a controller to etcd.
func (c *Credential) verifyMember(leaf *x509.Certificate) (Identity, error) {
	_, roots, err := c.parse()
	if err != nil {
		return Identity{}, err
	}
	options := x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := leaf.Verify(options); err != nil {
		return Identity{}, err
	}
	return IdentityOf(leaf)
}
