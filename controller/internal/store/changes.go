package store

import (
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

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
		dataBackupsPrefix,
	}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
