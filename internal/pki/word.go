package pki

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	wordPrefix = "tug-credential-"
	// format is the version of a credential's YAML, in a file or in a word.
	format = 1
)

var errDamagedWord = errors.New("it is damaged or cut short; copy all of it again")

func (c *Credential) encode() ([]byte, error) {
	data, err := yaml.Marshal(c)
	return fmt.Appendf(nil, "format: %d\n%s", format, data), err
}

// Word returns the whole credential as one word, which needs no quoting and fits a CI's secret variable.
func (c *Credential) Word() (string, error) {
	data, err := c.encode()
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
	if strings.HasPrefix(word, tokenPrefix(RoleNode)) || strings.HasPrefix(word, tokenPrefix(RoleController)) {
		return nil, errors.New("it is a join token; make a credential with `tugctl credential create`")
	}
	encoded, isWord := strings.CutPrefix(word, wordPrefix)
	if isWord {
		if data, err = base64.RawURLEncoding.DecodeString(encoded); err != nil {
			return nil, errDamagedWord
		}
	}
	var version struct{ Format int }
	if yaml.Unmarshal(data, &version) == nil && version.Format > format {
		return nil, fmt.Errorf("it has format %d, and this version of Tug reads only up to %d; upgrade Tug here", version.Format, format)
	}
	c := &Credential{}
	if yaml.Unmarshal(data, c) != nil {
		err = errors.New("it is not YAML with the keys addresses, ca, certificate and key, nor a word that starts with " + wordPrefix)
	} else {
		_, err = c.Identity()
	}
	switch {
	case err == nil:
		return c, nil
	case isWord:
		return nil, errDamagedWord
	}
	return nil, err
}
