package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// PutDNSZone stores a zone, sealed.
func (s CertStore) PutDNSZone(ctx context.Context, zone *tugv1.DnsZone) error {
	key := dnsZonesPrefix + zone.Name
	sealed, err := s.store.seal(key, zone)
	if err != nil {
		return err
	}
	return s.writer.put(ctx, key, &tugv1.DnsZoneRecord{SealedZone: sealed})
}

// DeleteDNSZone forgets a zone.
func (s CertStore) DeleteDNSZone(ctx context.Context, name string) error {
	return s.writer.write(ctx, clientv3.OpDelete(dnsZonesPrefix+name))
}

// DNSZones returns every stored zone, with its secret.
func (s CertStore) DNSZones(ctx context.Context) (zones []*tugv1.DnsZone, err error) {
	err = s.store.walk(ctx, dnsZonesPrefix, func(key string, value []byte, _ bool) error {
		record, zone := &tugv1.DnsZoneRecord{}, &tugv1.DnsZone{}
		if err := protojson.Unmarshal(value, record); err != nil {
			return unreadable(key, err)
		}
		zones = append(zones, zone)
		return unreadable(key, s.store.open(key, record.SealedZone, zone))
	})
	return zones, err
}

func dnsChallengeKey(record *tugv1.DnsChallengeRecord) string {
	return dnsChallengesPrefix + record.Zone + "/" + record.Name + "/" + record.Value
}

// PutDNSChallenge notes a TXT record that is about to be written.
func (s CertStore) PutDNSChallenge(ctx context.Context, record *tugv1.DnsChallengeRecord) error {
	return s.writer.put(ctx, dnsChallengeKey(record), record)
}

// DeleteDNSChallenge forgets a TXT record.
func (s CertStore) DeleteDNSChallenge(ctx context.Context, record *tugv1.DnsChallengeRecord) error {
	return s.writer.write(ctx, clientv3.OpDelete(dnsChallengeKey(record)))
}

// DNSChallenges returns the TXT records that may still be in DNS.
func (s CertStore) DNSChallenges(ctx context.Context) (records []*tugv1.DnsChallengeRecord, err error) {
	err = s.store.walk(ctx, dnsChallengesPrefix, func(key string, value []byte, _ bool) error {
		record := &tugv1.DnsChallengeRecord{}
		records = append(records, record)
		return unreadable(key, protojson.Unmarshal(value, record))
	})
	return records, err
}
