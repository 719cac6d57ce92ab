package dns

import (
	"errors"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// setSecret gives a zone the token or key that a user has typed or saved. Its errors quote none of that.
func setSecret(zone *tugv1.DnsZone, input []byte) error {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), input)
	if err != nil {
		return errors.New("the input is not text; save it as UTF-8")
	}
	text, key := strings.TrimSpace(string(decoded)), zone.GetRfc2136()
	if key == nil {
		zone.Secret = text
		return nil
	}
	keys := findKeys(text)
	if len(keys) != 1 {
		return errors.New("the input must hold one TSIG key; give a file from tsig-keygen or keymgr -t, or ALGORITHM:NAME:SECRET")
	}
	key.KeyAlgorithm, key.KeyName, zone.Secret = plainName(keys[0].algorithm), plainName(keys[0].name), keys[0].secret
	return nil
}

type tsigKey struct{ algorithm, name, secret string }

// findKeys reads BIND's key statements, or else lines as `nsupdate -y` takes them, which Knot's keymgr prints as a comment.
func findKeys(text string) (keys []tsigKey) {
	statement := regexp.MustCompile(`(?m)^\s*key\s+"?([^\s"{]+)"?\s*\{([^}]*)\}`)
	for _, match := range statement.FindAllStringSubmatch(text, -1) {
		keys = append(keys, tsigKey{clause(match[2], "algorithm"), match[1], clause(match[2], "secret")})
	}
	if keys != nil {
		return keys
	}
	line := regexp.MustCompile(`(?m)^#?[ \t]*([\w.-]+):([^\s:]+):([^\s:]+)\s*$`)
	for _, match := range line.FindAllStringSubmatch(text, -1) {
		keys = append(keys, tsigKey{match[1], match[2], match[3]})
	}
	return keys
}

// clause returns the value of one clause of a key statement. dnssec-keygen breaks a long secret with a space.
func clause(body, name string) string {
	match := regexp.MustCompile(`(?m)(?:^|;)\s*` + name + `\s+"?([^";]*)"?\s*;`).FindStringSubmatch(body)
	if match == nil {
		return ""
	}
	return strings.Join(strings.Fields(match[1]), "")
}
