// Caddy is the plain Caddy that benchmarks compare the ingress with: the same
// version, with none of Tug's modules. Its argument is a JSON config file.
package main

import (
	"log"
	"os"

	"github.com/caddyserver/caddy/v2"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: caddy CONFIG")
	}
	config, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = caddy.Load(config, true)
	}
	if err != nil {
		log.Fatal(err)
	}
	select {}
}
