package store

import (
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Secret is a stored secret's newest version.
type Secret struct {
	*tugv1.Secret
	UpdatedAt *timestamppb.Timestamp
}

// PutSecret stores a secret.
func (b *Batch) PutSecret(project string, secret Secret) {
	key := secretsPrefix + project + "/" + secret.Name
	b.add(b.put(key, &tugv1.SecretRecord{Version: secret.Version, UpdatedAt: secret.UpdatedAt, SealedValue: b.term.Key.Seal(key, secret.Value)}))
}

// DeleteSecret forgets a secret.
func (b *Batch) DeleteSecret(project, name string) {
	b.add(clientv3.OpDelete(secretsPrefix + project + "/" + name))
}

// PutLogin stores a registry login.
func (b *Batch) PutLogin(login *tugv1.Login) {
	key := loginsPrefix + login.Registry
	b.add(b.put(key, &tugv1.LoginRecord{SealedLogin: b.seal(key, login)}))
}

// DeleteLogin forgets a registry login.
func (b *Batch) DeleteLogin(registry string) { b.add(clientv3.OpDelete(loginsPrefix + registry)) }

func (t *Term) loadSecret(snapshot *Snapshot, key string, value []byte) error {
	record := &tugv1.SecretRecord{}
	if err := protojson.Unmarshal(value, record); err != nil {
		return err
	}
	plain, err := t.Key.Open(key, record.SealedValue)
	project, name, _ := strings.Cut(strings.TrimPrefix(key, secretsPrefix), "/")
	if snapshot.Secrets[project] == nil {
		snapshot.Secrets[project] = map[string]Secret{}
	}
	snapshot.Secrets[project][name] = Secret{&tugv1.Secret{Name: name, Value: plain, Stored: true, Version: record.Version}, record.UpdatedAt}
	return err
}

func (t *Term) loadLogin(snapshot *Snapshot, key string, value []byte) error {
	record, login := &tugv1.LoginRecord{}, &tugv1.Login{}
	if err := protojson.Unmarshal(value, record); err != nil {
		return err
	}
	snapshot.Logins[strings.TrimPrefix(key, loginsPrefix)] = login
	return t.open(key, record.SealedLogin, login)
}
