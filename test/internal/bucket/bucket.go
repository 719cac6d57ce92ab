// Package bucket serves an S3 bucket from memory, on a test host.
package bucket

import (
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/tugctl/tug/test/hosts"
)

// Bucket is a destination for backups.
type Bucket struct {
	// Destination is what `tugctl backup init` takes.
	Destination string
	// Env has the variables that it needs, as NAME=VALUE.
	Env []string
}

// Start serves a bucket at a host's address until the test ends. It is not reached again if that host is powered off.
func Start(t testing.TB, on *hosts.Host) *Bucket {
	t.Helper()
	listener, err := on.Listen("tcp", net.JoinHostPort(on.Address.String(), "0"))
	if err != nil {
		t.Fatal(err)
	}
	objects := s3mem.New()
	if err := objects.CreateBucket("backups"); err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: gofakes3.New(objects).Server(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It returns once it is closed.
	t.Cleanup(func() { _ = server.Close() })
	return &Bucket{
		Destination: "s3:http://" + listener.Addr().String() + "/backups/tug",
		Env:         []string{"AWS_ACCESS_KEY_ID=test-key-id", "AWS_SECRET_ACCESS_KEY=test-secret-key"},
	}
}
