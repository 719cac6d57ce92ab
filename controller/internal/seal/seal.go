// Package seal keeps what can hold a password unreadable in etcd, with a key
// that is never stored there.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
)

// KeySize is the length in bytes of a cluster's sealing key.
const KeySize = 32

// ErrWrongKey means that a value was sealed with another key, sealed for another place, or altered.
var ErrWrongKey = errors.New("the sealing key does not open it")

// Key seals values and makes keyed hashes.
type Key struct {
	aead    cipher.AEAD
	hashKey []byte
	secret  []byte
}

// New derives separate keys for sealing and hashing from the cluster's key.
func New(secret []byte) (*Key, error) {
	if len(secret) != KeySize {
		return nil, fmt.Errorf("a sealing key has %d bytes, not %d", KeySize, len(secret))
	}
	keys, err := hkdf.Key(sha256.New, secret, nil, "tug sealing v1", 2*KeySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(keys[:KeySize])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Key{aead: aead, hashKey: keys[KeySize:], secret: slices.Clone(secret)}, err
}

// Secret returns what New was given, for a backup or another controller.
func (k *Key) Secret() []byte { return slices.Clone(k.secret) }

// Seal encrypts a value for one place, so that it cannot be copied to another.
func (k *Key) Seal(place string, plain []byte) []byte {
	return k.aead.Seal(nil, nil, plain, []byte(place))
}

// Open reverses Seal.
func (k *Key) Open(place string, sealed []byte) ([]byte, error) {
	plain, err := k.aead.Open(nil, nil, sealed, []byte(place))
	if err != nil {
		return nil, ErrWrongKey
	}
	return plain, nil
}

// Hash returns a digest against which a password cannot be guessed without the key.
func (k *Key) Hash(data []byte) []byte {
	mac := hmac.New(sha256.New, k.hashKey)
	mac.Write(data)
	return mac.Sum(nil)
}
