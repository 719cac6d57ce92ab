package pki

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	nodeTokenPrefix = "tug-node-"
	// SecretSize is the length in bytes of a join token's secret.
	SecretSize = 24
)

// EncodeToken returns a join token as one word that needs no quoting in a shell.
func EncodeToken(token *tugv1.JoinToken) (string, error) {
	data, err := proto.Marshal(token)
	return nodeTokenPrefix + base64.RawURLEncoding.EncodeToString(data), err
}

// ParseToken reads what EncodeToken wrote, even if a terminal has wrapped it.
func ParseToken(text string) (*tugv1.JoinToken, error) {
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(text), ""), nodeTokenPrefix)
	if !ok {
		return nil, errors.New("that is not a join token, which starts with " + nodeTokenPrefix + "; get one with `tugctl node token`")
	}
	token := &tugv1.JoinToken{}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || proto.Unmarshal(data, token) != nil ||
		len(token.Addresses) == 0 || len(token.CaHash) != sha256.Size || len(token.Secret) != SecretSize {
		return nil, errors.New("the join token is damaged or cut short; copy all of it again")
	}
	return token, nil
}
