package acme

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	client "github.com/mholt/acmez/v3/acme"

	"github.com/tugctl/tug/test/hosts"
)

func TestValidationGoesFromItsHostToPort80OfTheChosenAddress(t *testing.T) {
	machines := hosts.Start(t, 2)
	ca, web := machines[0], machines[1]
	server := Start(t, Options{Host: ca})
	server.Resolve("App.Example.test", web.Address)

	trust, err := os.ReadFile(server.CAFile)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trust)
	c := &client.Client{Directory: server.DirectoryURL, HTTPClient: web.HTTPClient()}
	c.HTTPClient.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	account, err := c.NewAccount(t.Context(), client.Account{PrivateKey: key, TermsOfServiceAgreed: true})
	must(t, err)
	order, err := c.NewOrder(t.Context(), account, client.Order{Identifiers: []client.Identifier{{Type: "dns", Value: "app.example.test"}}})
	must(t, err)
	authorization, err := c.GetAuthorization(t.Context(), account, order.Authorizations[0])
	must(t, err)
	challenge := authorization.Challenges[slices.IndexFunc(authorization.Challenges, func(c client.Challenge) bool { return c.Type == "http-01" })]

	listener, err := web.Listen("tcp", web.Address.String()+":80")
	must(t, err)
	responder := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.RemoteAddr, ca.Address.String()+":") {
			_, _ = io.WriteString(w, challenge.KeyAuthorization)
		}
	})}
	go func() { _ = responder.Serve(listener) }()
	defer responder.Close()

	_, err = c.InitiateChallenge(t.Context(), account, challenge)
	must(t, err)
	_, err = c.PollAuthorization(t.Context(), account, authorization)
	must(t, err)
}
