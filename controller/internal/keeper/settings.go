package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/recovery"
	"github.com/tugctl/tug/internal/restic"
)

// firstBackupWait is how long the recovery key is held back for the first backup of the state.
const firstBackupWait = 2 * time.Minute

// withKey gives settings that have no key one that has not been shown.
func withKey(s *tugv1.BackupSettings) (*tugv1.Event, error) {
	if s.RecoveryKey != "" || s.UnshownKey != "" {
		return nil, nil
	}
	key, err := recovery.NewKey()
	if err == nil {
		s.UnshownKey = key.Text()
	}
	return nil, err
}

func showKey(s *tugv1.BackupSettings) {
	s.RecoveryKey, s.UnshownKey = cmp.Or(s.RecoveryKey, s.UnshownKey), ""
}

// ShowKey returns the recovery key, which it makes if there is none.
func (k *Keeper) ShowKey(author string) (string, error) {
	settings, err := k.leader.Backups.UpdateSettings(func(s *tugv1.BackupSettings) (*tugv1.Event, error) {
		_, err := withKey(s)
		showKey(s)
		return events.OfBackups(author, "", "was shown the recovery key"), err
	})
	return settings.GetRecoveryKey(), err
}

// Recipient returns the public half of the recovery key, or "" if no key has been shown.
func (k *Keeper) Recipient() (string, error) {
	settings, err := k.leader.Backups.Settings()
	if settings.GetRecoveryKey() == "" {
		return "", err
	}
	key, err := recovery.ParseKey(settings.RecoveryKey)
	if err != nil {
		return "", err
	}
	return key.Recipient(), nil
}

// ShowPassword returns a project's repository and its password.
func (k *Keeper) ShowPassword(author, project string) (*tugv1.GetRepositoryPasswordResponse, error) {
	settings, err := k.leader.Backups.Settings()
	if err != nil {
		return nil, err
	}
	if settings.GetDestination() == nil {
		return nil, backups.ErrNoDestination
	}
	key, err := recovery.ParseKey(settings.RecoveryKey)
	if err != nil {
		return nil, err
	}
	shown := &tugv1.GetRepositoryPasswordResponse{Password: key.Password(project), Node: settings.Destination.Node}
	if shown.Repository = path.Join(nodestore.Folder, project); shown.Node == "" {
		shown.Repository = destination.Join(destination.String(settings.Destination), project)
	}
	return shown, k.leader.Events.Record(events.OfBackups(author, project, "was shown the password of its backups"))
}

// Init makes a destination the cluster's, once it has taken a snapshot. The destination has passed destination.Check.
func (k *Keeper) Init(ctx context.Context, author string, to *tugv1.Destination) (*tugv1.InitBackupsResponse, error) {
	if k.term.Schema() == 1 {
		return nil, errdefs.Refused.Errorf("the cluster cannot take backups until every controller is upgraded; " +
			"`tugctl controller ls` shows their versions")
	}
	if problem := restic.Problem(); problem != "" {
		return nil, errdefs.Refused.Errorf("the leading controller %s on every controller and node", problem)
	}
	k.initializing.Lock()
	defer k.initializing.Unlock()
	// The key is stored first, or an attempt that fails halfway would leave a repository that nothing can open.
	before, err := k.leader.Backups.UpdateSettings(withKey)
	if err != nil {
		return nil, err
	}
	trial := &tugv1.BackupSettings{RecoveryKey: cmp.Or(before.RecoveryKey, before.UnshownKey), Destination: to}
	if err := k.prove(ctx, trial); err != nil {
		return nil, k.refusal(err)
	}
	moved := !destination.Same(before.Destination, to)
	settings, err := k.leader.Backups.UpdateSettings(func(s *tugv1.BackupSettings) (*tugv1.Event, error) {
		showKey(s)
		if s.Destination = to; moved {
			s.SetAt, s.Lock = timestamppb.Now(), nil
		}
		return events.OfBackups(author, "", "set the destination of backups to %s", destination.String(to)), nil
	})
	if err != nil {
		return nil, err
	}
	k.checked.note(idOf(settings, ""))

	response := &tugv1.InitBackupsResponse{RecoveryKey: settings.RecoveryKey, KeyExisted: before.RecoveryKey != ""}
	ctx, cancel := context.WithTimeoutCause(ctx, firstBackupWait, errors.New("the cluster's state is still being backed up"))
	defer cancel()
	if err := k.BackUpState(ctx); err != nil {
		response.Notices = append(response.Notices, err.Error()+"; see with `tugctl backup ls` that a backup of it succeeds")
	}
	if old := destination.String(before.Destination); moved && old != "" {
		response.Notices = append(response.Notices, fmt.Sprintf("the older backups stay at %s, and the same key opens them, "+
			"but Tug no longer lists, restores or removes them; run `tugctl backup run` for each project now, "+
			"and `tugctl backup init %s` to use them again", old, old))
	}
	response.Notices = append(response.Notices, k.noticesOn(to)...)
	return response, nil
}

// prove writes a small snapshot, which has no mark and so is removed in time.
func (k *Keeper) prove(ctx context.Context, trial *tugv1.BackupSettings) error {
	defer k.turns.use("")()
	r, err := k.open(ctx, trial, "")
	if err != nil {
		return err
	}
	defer r.release()
	ctx, cancel := context.WithTimeoutCause(ctx, createLimit, fmt.Errorf("it has taken no data in %v", createLimit))
	defer cancel()
	if err = k.create(ctx, r); err == nil {
		_, err = r.BackupStream(ctx, "probe", strings.NewReader("tugctl backup init\n"), restic.BackupOptions{})
	}
	name := destination.String(trial.Destination)
	if errors.Is(err, restic.ErrWrongPassword) {
		return fmt.Errorf("%s holds the backups of another cluster; choose another path, "+
			"or bring that cluster back with `tugd restore --from`", name)
	} else if err != nil {
		return fmt.Errorf("the controller cannot write to %s, so nothing was changed: %w", name, err)
	}
	return nil
}

// noticesOn says what a user who has just chosen a destination should know.
func (k *Keeper) noticesOn(to *tugv1.Destination) (notices []string) {
	if folder, isLocal := destination.Folder(to.Url); isLocal {
		notices = append(notices, folder+" must be the same folder on every controller and on every node with data, "+
			"as a network filesystem is; for one node's disk, use node:NODE")
	}
	// Both fail only once the term is over, and the key must be shown all the same.
	nodes, _ := k.leader.Nodes.List()
	pauses, _ := k.leader.Backups.Pauses()
	for _, node := range nodes.GetNodes() {
		if node.GetResticProblem() != "" {
			notices = append(notices, "node "+node.GetName()+" "+node.GetResticProblem())
		}
	}
	return append(notices, pauses...)
}
