package dns

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const bindKey = "key \"Tug.Example.\" {\n\talgorithm hmac-sha512;\n\tsecret \"c2Vj/+V0\";\n};\n"

func readKey(input string) (string, error) {
	key := &tugv1.Rfc2136Dns{}
	zone := &tugv1.DnsZone{Provider: &tugv1.DnsZone_Rfc2136{Rfc2136: key}}
	err := setSecret(zone, []byte(input))
	return key.KeyAlgorithm + " " + key.KeyName + " " + zone.Secret, err
}

func TestAKeyIsReadAsItsToolsAndEditorsSaveIt(t *testing.T) {
	for _, text := range []string{
		bindKey,
		"# for Tug\nkey tug.example { secret \"c2Vj /+V0\"; algorithm HMAC-SHA512; };",
		"hmac-sha512:tug.example:c2Vj/+V0 \n",
		"# hmac-sha512:tug.example:c2Vj/+V0\nkey:\n  - id: tug.example\n    algorithm: hmac-sha512\n    secret: c2Vj/+V0\n",
	} {
		windows := strings.ReplaceAll(text, "\n", "\r\n")
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		for _, saved := range []string{text, windows, "\ufeff" + windows, wide} {
			if got, err := readKey(saved); got != "hmac-sha512 tug.example c2Vj/+V0" || err != nil {
				t.Errorf("%q gives %q, %v", saved, got, err)
			}
		}
	}
	if _, err := readKey(bindKey + bindKey); err == nil {
		t.Error("one of two keys was chosen")
	}
}
