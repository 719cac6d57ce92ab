package validate

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/htpasswd"
	"github.com/tugctl/tug/internal/model"
)

const (
	maxSecretSize = 64 << 10
	// maxKeyPairs bounds the arithmetic on keys that one project can ask for.
	maxKeyPairs = 100
)

// checkSecretName checks the name of a secret. Its error does not quote the name,
// which may be a value in the wrong place.
func checkSecretName(name string) error {
	if fileKey.check(name) != nil {
		return errors.New("is not the name of a secret; name a top-level or a stored secret, not a path or a value")
	}
	return nil
}

// keyPair names the two secrets of a route.
type keyPair struct{ cert, key string }

func keyPairOf(r *tugv1.Route) keyPair { return keyPair{r.GetCertSecret(), r.GetKeySecret()} }

// A keyring checks routes against a project's secrets, reading each pair once.
type keyring struct {
	secrets map[string]*tugv1.Secret
	used    map[string]bool
	// covered has the names in each pair's certificate, or nil if the pair is unusable.
	covered map[keyPair]map[string]bool
	// parsed has the password files that have been read.
	parsed map[string]bool
}

// checkSecrets checks the secrets, and the custom certificates and password files that they hold.
func checkSecrets(s scope, p *tugv1.Project) {
	ring := keyring{byName(p.GetSecrets()), map[string]bool{}, map[keyPair]map[string]bool{}, map[string]bool{}}
	for _, service := range p.GetServices() {
		for name := range service.GetContainer().GetSecrets() {
			ring.used[name] = true
		}
		for _, r := range service.GetRoutes() {
			if r.GetTls() == tugv1.TlsMode_TLS_MODE_CUSTOM {
				ring.checkRoute(s.of(service.GetName()).at("x-tug.ingress"), r)
			}
			if auth := r.GetBasicAuth(); auth != nil {
				ring.checkHtpasswd(s.of(service.GetName()).at("x-tug.ingress.basic_auth"), auth.GetSecret())
			}
		}
	}
	for _, secret := range p.GetSecrets() {
		if checkSecretName(secret.GetName()) != nil || secret.GetStored() && !storedSecretName.MatchString(secret.GetName()) {
			s.at("secrets").failf("one has an invalid name; %s", fileKey.fix)
			return
		}
		s := s.of("secret " + secret.GetName())
		if !ring.used[secret.GetName()] {
			s.failf("no route or container uses it; leave it out")
		}
		if isUnbound(secret) && len(secret.GetValue()) > 0 {
			s.failf("it is stored in the cluster, but has a value here; leave the value out")
		} else if !secret.GetStored() && secret.GetVersion() != 0 {
			s.failf("only a stored secret has a version; leave it out")
		}
		if size := len(secret.GetValue()); size > maxSecretSize {
			s.failf("it takes %d KiB, and the limit is %d KiB; check that it is the right file", (size+1023)>>10, maxSecretSize>>10)
		}
	}
	ordered(s.at("secrets"), p.GetSecrets(), (*tugv1.Secret).GetName)
}

// isUnbound reports whether the controller has yet to fill in a secret.
func isUnbound(secret *tugv1.Secret) bool { return secret.GetStored() && secret.GetVersion() == 0 }

func (k keyring) checkRoute(s scope, r *tugv1.Route) {
	pair := keyPairOf(r)
	cert, hasCert := k.value(s.at("cert"), pair.cert)
	key, hasKey := k.value(s.at("key"), pair.key)
	if !hasCert || !hasKey {
		return
	}
	names, seen := k.covered[pair]
	if !seen {
		var err error
		if len(k.covered) < maxKeyPairs {
			names, err = certifiedNames(pair, cert, key)
		} else if len(k.covered) == maxKeyPairs {
			err = fmt.Errorf("the project has more than %d custom certificates; split it", maxKeyPairs)
		}
		s.at("tls").check(err)
		k.covered[pair] = names
	}
	for _, host := range model.HostsOf(r) {
		_, parent, _ := strings.Cut(host, ".")
		if names != nil && !names[host] && !names["*."+parent] {
			s.at("cert").failf("the certificate in %q does not cover %s; "+
				"use one with that name among its subject alternative names", pair.cert, host)
		}
	}
}

func (k keyring) checkHtpasswd(s scope, name string) {
	if name == "" {
		s.failf("not set; name the secret with the htpasswd lines")
		return
	}
	if text, ok := k.value(s, name); ok && !k.parsed[name] {
		k.parsed[name] = true
		if _, err := htpasswd.Parse(text); err != nil {
			s.failf("secret %q: %v", name, err)
		}
	}
}

// value returns a secret's value, if it is fit to be parsed.
func (k keyring) value(s scope, name string) ([]byte, bool) {
	k.used[name] = true
	secret := k.secrets[name]
	switch err := checkSecretName(name); {
	case name == "":
		s.failf(`not set; "custom" needs cert and key, each naming a top-level or a stored secret`)
	case err != nil:
		s.check(err)
	case secret == nil:
		s.failf("there is no secret %q; add it to the top-level secrets, or store it with `tugctl secret set %[1]s`", name)
	default:
		return secret.GetValue(), !isUnbound(secret) && len(secret.GetValue()) <= maxSecretSize
	}
	return nil, false
}

// certifiedNames words its own errors, since the parsers' may quote their input.
func certifiedNames(names keyPair, cert, key []byte) (map[string]bool, error) {
	pair, err := tls.X509KeyPair(cert, key)
	switch {
	case err == nil:
	case !bytes.Contains(cert, []byte("-----BEGIN CERTIFICATE-----")):
		return nil, fmt.Errorf("the secret %q holds no certificate in PEM; check that cert and key are not swapped", names.cert)
	case !bytes.Contains(key, []byte("PRIVATE KEY-----")):
		return nil, fmt.Errorf("the secret %q holds no private key in PEM; check that it is the right file", names.key)
	case bytes.Contains(key, []byte("ENCRYPTED ")) || bytes.Contains(key, []byte(",ENCRYPTED")):
		return nil, fmt.Errorf("the key in %q has a passphrase; remove that with `openssl pkey`", names.key)
	case strings.Contains(err.Error(), "does not match"):
		return nil, fmt.Errorf("the key in %q is not that of the first certificate in %q; "+
			"put the host's certificate first, and use its key", names.key, names.cert)
	default:
		return nil, fmt.Errorf("the PEM in %q or %q is damaged; check that it is whole, and has kept its line breaks",
			names.cert, names.key)
	}
	covered := map[string]bool{}
	for _, name := range pair.Leaf.DNSNames {
		covered[strings.ToLower(name)] = true
	}
	return covered, nil
}
