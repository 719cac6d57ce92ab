// Command pebble is the ACME server that package acme runs. It is a program so
// that it can run inside a test host, and dial from there.
//
// It serves plain HTTP on the listener at descriptor 3, prints its root
// certificate and closes standard output, and exits when standard input ends.
package main

import (
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
)

func main() {
	resolver := flag.String("dns", "", "the DNS server, as IP:PORT")
	httpPort := flag.Int("http-port", 80, "the port that validations dial")
	lifetime := flag.Uint64("lifetime", 0, "a certificate's life in seconds, or 0 for 90 days")
	flag.Parse()
	if *resolver == "" {
		log.Fatal("-dns is not set, and the system's DNS would lead validations off this machine")
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		log.Fatal(err)
	}

	logger, memory := log.Default(), db.NewMemoryStore()
	authority := ca.New(logger, memory, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {ValidityPeriod: *lifetime}})
	validator := va.New(logger, *httpPort, 0, true, *resolver, memory)
	front := wfe.New(logger, memory, validator, authority, []string{"pebble.test"}, true, false, 0, 0)
	go func() { log.Fatal(http.Serve(listener, front.Handler())) }()

	if _, err := os.Stdout.Write(authority.GetRootCert(0).PEM()); err != nil {
		log.Fatal(err)
	}
	os.Stdout.Close()
	_, _ = io.Copy(io.Discard, os.Stdin)
}
