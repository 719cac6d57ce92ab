package image

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/testing/protocmp"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
)

func (m machine) contexts(t *testing.T) {
	secure := httptest.NewTLSServer(m.proxy())
	defer secure.Close()
	overTLS, nowhere := "tcp://"+secure.Listener.Addr().String(), "unix://"+filepath.Join(m.Dir, "absent.sock")
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	home := write(t, t.TempDir(), ".docker/config.json", `{"currentContext": "current"}`, "certs/ca.pem", ca,
		".docker/contexts/tls/"+digest.FromString("secure").Encoded()+"/docker/ca.pem", ca)
	for name, host := range map[string]string{"current": m.DockerHost, "secure": overTLS, "stopped": nowhere} {
		write(t, home, ".docker/contexts/meta/"+digest.FromString(name).Encoded()+"/meta.json",
			fmt.Sprintf(`{"Name": %q, "Endpoints": {"docker": {"Host": %q, "SkipTLSVerify": false}}}`, name, host))
	}
	for _, c := range []struct {
		environ []string
		problem string
	}{
		{nil, ""},
		{[]string{"DOCKER_CONTEXT=secure"}, ""},
		{[]string{"DOCKER_CONTEXT=stopped", m.variable}, ""},
		{[]string{"DOCKER_HOST=" + overTLS, "DOCKER_TLS_VERIFY=1", "DOCKER_CERT_PATH=" + filepath.Join(home, "certs")}, ""},
		{[]string{"DOCKER_HOST=" + overTLS, "DOCKER_TLS_VERIFY=1"}, "certificate"},
		{[]string{"DOCKER_CONTEXT=stopped"}, "cannot reach your Docker at " + nowhere},
		{[]string{"DOCKER_CONTEXT=absent"}, `Docker context "absent"`},
	} {
		d := open(t, append(c.environ, "HOME="+home)...)
		if present := d.Has(t.Context(), "base"); present != (c.problem == "") {
			t.Errorf("with %v, present is %v", c.environ, present)
		}
		if c.problem == "" {
			mustBuild(t, d, shop(t), types.BuildConfig{DockerfileInline: "FROM base"})
		} else {
			_, err := d.Export(t.Context(), "base", native, blob.Set{})
			wantError(t, err, c.problem)
		}
	}
}

func TestLogins(t *testing.T) {
	helpers := write(t, t.TempDir(),
		"docker-credential-token", `#!/bin/sh`+"\n"+`echo '{"Username": "<token>", "Secret": "refresh"}'`,
		"docker-credential-empty", "#!/bin/sh\necho credentials not found in native keychain; exit 1",
		"docker-credential-locked", "#!/bin/sh\necho the keychain is locked; exit 1")
	t.Setenv("PATH", helpers+string(os.PathListSeparator)+os.Getenv("PATH"))
	auths := []string{authEntry("https://index.docker.io/v1/", "hub"), authEntry("https://b.test:5000", password), authEntry("unasked.test", "other")}
	home := write(t, t.TempDir(), ".docker/config.json", "\uFEFF"+`{"auths": {`+strings.Join(auths, ",")+`},
		"credHelpers": {"a.test": "token", "c.test": "empty", "e.test": "locked", "f.test": "uninstalled"}}`, "broken/config.json", "{")

	registries := []string{"docker.io", "f.test", "e.test", "c.test", "b.test:5000", "b.test", "a.test", "docker.io"}
	logins, notices := Logins(t.Context(), []string{"HOME=" + home}, registries)
	want := []*tugv1.Login{
		{Registry: "a.test", IdentityToken: "refresh"},
		{Registry: "b.test:5000", Username: "ci", Password: password},
		{Registry: "docker.io", Username: "ci", Password: "hub"},
	}
	if diff := cmp.Diff(want, logins, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
	if len(notices) != 2 || !strings.Contains(notices[0], "keychain is locked") || !strings.Contains(notices[1], "f.test") {
		t.Errorf("notices: %q", notices)
	}

	logins, notices = Logins(t.Context(), []string{"HOME=" + home, "DOCKER_CONFIG=" + filepath.Join(home, "broken")}, registries)
	if len(logins) > 0 || len(notices) != 1 || !strings.Contains(notices[0], "config.json") {
		t.Errorf("with a broken file: %v, %q", logins, notices)
	}
	if logins, notices = Logins(t.Context(), []string{"HOME=" + t.TempDir()}, registries); len(logins)+len(notices) > 0 {
		t.Errorf("with no file: %v, %q", logins, notices)
	}
}
