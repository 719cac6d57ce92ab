// Package etcdtest gives a test a real etcd.
package etcdtest

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tugctl/tug/controller/internal/etcd"
)

// Start runs a member without peers in dir until the test ends, and returns its client once it is ready.
func Start(t *testing.T, dir string) *clientv3.Client {
	t.Helper()
	member, err := etcd.Start(etcd.Config{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(member.Close)
	if err := member.AwaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	return member.Client
}
