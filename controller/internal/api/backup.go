package api

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/statearchive"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

type backupStream = grpc.ServerStreamingServer[tugv1.BackupResponse]

// backupHandler takes backups and confirms restores.
type backupHandler struct {
	events  *leader.Events
	restore *leader.Restore
	source  statearchive.Source
}

func (h *backupHandler) Backup(_ *tugv1.BackupRequest, stream backupStream) error {
	state, err := h.source.Read(stream.Context())
	if err != nil {
		return err
	}
	if notice := state.Notice(); notice != "" {
		if err := stream.Send(&tugv1.BackupResponse{Notices: []string{notice}}); err != nil {
			return err
		}
	}
	// The keys come first in an archive, so one that is cut short counts too.
	if err := recordAction(stream.Context(), h.events, tugv1.EventKind_EVENT_KIND_BACKUP, "began a backup"); err != nil {
		return err
	}
	return state.Write(backupSender{stream})
}

type backupSender struct{ stream backupStream }

func (s backupSender) Write(p []byte) (int, error) {
	// gRPC may read a message after it is sent.
	if err := s.stream.Send(&tugv1.BackupResponse{Data: slices.Clone(p)}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (h *backupHandler) ConfirmRestore(
	ctx context.Context, request *tugv1.ConfirmRestoreRequest,
) (*tugv1.ConfirmRestoreResponse, error) {
	held, err := h.restore.Held()
	if err == nil && !request.DryRun {
		err = h.restore.Confirm(authz.CallerOf(ctx).Name)
	}
	return &tugv1.ConfirmRestoreResponse{Held: held}, err
}
