package store

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Certificate is a host's certificate with its key unsealed.
type Certificate struct {
	*tugv1.Certificate
	// Directory is the ACME directory that issued it. Empty for the local CA.
	Directory string
	// Advice is nil until that directory has advised on its renewal.
	Advice *tugv1.RenewalAdvice
}

// CertStore holds the hosts' certificates and their issuers, for one term.
type CertStore struct {
	store  *Store
	writer *writer
}

// CertStore returns the term's store of certificates.
func (t *Term) CertStore() CertStore { return CertStore{store: t.Store, writer: t.writer} }

// PutCertificate stores a host's certificate in place of its last one.
func (s CertStore) PutCertificate(ctx context.Context, c Certificate) error {
	key := certificatesPrefix + c.Host
	return s.writer.put(ctx, key, &tugv1.CertificateRecord{
		Chain: string(c.Chain), SealedKey: s.store.Key.Seal(key, c.Key), Directory: c.Directory, Advice: c.Advice,
	})
}

// DeleteCertificate forgets a host's certificate.
func (s CertStore) DeleteCertificate(ctx context.Context, host string) error {
	return s.writer.write(ctx, clientv3.OpDelete(certificatesPrefix+host))
}

// Certificates returns every stored certificate, in order of host.
func (s CertStore) Certificates(ctx context.Context) (all []Certificate, err error) {
	err = s.store.walk(ctx, certificatesPrefix, func(key string, value []byte, _ bool) error {
		record := &tugv1.CertificateRecord{}
		private, err := s.openRecord(key, value, record)
		host := strings.TrimPrefix(key, certificatesPrefix)
		all = append(all, Certificate{
			&tugv1.Certificate{Host: host, Chain: []byte(record.Chain), Key: private}, record.Directory, record.Advice,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// PutIssuer stores an ACME account or a local CA, and seals its private key into the stored record.
func (s CertStore) PutIssuer(ctx context.Context, name string, record *tugv1.IssuerRecord, private []byte) error {
	record = proto.CloneOf(record)
	record.SealedKey = s.store.Key.Seal(issuersPrefix+name, private)
	return s.writer.put(ctx, issuersPrefix+name, record)
}

// Issuer returns what PutIssuer stored under name. The record is nil if there is none.
func (s CertStore) Issuer(ctx context.Context, name string) (record *tugv1.IssuerRecord, private []byte, err error) {
	response, err := s.store.client.Get(ctx, issuersPrefix+name)
	if err != nil {
		return nil, nil, fmt.Errorf("read from etcd: %w", err)
	}
	if len(response.Kvs) == 0 {
		return nil, nil, nil
	}
	record = &tugv1.IssuerRecord{}
	private, err = s.openRecord(issuersPrefix+name, response.Kvs[0].Value, record)
	return record, private, err
}

// keyedRecord is a record that holds a private key.
type keyedRecord interface {
	proto.Message
	GetSealedKey() []byte
}

// openRecord fills record and returns its private key.
func (s CertStore) openRecord(key string, value []byte, record keyedRecord) (private []byte, err error) {
	if err = protojson.Unmarshal(value, record); err == nil {
		private, err = s.store.Key.Open(key, record.GetSealedKey())
	}
	return private, unreadable(key, err)
}
