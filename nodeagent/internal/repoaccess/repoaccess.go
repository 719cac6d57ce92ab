// Package repoaccess gets a node the repository of a project's backups, for one run. Nothing that it gets is saved.
package repoaccess

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/restic"
)

// Opener opens repositories for one node.
type Opener struct {
	// Node is that node's name.
	Node string
	// Ask asks a controller for access.
	Ask func(ctx context.Context, project string) (*tugv1.OpenRepositoryResponse, error)
	// Credentials reach a node that stores the backups.
	Credentials datalink.Credentials
	// CacheDir is as in restic.Repository.
	CacheDir string
}

// Open returns a project's repository, which exists, and works until release is called.
// ownNode says that the repository is on this node's own disks.
func (o *Opener) Open(
	ctx context.Context, project string,
) (repo *restic.Repository, ownNode bool, release func(), err error) {
	access, err := o.Ask(ctx, project)
	if err != nil {
		return nil, false, nil, fmt.Errorf("opening the repository: %w", err)
	}
	if store := access.GetStore(); store != nil {
		if err := nodestore.Ping(ctx, o.Credentials, store); err != nil {
			return nil, false, nil, err
		}
		if repo, release, err = nodestore.Open(o.Credentials, store, project); err != nil {
			return nil, false, nil, err
		}
		ownNode = store.GetNode() == o.Node
	} else {
		url := destination.Join(access.GetDestination().GetUrl(), project)
		repo, release = &restic.Repository{URL: url, Backend: access.GetDestination()}, func() {}
		if ownNode, err = isOnOwnDisks(url); err != nil {
			return nil, false, nil, err
		}
	}
	repo.Password, repo.CacheDir = access.GetPassword(), o.CacheDir
	return repo, ownNode, release, nil
}

// networkFileSystems has statfs's types. FUSE is among them, since sshfs, s3fs, rclone and GlusterFS use it.
var networkFileSystems = []uint32{
	unix.NFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC,
	unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.V9FS_MAGIC, unix.OCFS2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC,
}

func isOnOwnDisks(repository string) (bool, error) {
	folder, isLocal := destination.Folder(repository)
	if !isLocal {
		return false, nil
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(folder, &fs); err != nil {
		return false, fmt.Errorf("the node cannot use the repository %s (%w); mount the same folder there as on the "+
			"controllers, or choose another destination with `tugctl backup init`", folder, err)
	}
	return !slices.Contains(networkFileSystems, uint32(fs.Type)), nil
}
