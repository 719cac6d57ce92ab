package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/recovery"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/internal/wait"
)

const (
	// storeLimit is how long a node that stores the backups has to connect and to listen.
	storeLimit = 15 * time.Second
	storeRetry = 100 * time.Millisecond
	// createLimit bounds the check or creation of a repository.
	createLimit = 90 * time.Second
	createGrace = 5 * time.Second
	// checkLasts is how long a repository that was seen is taken to exist.
	checkLasts = 5 * time.Minute
)

// repository is a project's repository, which may not exist yet. It must be released.
type repository struct {
	*restic.Repository
	id repositoryID
	// store is the node that has it, if one does.
	store   *tugv1.DataPeer
	release func()
}

func idOf(settings *tugv1.BackupSettings, project string) repositoryID {
	return repositoryID{project: project, setAt: settings.GetSetAt().AsTime().UnixNano()}
}

func (k *Keeper) open(ctx context.Context, settings *tugv1.BackupSettings, project string) (*repository, error) {
	if settings.GetDestination() == nil {
		return nil, backups.ErrNoDestination
	}
	key, err := recovery.ParseKey(settings.RecoveryKey)
	if err != nil {
		return nil, err
	}
	name := destination.RepositoryName(project)
	r := &repository{id: idOf(settings, project), release: func() {}}
	if node := settings.Destination.Node; node == "" {
		r.Repository = &restic.Repository{URL: destination.Join(settings.Destination.Url, name), Backend: settings.Destination}
	} else {
		credential, err := k.term.CA.Issue(pki.Identity{Cluster: k.term.ClusterID, Role: pki.RoleController, Name: "controller"})
		if err != nil {
			return nil, err
		}
		credentials := func() *pki.Credential { return credential }
		if r.store, err = k.awaitStore(ctx, credentials, node); err != nil {
			return nil, err
		}
		if r.Repository, r.release, err = nodestore.Open(credentials, r.store, name); err != nil {
			return nil, err
		}
	}
	r.Password, r.CacheDir = key.Password(name), k.cacheDir
	return r, nil
}

// awaitStore has a node serve its repositories.
func (k *Keeper) awaitStore(ctx context.Context, credentials func() *pki.Credential, node string) (*tugv1.DataPeer, error) {
	order := &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Store{Store: &tugv1.StoreOrder{}}}
	deadline := time.Now().Add(storeLimit)
	for {
		store, err := k.leader.Agents.DataPeer(node)
		if err == nil {
			err = k.leader.Agents.Send(node, order)
		}
		if err == nil {
			if err = nodestore.Ping(ctx, credentials, store); err == nil {
				return store, nil
			}
		}
		final := errors.Is(err, errdefs.NotFound) || errors.Is(err, errdefs.Refused)
		if final || time.Now().After(deadline) || !wait.Sleep(ctx, storeRetry) {
			return nil, errdefs.Refused.Errorf("the destination node:%s cannot be used: %v", node, err)
		}
	}
}

// create makes sure that a repository exists.
func (k *Keeper) create(ctx context.Context, r *repository) error {
	ctx, cancel := context.WithTimeoutCause(ctx, createLimit, fmt.Errorf("the destination has not answered in %v", createLimit))
	defer cancel()
	if err := r.Check(ctx); !errors.Is(err, restic.ErrNoRepository) {
		return err
	}
	k.creating.Lock()
	defer k.creating.Unlock()
	// restic can leave half a repository if it is stopped, so it gets some time to finish.
	lasting, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	defer context.AfterFunc(ctx, func() {
		wait.Sleep(lasting, createGrace)
		stop(context.Cause(ctx))
	})()
	return r.Init(lasting)
}

// prepare returns a repository that exists, and that no lock of a controller's is left in. The caller has its turn.
func (k *Keeper) prepare(ctx context.Context, settings *tugv1.BackupSettings, project string) (*repository, error) {
	r, err := k.open(ctx, settings, project)
	if err != nil {
		return nil, err
	}
	if !k.checked.within(r.id, checkLasts) {
		if err = k.create(ctx, r); err == nil {
			k.checked.note(r.id)
		}
	}
	if err == nil {
		err = k.breakLock(ctx, r)
	}
	if err != nil {
		r.release()
		return nil, err
	}
	return r, nil
}

// Access returns what a node needs for one run on a project's repository, if its plan has it use the repository.
func (k *Keeper) Access(ctx context.Context, node, project string) (*tugv1.OpenRepositoryResponse, error) {
	if err := k.CheckEntitled(node, project); err != nil {
		return nil, err
	}
	// From here on the project is busy, which keeps removals off.
	defer k.turns.use(project)()
	settings, err := k.leader.Backups.Settings()
	if err != nil {
		return nil, err
	}
	r, err := k.prepare(ctx, settings, project)
	if err != nil {
		return nil, k.refusal(err)
	}
	defer r.release()
	return &tugv1.OpenRepositoryResponse{Destination: settings.Destination, Password: r.Password, Store: r.store}, nil
}

// CheckEntitled refuses a node whose plan does not have it use a project's repository.
func (k *Keeper) CheckEntitled(node, project string) error {
	entitled, err := k.leader.Backups.Entitled(node, project)
	if err == nil && !entitled {
		return errdefs.Denied.Errorf("node %s has no backup or restore of the project %q under way", node, project)
	}
	return err
}

// refusal gives a failure its kind. One that the end of the term may have caused is worth repeating with the next leader.
func (k *Keeper) refusal(err error) error {
	if _, over := k.leader.Backups.Settings(); over != nil {
		return over
	}
	if _, hasKind := errors.AsType[errdefs.Kind](err); hasKind {
		return err
	}
	return errdefs.Refused.Wrap(err)
}
