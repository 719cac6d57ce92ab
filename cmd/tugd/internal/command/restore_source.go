package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/recovery"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/internal/statedir"
)

// stateSource is an archive of the cluster's state, unencrypted.
type stateSource struct {
	io.Reader
	name  string
	close func()
	// advice follows the error if it cannot be restored.
	advice string
}

// openBackupFile opens an encrypted or a plain backup. "-" is standard input.
func openBackupFile(ctx context.Context, path string, log io.Writer) (*stateSource, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
	}
	content := bufio.NewReader(interruptible{ctx, file})
	source := &stateSource{Reader: content, name: file.Name(), close: func() { file.Close() }}
	if !recovery.IsEncrypted(content) {
		return source, nil
	}
	key, err := askForKey(ctx, log, path != "-")
	if err == nil {
		source.Reader, err = key.Decrypt(content)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s was not restored: %w", file.Name(), err)
	}
	return source, nil
}

// fromFlags choose a backup at a destination.
type fromFlags struct {
	destination string
	id          string
	files       destination.Files
}

func (f *fromFlags) flagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet("from", pflag.ContinueOnError)
	flags.StringVar(&f.destination, "from", "", "the `destination` of the cluster's backups")
	flags.StringVar(&f.id, "backup", "", "with --from, the `ID` of a backup of the state (default: the newest)")
	flags.StringVar(&f.files.CACertificate, "cacert", "", "a `file` with the CA certificate of the destination's server")
	flags.StringVar(&f.files.SSHKey, "ssh-key", "", "for SFTP, a `file` with a private key that has no passphrase")
	flags.StringVar(&f.files.SSHKnownHosts, "ssh-known-hosts", "", "for SFTP, a `file` with the server's keys")
	return flags
}

func (f *fromFlags) open(ctx context.Context, dataDir string, log io.Writer) (*stateSource, error) {
	from, err := destination.Load(f.destination, os.Environ(), f.files)
	if err != nil {
		return nil, err
	}
	if from.Node != "" {
		if from.Url, err = storeOnThisMachine(from.Node, dataDir); err != nil {
			return nil, err
		}
	}
	if problem := restic.Problem(); problem != "" {
		return nil, errors.New("this machine " + problem)
	}
	key, err := askForKey(ctx, log, true)
	if err != nil {
		return nil, err
	}
	repository := &restic.Repository{
		URL: destination.Join(from.Url, destination.ClusterRepository), Backend: from,
		Password: key.Password(destination.ClusterRepository),
	}
	backups, err := stateBackups(ctx, repository, destination.String(from))
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(backups, func(b *tugv1.Backup) bool { return f.id == "" || b.Id == f.id })
	if at < 0 {
		return nil, fmt.Errorf("%s has no backup %q of the cluster's state; it has %s", destination.String(from), f.id, listed(backups))
	}

	ctx, cancel := context.WithCancel(ctx)
	archive, into := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		into.CloseWithError(repository.Dump(ctx, backups[at].Snapshot, backups[at].Path, into))
	}()
	source := &stateSource{Reader: archive, name: "the backup " + backups[at].Id, close: func() {
		cancel()
		archive.Close()
		<-ended
	}}
	if older := backups[at+1:]; len(older) > 0 {
		source.advice = "\nIf that backup is damaged, choose an older one with --backup: " + listed(older)
	}
	return source, nil
}

// storeOnThisMachine finds the folder of a `node:` destination, where an agent keeps it by default.
func storeOnThisMachine(node, dataDir string) (string, error) {
	for _, parent := range append([]string{dataDir}, statedir.All()...) {
		folder := filepath.Join(parent, statedir.Agent, nodestore.Folder)
		if _, err := os.Stat(filepath.Join(folder, destination.ClusterRepository)); err == nil {
			return folder, nil
		}
	}
	return "", fmt.Errorf("this machine does not hold the backups of node:%s in the usual place; run this on that node, or "+
		"give --from the absolute path of the folder %q in its agent's data folder, or of a copy", node, nodestore.Folder)
}

// stateBackups returns at least one backup, the newest first.
func stateBackups(ctx context.Context, repository *restic.Repository, name string) (backups []*tugv1.Backup, err error) {
	marks, err := repository.Marks(ctx)
	for _, mark := range marks {
		backups = append(backups, mark.Backups...)
	}
	switch {
	case errors.Is(err, restic.ErrWrongPassword):
		return nil, fmt.Errorf("that recovery key does not open the backups at %s; give the key of the cluster that made them", name)
	case errors.Is(err, restic.ErrNoRepository) || err == nil && len(backups) == 0:
		return nil, fmt.Errorf("%s holds no backup of a cluster; write the destination as it was given to `tugctl backup init`", name)
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	slices.SortFunc(backups, func(a, b *tugv1.Backup) int { return b.TakenAt.AsTime().Compare(a.TakenAt.AsTime()) })
	return backups, nil
}

// listed names the newest backup of each of the first few days.
func listed(backups []*tugv1.Backup) string {
	const most = 8
	dayOf := func(b *tugv1.Backup) string { return b.TakenAt.AsTime().Format(time.DateOnly) }
	backups = slices.CompactFunc(slices.Clone(backups), func(a, b *tugv1.Backup) bool { return dayOf(a) == dayOf(b) })
	var names []string
	for _, b := range backups[:min(len(backups), most)] {
		names = append(names, fmt.Sprintf("%s (%s)", b.Id, b.TakenAt.AsTime().Format(time.DateTime+" MST")))
	}
	return strings.Join(names, ", ")
}
