package client

import (
	"context"
	"time"

	"google.golang.org/grpc"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// BackupWatcher is told how backups or verifications are going.
type BackupWatcher struct {
	// Patience is how long the cluster may be out of reach before the wait ends.
	Patience time.Duration
	// News gets each message. After a lost connection it may get the notices again.
	News func(*tugv1.BackupNews)
	// Lost says that the connection has broken, and is being tried again.
	Lost func()
}

// RunBackup backs data up, and returns the message with the results. With an error it returns the last message, if any.
func (c *Client) RunBackup(ctx context.Context, request *tugv1.RunBackupRequest, w BackupWatcher) (*tugv1.BackupNews, error) {
	last, err := followNews(ctx, c.Backups.RunBackup, request, (*tugv1.RunBackupResponse).GetNews, w)
	return last, c.Explain(ctx, err)
}

// VerifyBackup restores backups into scratch copies. It returns as RunBackup does.
func (c *Client) VerifyBackup(
	ctx context.Context, request *tugv1.VerifyBackupRequest, w BackupWatcher,
) (*tugv1.BackupNews, error) {
	last, err := followNews(ctx, c.Backups.VerifyBackup, request, (*tugv1.VerifyBackupResponse).GetNews, w)
	return last, c.Explain(ctx, err)
}

// followNews repeats its call after a lost connection, which joins the work that is under way.
func followNews[Request, Response any](ctx context.Context,
	method func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request Request, newsOf func(*Response) *tugv1.BackupNews, w BackupWatcher,
) (last *tugv1.BackupNews, err error) {
	var ended bool
	stream := func(ctx context.Context) (answered bool, err error) {
		err = Receive(ctx, method, request, func(message *Response) {
			last, answered = newsOf(message), true
			w.News(last)
		})
		ended = answered && err == nil
		return answered, err
	}
	finished := func() bool {
		return len(last.GetWaitingFor()) == 0 && (ended || len(last.GetBackups())+len(last.GetProblems()) > 0)
	}
	err = Follow(ctx, w.Patience, stream, finished, w.Lost)
	return last, err
}
