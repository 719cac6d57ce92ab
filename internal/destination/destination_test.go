package destination

import (
	"fmt"
	"maps"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestEachBackendHasItsRepositoriesBeneathIt(t *testing.T) {
	for base, want := range map[string]string{
		"/mnt/backups/":                 "/mnt/backups/shop",
		"local:/mnt":                    "local:/mnt/shop",
		"s3:s3.example.com/bucket":      "s3:s3.example.com/bucket/shop",
		"s3:http://10.0.0.1:9000/b/p/":  "s3:http://10.0.0.1:9000/b/p/shop",
		"sftp:tug@nas:/backups":         "sftp:tug@nas:/backups/shop",
		"sftp:tug@nas:":                 "sftp:tug@nas:shop",
		"sftp://tug@[::1]:23//backups":  "sftp://tug@[::1]:23//backups/shop",
		"rest:https://u:p@example.com":  "rest:https://u:p@example.com/shop/",
		"rest:https://example.com/tug/": "rest:https://example.com/tug/shop/",
		"b2:bucket":                     "b2:bucket:shop",
		"b2:bucket:path":                "b2:bucket:path/shop",
		"azure:box":                     "azure:box:/shop",
		"gs:bucket:/":                   "gs:bucket:/shop",
		"swift:box:/path":               "swift:box:/path/shop",
		"rclone:remote:":                "rclone:remote:shop",
		"rclone:remote:path":            "rclone:remote:path/shop",
	} {
		if _, err := Parse(base); err != nil || Join(base, "shop") != want {
			t.Errorf("%s gives %s, %v; want %s", base, Join(base, "shop"), err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "is not a destination",
		"backups":                    "an absolute path",
		"node:":                      "node:NODE",
		"s3:s3.example.com":          "BUCKET",
		"s3://bucket":                "BUCKET",
		"s3://bucket/path":           "BUCKET",
		"s3:http://example.com":      "BUCKET",
		"s3:s3.example.com/bucket":   "AWS_ACCESS_KEY_ID",
		"gs:bucket:/":                "GOOGLE_APPLICATION_CREDENTIALS",
		"sftp:nas:/backups":          "USER@HOST",
		"sftp:-oProxyCommand=x@nas:": "USER@HOST",
		"sftp:tug@nas:/backups":      "--ssh-key",
		"/mnt/a\nb":                  "is not a destination",
	} {
		if _, err := Load(text, nil, Files{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %q in it", text, err, want)
		}
	}
	if Check(&tugv1.Destination{Url: "/mnt", Environment: map[string]string{"LD_PRELOAD": "x"}}) == nil {
		t.Error("a variable that no backend uses was accepted")
	}
}

func TestLoadTakesOnlyTheBackendsVariables(t *testing.T) {
	d, err := Load("s3:s3.example.com/bucket", []string{
		"AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=a=b", "AWS_SESSION_TOKEN=", "B2_ACCOUNT_KEY=x", "RESTIC_PASSWORD=x",
	}, Files{})
	want := map[string]string{"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "a=b"}
	if err != nil || !maps.Equal(d.Environment, want) {
		t.Errorf("got %v, %v", d, err)
	}
}

func TestAPasswordIsNeverShown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := "SECRET" + rapid.StringMatching(`[ -~]{0,8}`).Draw(t, "secret") + "SECRET"
		if rapid.Bool().Draw(t, "escaped") {
			secret = url.QueryEscape(secret)
		}
		scheme := rapid.SampledFrom([]string{"rest:https", "https", "s3:http", "sftp"}).Draw(t, "scheme")
		d, err := Parse(scheme + "://ops:" + secret + "@example.com/tug")
		if shown := fmt.Sprint(String(d), err); strings.Contains(shown, "SECRET") {
			t.Fatal(shown)
		}
	})
}

func TestAnSFTPServerIsSafeInACommand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const word = `[ab\- ,"'@:\[\]]{1,3}`
		text := rapid.StringMatching(`sftp:(//)?`+word+`@`+word+`(:22)?:?/path`).Draw(t, "text")
		if server, err := SFTPServerOf(text); err == nil {
			for _, field := range []string{server.User, server.Host, server.Port} {
				if field == "" || field[0] == '-' || strings.ContainsAny(field, ` ,"'`) {
					t.Fatalf("%q gives %+v", text, server)
				}
			}
		}
	})
}
