package htpasswd

import (
	"crypto/md5"  //nolint:gosec // The format prescribes it.
	"crypto/sha1" //nolint:gosec // The format prescribes it.
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"
)

// maxCost is the dearest bcrypt that a client may make a node work out. It takes about a second.
const maxCost = 14

// alphabet holds the digits of crypt(3).
const alphabet = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

// A hash reports whether a password is the one that it was made from, and compares in constant time.
type hash func(password string) bool

var errDamaged = errors.New("has a hash that is cut short or damaged; " + howToHash)

// ErrDoubled is the error for a hash that is still escaped as for a Compose file.
var ErrDoubled = errors.New("has a hash with doubled $ signs; only a Compose file needs them, so write each once")

func parseHash(text string) (hash, error) {
	if encoded, ok := strings.CutPrefix(text, "{SHA}"); ok {
		return parseSHA(encoded)
	}
	if strings.HasPrefix(text, "$$") {
		return nil, ErrDoubled
	}
	if fields := strings.Split(text, "$"); len(fields) == 4 && fields[0] == "" {
		switch fields[1] {
		case "2a", "2b", "2x", "2y":
			return parseBcrypt(text, fields[3])
		case "apr1", "1":
			return parseMD5("$"+fields[1]+"$", fields[2], fields[3])
		}
	}
	if strings.HasPrefix(text, "$apr1") || strings.HasPrefix(text, "$2") {
		return nil, errDamaged
	}
	return nil, errors.New("has no bcrypt, apr1 or {SHA} hash; " + howToHash)
}

func parseSHA(encoded string) (hash, error) {
	want, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(want) != sha1.Size {
		return nil, errDamaged
	}
	return func(password string) bool {
		got := sha1.Sum([]byte(password)) //nolint:gosec // The format prescribes it.
		return subtle.ConstantTimeCompare(got[:], want) == 1
	}, nil
}

func parseBcrypt(text, saltAndSum string) (hash, error) {
	cost, err := bcrypt.Cost([]byte(text))
	if err != nil || !isDigits(saltAndSum, 53) {
		return nil, errDamaged
	}
	if cost > maxCost {
		return nil, fmt.Errorf("has a bcrypt cost of %d, and the most is %d; %s", cost, maxCost, howToHash)
	}
	return func(password string) bool {
		return bcrypt.CompareHashAndPassword([]byte(text), []byte(password)) == nil
	}, nil
}

func parseMD5(magic, salt, want string) (hash, error) {
	if len(salt) > 8 || !isDigits(want, 22) {
		return nil, errDamaged
	}
	return func(password string) bool {
		return subtle.ConstantTimeCompare(md5Crypt(magic, []byte(salt), []byte(password)), []byte(want)) == 1
	}, nil
}

func isDigits(text string, count int) bool {
	return len(text) == count && strings.Trim(text, alphabet) == ""
}

// md5Crypt is FreeBSD's MD5 scheme, which Apache's apr1 repeats with another magic.
func md5Crypt(magic string, salt, password []byte) []byte {
	sumOf := func(input []byte) []byte {
		sum := md5.Sum(input) //nolint:gosec // The format prescribes it.
		return sum[:]
	}
	filler := sumOf(slices.Concat(password, salt, password))
	input := slices.Concat(password, []byte(magic), salt)
	for i := range password {
		input = append(input, filler[i%len(filler)])
	}
	for bits := len(password); bits > 0; bits >>= 1 {
		if bits&1 == 1 {
			input = append(input, 0)
		} else {
			input = append(input, password[0])
		}
	}
	sum := sumOf(input)
	for round := range 1000 {
		first, last := sum, password
		if round%2 == 1 {
			first, last = password, sum
		}
		input = append(input[:0], first...)
		if round%3 != 0 {
			input = append(input, salt...)
		}
		if round%7 != 0 {
			input = append(input, password...)
		}
		input = append(input, last...)
		sum = sumOf(input)
	}

	// The bytes are shuffled into groups, and each group is written with its lowest six bits first.
	var digits []byte
	for _, group := range [][]int{{0, 6, 12}, {1, 7, 13}, {2, 8, 14}, {3, 9, 15}, {4, 10, 5}, {11}} {
		value := 0
		for _, i := range group {
			value = value<<8 | int(sum[i])
		}
		for range len(group) + 1 {
			digits = append(digits, alphabet[value%64])
			value /= 64
		}
	}
	return digits
}
