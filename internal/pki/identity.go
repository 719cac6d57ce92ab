// Package pki makes and checks the certificates and tokens by which the
// members of a cluster know each other.
package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"net/url"
	"strings"
)

// Role is what a certificate's holder may be.
type Role string

// The roles.
const (
	RoleController Role = "controller"
	RoleNode       Role = "node"
	// RoleAdmin is that of admin.yaml, which may do anything and has no record.
	RoleAdmin Role = "admin"
	// RoleOperator may do what the record of its name says, while there is one.
	RoleOperator Role = "operator"
)

// Identity is who a certificate's holder is. It travels as the certificate's
// one URI, tug://CLUSTER/ROLE/NAME.
type Identity struct {
	Cluster string
	Role    Role
	Name    string
}

const uriScheme = "tug"

func (id Identity) uri() *url.URL {
	return &url.URL{Scheme: uriScheme, Host: id.Cluster, Path: "/" + string(id.Role) + "/" + id.Name}
}

// IdentityOf reads a certificate's identity. It does not verify the certificate.
func IdentityOf(cert *x509.Certificate) (Identity, error) {
	if len(cert.URIs) == 1 && cert.URIs[0].Scheme == uriScheme {
		uri := cert.URIs[0]
		if role, name, ok := strings.Cut(strings.TrimPrefix(uri.Path, "/"), "/"); ok {
			return Identity{Cluster: uri.Host, Role: Role(role), Name: name}, nil
		}
	}
	return Identity{}, errors.New("the certificate was not issued by a Tug cluster")
}

// Fingerprint identifies a public key in DER across the certificates issued for it.
func Fingerprint(publicKeyInfo []byte) string {
	sum := sha256.Sum256(publicKeyInfo)
	return hex.EncodeToString(sum[:])
}
