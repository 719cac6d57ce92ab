package validate

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func selfSigned(t *testing.T, names ...string) (cert, key []byte) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: names}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ = x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func TestCustomTLS(t *testing.T) {
	cert, key := selfSigned(t, "A.com", "*.b.com")
	_, otherKey := selfSigned(t, "a.com")
	type parts struct {
		*tugv1.Project
		route     *tugv1.Route
		cert, key *tugv1.Secret
	}
	addRoute := func(p parts, host, cert string) {
		merge(t, p.Services[1], fmt.Sprintf(`routes{hosts:%q path:"/x" port:80 tls:TLS_MODE_CUSTOM cert_secret:%q key_secret:"key"}`, host, cert))
		p.Secrets = append(p.Secrets, &tugv1.Secret{Name: cert, Value: p.cert.Value})
	}
	const at = "web: x-tug.ingress."
	for want, change := range map[string]func(parts){
		"": func(p parts) { p.route.Hosts = []string{"*.b.com", "a.com", "x.b.com"} },

		at + `cert: the certificate in "cert" does not cover b.com`:     func(p parts) { p.route.Hosts = []string{"b.com"} },
		at + `cert: the certificate in "cert" does not cover x.y.b.com`: func(p parts) { p.route.Hosts = []string{"x.y.b.com"} },
		at + `cert: the certificate in "cert" does not cover *.a.com`:   func(p parts) { p.route.Hosts = []string{"*.a.com"} },

		at + `cert: the certificate in "cert" does not cover c.com`: func(p parts) { p.route.RedirectFrom = []string{"c.com"} },

		at + "key: not set":                  func(p parts) { p.route.KeySecret, p.Secrets = "", p.Secrets[:1] },
		at + "key: is not the name":          func(p parts) { p.route.KeySecret, p.Secrets = secret+"\n", p.Secrets[:1] },
		at + `key: there is no secret "key"`: func(p parts) { p.Secrets = p.Secrets[:1] },

		at + `tls: the secret "cert" holds no certificate`: func(p parts) { p.cert.Value, p.key.Value = key, cert },
		at + `tls: the secret "key" holds no private key`:  func(p parts) { p.key.Value = []byte(secret) },
		at + `tls: the key in "key" is not that of`:        func(p parts) { p.key.Value = otherKey },
		at + `tls: the PEM in "cert" or "key" is damaged`:  func(p parts) { p.key.Value = bytes.ReplaceAll(key, []byte("\n"), []byte(`\n`)) },
		at + `tls: the key in "key" has a passphrase`: func(p parts) {
			p.key.Value = pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte(secret)})
		},
		at + "tls: another route gives a.com another": func(p parts) { addRoute(p, "a.com", "other") },
		at + "tls: the project has more than 100": func(p parts) {
			for i := range maxKeyPairs + 1 {
				addRoute(p, fmt.Sprintf("h%d.b.com", i), fmt.Sprintf("other%03d", i))
			}
		},

		"secret key: it takes 65 KiB":                 func(p parts) { p.key.Value = make([]byte, maxSecretSize+1) },
		"secret spare: no route or container uses it": func(p parts) { p.Secrets = append(p.Secrets, &tugv1.Secret{Name: "spare"}) },
		"secrets: one has an invalid name":            func(p parts) { p.Secrets = append(p.Secrets, &tugv1.Secret{Name: "= " + secret}) },
		`secrets: "cert" comes after`:                 func(p parts) { p.Secrets = []*tugv1.Secret{p.key, p.cert} },
	} {
		t.Run(want, func(t *testing.T) {
			p := shop()
			merge(t, p.Services[1], `routes{hosts:"a.com" path:"/" port:80 tls:TLS_MODE_CUSTOM cert_secret:"cert" key_secret:"key"}`)
			p.Secrets = []*tugv1.Secret{{Name: "cert", Value: cert}, {Name: "key", Value: key}}
			change(parts{p, p.Services[1].Routes[0], p.Secrets[0], p.Secrets[1]})
			expect(t, p, want)
		})
	}
}
