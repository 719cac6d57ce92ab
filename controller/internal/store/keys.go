// Package store keeps the cluster's state in etcd, as protobuf JSON that a
// person can read. Only the elected leader writes, and every write proves it.
package store

import (
	"fmt"
)

// The keys, as docs/reference/etcd.md lists them. Validation keeps "/" out of every name in them.
const (
	root                = "/tug/v1/"
	clusterKey          = root + "cluster"
	electionPrefix      = root + "leader"
	nodesPrefix         = root + "nodes/"
	tokensPrefix        = root + "tokens/"
	revokedPrefix       = root + "revoked/"
	restoreKey          = root + "restore"
	projectsPrefix      = root + "projects/"
	controllersPrefix   = root + "controllers/"
	credentialsPrefix   = root + "credentials/"
	certificatesPrefix  = root + "certificates/"
	issuersPrefix       = root + "issuers/"
	dnsZonesPrefix      = root + "dns/zones/"
	dnsChallengesPrefix = root + "dns/challenges/"
	receiversPrefix     = root + "alerts/receivers/"
	alertStateKey       = root + "alerts/state"
	loginsPrefix        = root + "logins/"
	backupSettingsKey   = root + "backups/settings"
	stateBackupsPrefix  = root + "backups/cluster/"
	// Secrets, events, logs and backups are not under their project's prefix, because they can precede or outlive it.
	dataBackupsPrefix = root + "backups/projects/"
	secretsPrefix     = root + "secrets/"
	logsPrefix        = root + "logs/"
	eventsPrefix      = root + "events/"
)

// The kinds of key under a project.
const (
	kindState      = "state"
	kindRelease    = "releases"
	kindDefinition = "definitions"
	kindReport     = "reports"
	kindJob        = "jobs"
)

func projectPrefix(project string) string { return projectsPrefix + project + "/" }

func stateKey(project string) string { return projectPrefix(project) + kindState }

func reportKey(project, node string) string { return projectPrefix(project) + kindReport + "/" + node }

// numberedKey pads the number so that keys sort in release order.
func numberedKey(project, kind string, release uint64) string {
	return fmt.Sprintf("%s%s/%08d", projectPrefix(project), kind, release)
}
