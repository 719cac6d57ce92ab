// Package htpasswd reads the password files of Apache's htpasswd, and checks passwords against them.
package htpasswd

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"
)

// maxPassword is the longest password that htpasswd takes. The work of an MD5 hash grows with the length.
const maxPassword = 256

// A File holds users and their hashes. It is safe for concurrent use.
type File struct {
	users  map[string]*user
	hashes []hash
	// key is random, so that what is remembered of a password is of no use outside this process.
	key string
	// sum is that of the text, which a client cannot know.
	sum [sha256.Size]byte
}

type user struct {
	text string
	hash hash
	// accepted is the digest of the last password that matched.
	accepted atomic.Pointer[[sha256.Size]byte]
}

// Parse reads lines of USER:HASH, and skips blank lines and comments. It refuses a file with any other line, or
// with no user. Its errors quote nothing from the file.
func Parse(text []byte) (*File, error) {
	f := &File{users: map[string]*user{}, key: rand.Text(), sum: sha256.Sum256(text)}
	number := 0
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		number++
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := f.add(line); err != nil {
			return nil, fmt.Errorf("line %d %w", number, err)
		}
	}
	if len(f.users) == 0 {
		return nil, errors.New("it has no line of USER:HASH; " + howToHash)
	}
	return f, nil
}

const howToHash = "make one with `htpasswd -nB USER`"

func (f *File) add(line string) error {
	if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
		return errors.New("is not UTF-8 text; save the file as UTF-8")
	}
	name, text, found := strings.Cut(line, ":")
	if !found || name == "" || strings.ContainsFunc(name, unicode.IsControl) {
		return errors.New("is not USER:HASH; " + howToHash)
	}
	// Apache and nginx take a third field for a comment.
	text, _, _ = strings.Cut(text, ":")
	parsed, err := parseHash(text)
	if err != nil {
		return err
	}
	if earlier := f.users[name]; earlier != nil && earlier.text != text {
		return errors.New("gives a second hash for the user of an earlier line; remove one of them")
	}
	f.users[name] = &user{text: text, hash: parsed}
	f.hashes = append(f.hashes, parsed)
	return nil
}

// Check reports whether the password is the user's. It is slow on purpose, and as slow for an unknown user.
func (f *File) Check(name, password string) bool {
	if len(password) > maxPassword {
		return false
	}
	u := f.users[name]
	if u == nil {
		// Hashes may differ in cost, so a name always takes as long as the same real user, on every node.
		choice := sha256.Sum256(append([]byte(name), f.sum[:]...))
		f.hashes[binary.BigEndian.Uint64(choice[:])%uint64(len(f.hashes))](password)
		return false
	}
	if !u.hash(password) {
		return false
	}
	u.accepted.Store(new(f.digest(password)))
	return true
}

// remembers reports whether the password is the last one that Check accepted for the user. It is quick.
func (f *File) remembers(name, password string) bool {
	digest := f.digest(password)
	u := f.users[name]
	if u == nil {
		return false
	}
	// The time of this comparison tells nothing, since a client cannot work out either side.
	accepted := u.accepted.Load()
	return accepted != nil && *accepted == digest
}

func (f *File) digest(password string) [sha256.Size]byte {
	return sha256.Sum256([]byte(f.key + password))
}
