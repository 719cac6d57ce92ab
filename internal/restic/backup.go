package restic

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"
)

// BackupOptions describe a snapshot.
type BackupOptions struct {
	// Host is the snapshot's host name. Empty means this machine's.
	Host string
	// Tags label the snapshot. They hold no comma.
	Tags []string
	// Dir, for paths, is where restic runs. A relative path P is /P in the snapshot, and an absolute path stays whole.
	Dir string
	// Exclude, for paths, has restic's patterns. They match absolute paths on this machine. See Literal.
	Exclude []string
	// Progress, if set, is called about twice a second. The total grows while restic counts.
	Progress func(done, total uint64)
	// Stored, if set, gets the path in the snapshot of each file that restic has read to its end, and will not read again.
	// It is not called for a name that is not UTF-8.
	Stored func(path string)
}

// Summary describes a new snapshot.
type Summary struct {
	// Snapshot is its ID, which some versions of restic shorten. See Snapshot.Is.
	Snapshot string `json:"snapshot_id"`
	// Bytes is the size of what was read.
	Bytes uint64 `json:"total_bytes_processed"`
}

// Backup makes a snapshot of some paths. It reads every file, since a write through mmap may change no timestamp.
// With ErrIncomplete it also returns the snapshot, which lacks the files that the error names.
func (r *Repository) Backup(ctx context.Context, paths []string, o BackupOptions) (Summary, error) {
	// restic only warns of a path that is missing.
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(o.Dir, path)
		}
		if _, err := os.Lstat(path); err != nil {
			return Summary{}, err
		}
	}
	args := []string{"--force"}
	for _, pattern := range o.Exclude {
		args = append(args, "--exclude="+pattern)
	}
	return r.backup(ctx, call{args: append(append(args, "--"), paths...), dir: o.Dir}, o)
}

// BackupStream makes a snapshot with one file, /NAME. If reading fails, it makes none and returns that error.
// If restic fails, it returns at once, and a last Read may still be under way: close the source to end it.
func (r *Repository) BackupStream(ctx context.Context, name string, from io.Reader, o BackupOptions) (Summary, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return Summary{}, err
	}
	defer input.Close()
	defer output.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		// restic takes the end of its input for success, so after an error the input stays open until restic has gone.
		if _, err := io.Copy(input, from); err != nil {
			cancel(err)
		} else {
			input.Close()
		}
	}()
	return r.backup(ctx, call{args: []string{"--force", "--stdin", "--stdin-filename=" + name}, stdin: output}, o)
}

func (r *Repository) backup(ctx context.Context, c call, o BackupOptions) (Summary, error) {
	args := []string{"backup", "--json", "--tag=" + ownTag}
	if o.Host != "" {
		args = append(args, "--host="+o.Host)
	}
	for _, tag := range o.Tags {
		args = append(args, "--tag="+tag)
	}
	if o.Stored != nil {
		args = append(args, "--verbose=2")
	}
	output := &backupOutput{progress: o.Progress, stored: o.Stored}
	c.args, c.stdout, c.begun = append(args, c.args...), output, func() bool { return output.anyStored }
	err := r.runLocking(ctx, c)
	if err != nil && !errors.Is(err, ErrIncomplete) {
		return Summary{}, err
	}
	if output.summary.Snapshot == "" {
		return Summary{}, errors.New("restic backup: it named no snapshot")
	}
	return output.summary, err
}

// backupOutput reads what `restic backup --json` prints.
type backupOutput struct {
	lines
	progress  func(done, total uint64)
	stored    func(path string)
	anyStored bool
	summary   Summary
}

func (b *backupOutput) Write(p []byte) (int, error) {
	b.split(p, func(line []byte) {
		var m struct {
			Summary
			Type   string `json:"message_type"`
			Done   uint64 `json:"bytes_done"`
			Total  uint64 `json:"total_bytes"`
			Action string `json:"action"`
			Item   string `json:"item"`
		}
		switch {
		case json.Unmarshal(line, &m) != nil:
		case m.Type == "summary":
			b.summary = m.Summary
		case m.Type == "verbose_status" && m.Action == "new" && b.stored != nil:
			// JSON has turned the bytes that are not UTF-8 into a character that another file's name may have.
			if !strings.HasSuffix(m.Item, "/") && !strings.ContainsRune(m.Item, utf8.RuneError) {
				b.anyStored = true
				b.stored(m.Item)
			}
		case m.Type == "status" && b.progress != nil:
			b.progress(m.Done, m.Total)
		}
	})
	return len(p), nil
}
