package controller

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
)

// plainProject has one service, web, that change may alter.
func plainProject(name string, change func(*tugv1.Service)) *tugv1.DeployRequest {
	web := &tugv1.Service{Name: "web", Container: &tugv1.ContainerSpec{Image: "nginx", Networks: []*tugv1.Attachment{{Network: "tug_" + name}}}}
	if change != nil {
		change(web)
	}
	return &tugv1.DeployRequest{Project: &tugv1.Project{
		Name: name, NetworkMode: tugv1.NetworkMode_NETWORK_MODE_PUBLISHED,
		Networks: []*tugv1.Network{{Name: "tug_" + name, Key: "default"}}, Services: []*tugv1.Service{web},
	}}
}

func TestALimitedCredentialStaysInItsProjects(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, Config{DataDir: t.TempDir()}), t.Context()
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{Architecture: "amd64"})
	must(t, err)
	limited := func(name string, allow ...string) *tugv1.CreateCredentialRequest {
		return &tugv1.CreateCredentialRequest{Name: name, Role: tugv1.Role_ROLE_DEPLOY, Projects: []string{"shop"}, Allow: allow}
	}
	conn := dial(t, c.create(t, limited("ci")))
	ci, trusted := tugv1.NewOperatorServiceClient(conn), tugv1.NewOperatorServiceClient(dial(t, c.create(t, limited("trusted", "privileged"))))
	denied := func(saying string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), saying) {
				t.Errorf("got %v, want a refusal with %q", err, saying)
			}
		}
	}
	privileged := func(s *tugv1.Service) { s.Container.Privileged = true }

	// Another project's image stays its own, though its digest is known.
	const config = "{}"
	digest := blob.Digest([]byte(config))
	blobs := blob.Set{digest: {Size: int64(len(config)), Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(config)), nil }}}
	delivered := func(s *tugv1.Service) {
		s.Container.Image, s.Deliveries = "built", []*tugv1.Delivery{{Platform: "linux/amd64", ConfigDigest: digest}}
	}
	must(t, blob.Upload(ctx, c.operator, blobs, nil))
	_, err = c.operator.Deploy(ctx, plainProject("bank", delivered))
	must(t, err)
	_, err = ci.Deploy(ctx, plainProject("shop", delivered))
	wantCode(t, "another project's blob", err, codes.NotFound)
	denied("web: image needs --allow image=built")(ci.Deploy(ctx, plainProject("shop", func(s *tugv1.Service) { s.Container.Image = "built" })))
	must(t, blob.Upload(ctx, ci, blobs, nil))
	first, err := ci.Deploy(ctx, plainProject("shop", delivered))
	must(t, err)
	if first.Release.Author != "ci" {
		t.Errorf("the author is %q", first.Release.Author)
	}
	if missing, err := trusted.FindMissingBlobs(ctx, &tugv1.FindMissingBlobsRequest{Digests: []string{digest}}); err != nil || len(missing.Digests) > 0 {
		t.Errorf("of its project's own blobs it must send %v, %v", missing, err)
	}
	if list, err := ci.ListProjects(ctx, &tugv1.ListProjectsRequest{}); len(list.GetProjects()) != 1 || list.Projects[0].Name != "shop" {
		t.Errorf("it sees %v, %v", list, err)
	}

	if told := eventLines(t, conn); !strings.HasPrefix(told, "shop ci ") || strings.Count("\n"+told, "\nshop ") != strings.Count(told, "\n") {
		t.Errorf("it sees the events:\n%s", told)
	}

	denied("web: privileged needs --allow privileged")(ci.Deploy(ctx, plainProject("shop", privileged)))
	denied("--adopt")(ci.Deploy(ctx, &tugv1.DeployRequest{Project: plainProject("shop", nil).Project, Adopt: true}))
	denied("--adopt")(ci.GetInputs(ctx, &tugv1.GetInputsRequest{Project: "shop", Adopt: true}))
	denied("name the project")(ci.RemoveSecret(ctx, &tugv1.RemoveSecretRequest{Name: "x"}))
	remove := func(volumes bool) (any, error) {
		stream, err := ci.RemoveProject(ctx, &tugv1.RemoveProjectRequest{Project: "shop", Volumes: volumes})
		must(t, err)
		return stream.Recv()
	}
	denied("may not delete data")(remove(true))

	// Once the project holds the node, it is closed to a credential that could not have deployed it.
	_, err = trusted.Deploy(ctx, plainProject("shop", privileged))
	must(t, err)
	closed := denied("may not change or enter it")
	closed(ci.Deploy(ctx, plainProject("shop", nil)))
	closed(ci.Rollback(ctx, &tugv1.RollbackRequest{Project: "shop"}))
	closed(ci.SetSecrets(ctx, &tugv1.SetSecretsRequest{Project: "shop", Values: map[string][]byte{"x": nil}}))
	closed(ci.RemoveSecret(ctx, &tugv1.RemoveSecretRequest{Project: "shop", Name: "x"}))
	closed(remove(false))
	for _, method := range allMethods() {
		if slices.Contains([]string{"Exec", "OpenPipe", "Scale", "Restart"}, string(method.Name())) && !refuses(t, conn, method, "shop") {
			t.Errorf("%s is open", method.Name())
		}
	}
	_, err = ci.GetProject(ctx, &tugv1.GetProjectRequest{Project: "shop"})
	must(t, err)
}

// Docker does not read a layer that it has already, so a config alone could name another project's.
func TestALimitedCredentialSendsEveryLayer(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	_, err := connect(t, c.join(t, "app1"), &tugv1.Node{Architecture: "amd64"})
	must(t, err)
	ci := tugv1.NewOperatorServiceClient(dial(t, c.create(t, &tugv1.CreateCredentialRequest{Name: "ci", Role: tugv1.Role_ROLE_DEPLOY, Projects: []string{"shop"}})))

	layer := []byte("a layer")
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err = w.Write(layer)
	must(t, err)
	must(t, w.Close())
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	config := fmt.Appendf(nil, `{"rootfs":{"type":"layers","diff_ids":[%q]}}`, blob.Digest(layer))

	for name, test := range map[string]struct {
		layers [][]byte
		want   codes.Code
	}{
		"no layer":      {nil, codes.InvalidArgument},
		"another layer": {[][]byte{[]byte("other")}, codes.InvalidArgument},
		"a broken one":  {[][]byte{zipped.Bytes()[:12]}, codes.InvalidArgument},
		"the layer":     {[][]byte{layer}, codes.OK},
		"with gzip":     {[][]byte{zipped.Bytes()}, codes.OK},
		"with zstd":     {[][]byte{encoder.EncodeAll(layer, nil)}, codes.OK},
	} {
		set, digests := blob.Set{}, []string{}
		for _, content := range append([][]byte{config}, test.layers...) {
			digests = append(digests, blob.Digest(content))
			set[blob.Digest(content)] = blob.Source{Size: int64(len(content)), Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }}
		}
		must(t, blob.Upload(t.Context(), ci, set, nil))
		_, err := ci.Deploy(t.Context(), plainProject("shop", func(s *tugv1.Service) {
			s.Deliveries = []*tugv1.Delivery{{Platform: "linux/amd64", ConfigDigest: digests[0], Layers: digests[1:]}}
		}))
		wantCode(t, name, err, test.want)
	}
}
