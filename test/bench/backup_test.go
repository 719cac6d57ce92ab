package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	backupRounds   = 3
	backupFiles    = 128
	backupFileSize = 16 << 20
)

const backupProject = `
services:
  app: {image: app:1, command: [tally, /data], volumes: [data:/data]}
volumes: {data: {}}
`

// BenchmarkBackup backs up 2 GB under a writer, into a repository on the same disk that has none of it yet. The data
// does not compress, so restic is at its fastest.
func BenchmarkBackup(b *testing.B) {
	c := cluster.Start(b, 1)
	n := c.Nodes[0]
	repositories, parked := filepath.Join(n.Dir, "backups"), filepath.Join(n.Dir, "files")
	c.InitBackups(repositories)
	writeRandomFiles(b, parked)

	tug, alone, paused := figures.Times("tugctl backup run"), figures.Times("restic alone"), figures.Times("The writer's pause")
	for round := range backupRounds {
		project := fmt.Sprint("round", round)
		c.Deploy(project, backupProject)
		// This creates the repository, which is not timed for restic either.
		c.Run("backup", "run", "-p", project)
		data, err := n.Docker.VolumeInspect(b.Context(), "tug_"+project+"_data")
		must(b, err)
		files := filepath.Join(data.Mountpoint, "files")
		must(b, os.Rename(parked, files))

		alone.AddTime(resticAlone(b, filepath.Join(n.Dir, "alone"), data.Mountpoint))
		tug.AddTime(fromRest(func() { c.Run("backup", "run", "-p", project) }))
		var list tugv1.ListBackupsResponse
		c.JSON(&list, "backup", "ls", "-p", project)
		newest := list.Backups[0]
		if newest.Method != tugv1.BackupMethod_BACKUP_METHOD_INSTANT || newest.Size < backupFiles*backupFileSize {
			b.Fatalf("the backup is %v", newest)
		}
		paused.AddTime(newest.Paused.AsDuration())
		must(b, os.Rename(files, parked))
		c.Run("scale", "-p", project, "app=0")
	}
	figures.Print(b, "A backup of 2 GB under a writer", tug, alone, paused)
	figures.AtMost(b, tug, alone, 1.5)
}

func writeRandomFiles(b *testing.B, folder string) {
	must(b, os.Mkdir(folder, 0o755))
	random, content := rand.NewChaCha8([32]byte{}), make([]byte, backupFileSize)
	for i := range backupFiles {
		_, err := io.ReadFull(random, content)
		must(b, err)
		must(b, os.WriteFile(filepath.Join(folder, fmt.Sprint(i)), content, 0o644))
	}
}

// fromRest times some work, once what came before it has reached the disk.
func fromRest(work func()) time.Duration {
	syscall.Sync()
	began := time.Now()
	work()
	return time.Since(began)
}

func resticAlone(b *testing.B, repository, data string) time.Duration {
	defer os.RemoveAll(repository)
	restic := func(args ...string) {
		cmd := exec.Command("restic", args...)
		cmd.Env = append(os.Environ(), "RESTIC_PASSWORD=secret", "RESTIC_REPOSITORY="+filepath.Join(repository, "data"),
			"RESTIC_CACHE_DIR="+filepath.Join(repository, "cache"))
		if output, err := cmd.CombinedOutput(); err != nil {
			b.Fatalf("restic %s: %v\n%s", args[0], err, output)
		}
	}
	restic("init", "--repository-version=2")
	return fromRest(func() { restic("backup", data) })
}
