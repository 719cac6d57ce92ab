package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/archive"
	"github.com/tugctl/tug/internal/recovery"
)

// DownloadBackup writes an archive of the cluster, and checks it as it passes, just as a restore will.
func (c *Client) DownloadBackup(ctx context.Context, to io.Writer, notify func(notices []string)) (size int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	source := &backupSource{notify: notify}
	// Only the start can be repeated: a second stream would be another archive.
	err = Retry(ctx, RetryWindow, func() (err error) {
		if source.stream, err = c.Backup(ctx, &tugv1.BackupRequest{}); err != nil {
			return err
		}
		return source.receive()
	})
	if err != nil {
		return 0, c.Explain(ctx, err)
	}
	reader, err := archive.NewReader(io.TeeReader(source, to))
	if err == nil {
		err = reader.Blobs(func(_ string, _ int64, content io.Reader) error {
			_, err := io.Copy(io.Discard, content)
			return err
		})
	}
	return source.size, c.Explain(ctx, err)
}

// DownloadEncryptedBackup is DownloadBackup, encrypted to the recovery key. It refuses until that key has been shown.
func (c *Client) DownloadEncryptedBackup(
	ctx context.Context, to io.Writer, notify func(notices []string),
) (size int64, err error) {
	var key *tugv1.GetRecipientResponse
	err = Retry(ctx, RetryWindow, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		key, err = c.Repositories.GetRecipient(ctx, &tugv1.GetRecipientRequest{})
		return err
	})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return 0, errors.New("the controller runs an older Tug, which has no recovery key to encrypt the backup with; " +
			"add --unencrypted, and run `tugctl backup key` once it is upgraded")
	case err != nil:
		return 0, c.Explain(ctx, err)
	case key.Recipient == "":
		return 0, errors.New("the backup is encrypted with the recovery key, and nobody has been shown that key yet; " +
			"run `tugctl backup key` and keep what it prints, or add --unencrypted")
	}
	encrypted, err := recovery.Encrypt(to, key.Recipient)
	if err != nil {
		return 0, err
	}
	if size, err = c.DownloadBackup(ctx, encrypted, notify); err != nil {
		return size, err
	}
	return size, encrypted.Close()
}

// backupSource reads an archive from its stream, and passes on the notices that come with it.
type backupSource struct {
	stream grpc.ServerStreamingClient[tugv1.BackupResponse]
	notify func(notices []string)
	data   []byte
	size   int64
}

func (s *backupSource) receive() error {
	message, err := s.stream.Recv()
	s.notify(message.GetNotices())
	s.data = message.GetData()
	s.size += int64(len(s.data))
	return err
}

func (s *backupSource) Read(p []byte) (int, error) {
	for len(s.data) == 0 {
		if err := s.receive(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.data)
	s.data = s.data[n:]
	return n, nil
}
