package pki

import (
	"encoding/base64"
	"errors"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const wordPrefix = "tug-credential-"

// Word returns the whole credential as one word, which needs no quoting and fits a CI's secret variable.
func (c *Credential) Word() (string, error) {
	data, err := yaml.Marshal(c)
	return wordPrefix + base64.RawURLEncoding.EncodeToString(data), err
}

// ParseCredential reads what Word or Save wrote. A word may have been wrapped,
// quoted or saved as UTF-16. No error quotes the text, which holds a key.
func ParseCredential(data []byte) (*Credential, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	word := strings.Trim(strings.Join(strings.Fields(string(data)), ""), `"'`)
	c := &Credential{}
	if encoded, ok := strings.CutPrefix(word, wordPrefix); ok {
		if data, err = base64.RawURLEncoding.DecodeString(encoded); err == nil && yaml.Unmarshal(data, c) == nil {
			if _, err := c.Identity(); err == nil {
				return c, nil
			}
		}
		return nil, errors.New("it is damaged or cut short; copy all of it again")
	}
	if strings.HasPrefix(word, tokenPrefix(RoleNode)) || strings.HasPrefix(word, tokenPrefix(RoleController)) {
		return nil, errors.New("it is a join token; make a credential with `tugctl credential create`")
	}
	if yaml.Unmarshal(data, c) != nil {
		return nil, errors.New("it is not YAML with the keys addresses, ca, certificate and key, nor a word that starts with " + wordPrefix)
	}
	if _, err := c.Identity(); err != nil {
		return nil, err
	}
	return c, nil
}
