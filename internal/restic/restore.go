package restic

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"
)

// RestoreOptions choose how to restore.
type RestoreOptions struct {
	// Verify reads the files again, and compares them with the snapshot.
	Verify bool
}

// Restore writes the snapshot's path /P to TARGET/P. It fails if anything could not be restored.
// Holes stay holes from restic 0.15 on. Like all that only reads, it takes no lock, and so none can hold it up.
func (r *Repository) Restore(ctx context.Context, snapshot, target string, o RestoreOptions) error {
	args := []string{"restore", "--no-lock", "--target=" + target}
	if RestoresHoles(ctx) {
		args = append(args, "--sparse")
	}
	if o.Verify {
		args = append(args, "--verify")
	}
	return r.run(ctx, call{args: append(args, "--", snapshot), strict: true})
}

// RestoresHoles reports whether this machine's restic restores sparse files as such.
func RestoresHoles(ctx context.Context) bool {
	v, err := installed(ctx)
	return err == nil && v.has(withSparse)
}

// Dump writes one file of a snapshot. After an error, what has been written is not whole.
func (r *Repository) Dump(ctx context.Context, snapshot, path string, to io.Writer) error {
	// os/exec's own pipe would be closed stopGrace after restic has ended, and a database may take longer to read on.
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	copied := make(chan error, 1)
	go func() {
		defer output.Close()
		_, err := io.Copy(to, output)
		copied <- err
	}()
	err = r.run(ctx, call{args: []string{"dump", "--no-lock", "--quiet", "--", snapshot, path}, stdout: input})
	input.Close()
	return cmp.Or(<-copied, err)
}

var patternEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// Literal returns the pattern that matches an absolute path, whatever characters it has.
func Literal(path string) string { return patternEscaper.Replace(path) }
