// Package recovery is the cluster's recovery key, from which every backup can be opened.
package recovery

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
)

// Key is an age X25519 identity.
type Key struct{ identity *age.X25519Identity }

// NewKey returns a random key.
func NewKey() (Key, error) {
	identity, err := age.GenerateX25519Identity()
	return Key{identity}, err
}

// ParseKey reads a key, alone or in a file with comments. Its error never quotes the text.
func ParseKey(text string) (Key, error) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if identity, err := age.ParseX25519Identity(strings.ToUpper(strings.TrimSpace(line))); err == nil {
			return Key{identity}, nil
		}
	}
	return Key{}, errors.New("that is not a recovery key, or it is mistyped; " +
		"a key starts with AGE-SECRET-KEY-1, as `tugctl backup init` printed it")
}

// Text returns the secret key.
func (k Key) Text() string { return k.identity.String() }

// Recipient returns the key's public half.
func (k Key) Recipient() string { return k.identity.Recipient().String() }

// Password returns the password of the repository with some name. Existing backups depend on how it is derived.
func (k Key) Password(repository string) string {
	mac := hmac.New(sha256.New, []byte(k.Text()))
	mac.Write([]byte("tug repository " + repository))
	return hex.EncodeToString(mac.Sum(nil))
}

// Encrypt returns a writer whose output `age -d` opens with the recipient's key. It is whole only after Close.
func Encrypt(to io.Writer, recipient string) (io.WriteCloser, error) {
	parsed, err := age.ParseX25519Recipient(recipient)
	if err != nil {
		return nil, fmt.Errorf("the public half of the recovery key: %w", err)
	}
	return age.Encrypt(to, parsed)
}

const ageMagic = "age-encryption.org/"

// IsEncrypted reports whether what follows is an age file. It consumes nothing.
func IsEncrypted(from *bufio.Reader) bool {
	start, _ := from.Peek(len(ageMagic)) // A read that failed fails again.
	return string(start) == ageMagic
}

// Decrypt opens what Encrypt wrote.
func (k Key) Decrypt(from io.Reader) (io.Reader, error) {
	plain, err := age.Decrypt(from, k.identity)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, errors.New("it is encrypted with another key; give the recovery key of the cluster that it is from")
	} else if err != nil {
		return nil, damaged(err)
	}
	return decrypted{plain}, nil
}

type decrypted struct{ plain io.Reader }

func (d decrypted) Read(p []byte) (int, error) {
	n, err := d.plain.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // Only a bare io.EOF is the end.
		err = damaged(err)
	}
	return n, err
}

func damaged(cause error) error {
	return fmt.Errorf("the backup cannot be decrypted (%s); if it is damaged or cut short, use another copy", cause.Error())
}
