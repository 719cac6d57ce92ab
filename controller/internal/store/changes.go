package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// NotifyOnLastingChange notifies of each change that a backup of the state should not miss, until ctx ends.
// It also notifies as each watch begins, for what changed before that.
func (s *Store) NotifyOnLastingChange(ctx context.Context, changed chan<- struct{}) {
	for {
		for response := range s.client.Watch(ctx, root, clientv3.WithPrefix(), clientv3.WithCreatedNotify()) {
			lasts := func(event *clientv3.Event) bool { return isLasting(string(event.Kv.Key)) }
			if response.Created || slices.ContainsFunc(response.Events, lasts) {
				wait.Notify(changed)
			}
		}
		if !wait.Sleep(ctx, membershipInterval) {
			return
		}
	}
}

// isLasting leaves out what changes as containers come and go, and all that a backup of the state writes itself.
func isLasting(key string) bool {
	if path, ok := strings.CutPrefix(key, projectsPrefix); ok {
		_, item, _ := strings.Cut(path, "/")
		return strings.HasPrefix(item, kindRelease+"/")
	}
	return slices.ContainsFunc([]string{
		nodesPrefix, revokedPrefix, credentialsPrefix, certificatesPrefix, issuersPrefix, loginsPrefix, secretsPrefix,
		dataBackupsPrefix, receiversPrefix,
	}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// Fingerprint sums up the records that are lasting, with the projects' states, apart from what backups of data write.
// A restored cluster reads that from the repositories.
func Fingerprint(records []*tugv1.BackupRecord) (string, error) {
	sum := sha256.New()
	for _, record := range records {
		value := record.Value
		project, _, _ := strings.Cut(strings.TrimPrefix(record.Key, projectsPrefix), "/")
		switch key := record.Key; {
		case key == stateKey(project):
			state := &tugv1.ProjectState{}
			if err := protojson.Unmarshal(value, state); err != nil {
				return "", unreadable(key, err)
			}
			state.Backups, state.DataSerial = nil, 0
			value, _ = proto.MarshalOptions{Deterministic: true}.Marshal(state) // It has just been decoded.
		case !isLasting(key) && key != restoreKey, strings.HasPrefix(key, dataBackupsPrefix):
			continue
		}
		_, _ = fmt.Fprintf(sum, "%q %x\n", record.Key, sha256.Sum256(value))
	}
	return string(sum.Sum(nil)), nil
}
