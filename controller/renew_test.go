package controller

import (
	"testing"

	"google.golang.org/grpc/codes"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

func TestOnlyAMembersKeyIsRenewed(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	one, two := c.join(t, "one"), c.join(t, "two")
	_, conn := c.anonymous(t, &tugv1.CreateNodeTokenRequest{})
	renew := func(name, key string, spoil byte) (*tugv1.RenewResponse, error) {
		csr, err := pki.Request(key)
		must(t, err)
		csr[len(csr)-1] ^= spoil
		return tugv1.NewAgentServiceClient(conn).Renew(t.Context(), &tugv1.RenewRequest{Name: name, Csr: csr})
	}
	_, err := renew("one", two.Key, 0)
	wantCode(t, "another node's key", err, codes.PermissionDenied)
	_, err = renew("three", one.Key, 0)
	wantCode(t, "an unknown name", err, codes.PermissionDenied)
	_, err = renew("one", one.Key, 1)
	wantCode(t, "a bad signature", err, codes.InvalidArgument)

	renewed, err := renew("one", one.Key, 0)
	must(t, err)
	one.Certificate = renewed.Certificate
	_, err = connect(t, one, &tugv1.Node{})
	must(t, err)
}
