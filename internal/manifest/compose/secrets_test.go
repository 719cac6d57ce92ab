package compose

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const customRoute = web + "    x-tug: {ingress: {host: a.com, tls: custom, cert: cert, key: key}}\n"

func selfSigned(t *testing.T) (cert, key string) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"a.com"}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, _ := x509.MarshalPKCS8PrivateKey(private)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE", certDER), encode("PRIVATE KEY", keyDER)
}

func TestRoutesSecretsAreRead(t *testing.T) {
	cert, key := selfSigned(t)
	const sources = "secrets: {cert: {file: tls/cert.pem}, key: {environment: KEY}, unused: {file: missing}}"
	dotEnv := "KEY='" + key + "'"
	for name, contents := range map[string]files{
		"plain":    {"compose.yaml": customRoute + sources, "tls/cert.pem": cert, ".env": dotEnv},
		"windows":  {"compose.yaml": customRoute + sources, "tls/cert.pem": "\ufeff" + strings.ReplaceAll(cert, "\n", "\r\n"), ".env": dotEnv},
		"included": {"compose.yaml": customRoute + "include: [sub/a.yaml]", "sub/a.yaml": sources, "sub/tls/cert.pem": cert, "sub/.env": dotEnv},
	} {
		t.Run(name, func(t *testing.T) {
			got := mustLoad(t, Options{Dir: folder(t, contents)}).Project.Secrets
			equal(t, got, []*tugv1.Secret{{Name: "cert", Value: []byte(cert)}, {Name: "key", Value: []byte(key)}})
		})
	}
}

func TestBadSecretsAreRefusedOnceAndNotShown(t *testing.T) {
	cert, _ := selfSigned(t)
	dotEnv := "KEY='-----BEGIN PRIVATE KEY-----\n" + secret + "\n-----END PRIVATE KEY-----'"
	for entry, want := range map[string]string{
		"other: {file: a}":                 `web: x-tug.ingress.key: there is no secret "key"`,
		"key: {}":                          "secret key: needs exactly one source",
		"key: {file: a, environment: KEY}": "secret key: needs exactly one source",
		"key: {file: missing.pem}":         "secret key: file: missing.pem: no such file",
		"key: {environment: UNSET}":        "secret key: environment: UNSET: the variable is not set",
		"key: {environment: '${KEY}'}":     "secret key: environment: what looks like the value itself",
		"key: {file: '${KEY}'}":            "secret key: file: what looks like the value itself",
		"key: {environment: KEY}":          `web: x-tug.ingress.tls: the PEM in "cert" or "key" is damaged`,
	} {
		t.Run(entry, func(t *testing.T) {
			refused(t, files{"compose.yaml": customRoute + "secrets: {cert: {file: cert.pem}, " + entry + "}", "cert.pem": cert, ".env": dotEnv}, want)
		})
	}
	inline := strings.Replace(customRoute, "key: key", "key: '${KEY}'", 1) + "secrets: {cert: {file: cert.pem}}"
	refused(t, files{"compose.yaml": inline, "cert.pem": cert, ".env": dotEnv}, "web: x-tug.ingress.key: is not the name of a secret")
}
