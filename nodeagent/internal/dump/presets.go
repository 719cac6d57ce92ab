package dump

import (
	"bytes"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

var (
	//go:embed scripts/common.sh
	commonScript string
	//go:embed scripts/postgres.sh
	postgresScript string
	//go:embed scripts/mysql.sh
	mysqlScript string
	//go:embed scripts/watch.sh
	watchScript string
	//go:embed scripts/identify.sh
	identifyScript string
)

// The scripts' exit codes, besides 0 and 1.
const (
	exitGaveWay = 75
	exitNotYet  = 76
	// A shell and Docker give these for a program that they cannot run.
	exitNotExecutable = 126
	exitNotFound      = 127
	exitKilled        = 137
)

// identify prints the name of the preset that knows a container's image, if one does.
var identify = []string{"sh", "-c", identifyScript, "tug"}

// trailer is the last line of a preset's dump.
const trailer = "\n-- tug: end of dump\n"

// A preset is a bash script for the official images of a database. It has these functions:
//
//	take MOUNT...       writes a dump. A mount is its target, after "+" if the dump stands for it, and else "-".
//	load COMMAND...     makes a data directory from the dump on its input, with the flags of the service's command.
//	load_into MOUNT... -- COMMAND...  does so only if the data directory is on a mount that is marked "+".
//	has_data COMMAND... fails unless the entrypoint would find a database.
//	serves              queries the server, and exits with exitNotYet while it may still be starting.
type preset struct {
	script string
	// servers are the names of the server's program.
	servers []string
}

var presets = map[string]preset{
	"postgres": {postgresScript, []string{"postgres"}},
	"mysql":    {mysqlScript, []string{"mysqld", "mariadbd"}},
}

func presetNamed(name string) (preset, error) {
	p, known := presets[name]
	if !known {
		return p, fmt.Errorf("this agent does not know the preset %q; upgrade tugd", name)
	}
	return p, nil
}

// call returns the command that calls one of the script's functions.
func (p preset) call(function string, arguments ...string) []string {
	return append([]string{"bash", "-c", commonScript + p.script + `"$@"`, "tug", function}, arguments...)
}

// startsPlainly reports whether a service's command is the server with its flags, which load must know.
func (p preset) startsPlainly(spec *tugv1.ContainerSpec) bool {
	command := spec.GetCommand().GetValues()
	return spec.GetEntrypoint() == nil &&
		(len(command) == 0 || strings.HasPrefix(command[0], "-") || slices.Contains(p.servers, command[0]))
}

// tally counts a stream, and keeps enough of its end to find the trailer.
type tally struct {
	size int64
	end  []byte
}

func (t *tally) Write(p []byte) (int, error) {
	t.size += int64(len(p))
	t.end = append(t.end, p[max(0, len(p)-len(trailer)):]...)
	t.end = t.end[max(0, len(t.end)-len(trailer)):]
	return len(p), nil
}

func (t *tally) hasTrailer() bool { return bytes.Equal(t.end, []byte(trailer)) }
