package pipes

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// ownListeners returns the addresses at which a container that shares its network listens on a port. It fails if anything
// else there listens on that port, such as one of the node's own programs.
func ownListeners(c *engine.Entrance, port uint16) (addresses []string, err error) {
	folder := procfs.Find(c.ID, c.Pid)
	if folder == "" {
		return nil, procfs.ErrNoProcess
	}
	own := openFiles(c.ID)
	for _, table := range []string{"tcp", "tcp6"} {
		found, err := listeners(folder+"/net/"+table, port)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		for socket, address := range found {
			switch {
			case !own[socket]:
				return nil, fmt.Errorf("it shares its network, and port %d there is not its own", port)
			case address.IsUnspecified() && address.Is4():
				addresses = append(addresses, "127.0.0.1")
			case address.IsUnspecified():
				addresses = append(addresses, "::1", "127.0.0.1")
			default:
				addresses = append(addresses, address.Unmap().String())
			}
		}
	}
	return addresses, nil
}

// openFiles returns what a container's processes have open, in the words of /proc, such as "socket:[7]".
func openFiles(id string) map[string]bool {
	open := map[string]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		// A process or a file that has gone meanwhile has nothing to add.
		if cgroups, _ := os.ReadFile(process + "/cgroup"); !bytes.Contains(cgroups, []byte(id)) {
			continue
		}
		descriptors, _ := filepath.Glob(process + "/fd/*")
		for _, descriptor := range descriptors {
			file, _ := os.Readlink(descriptor)
			open[file] = true
		}
	}
	return open
}

// listeners reads one of the kernel's tables of TCP sockets, and returns the address of each that listens on the port.
func listeners(table string, port uint16) (map[string]netip.Addr, error) {
	const local, state, inode, listening = 1, 3, 9, "0A"
	file, err := os.Open(table)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	found, suffix, lines := map[string]netip.Addr{}, fmt.Sprintf(":%04X", port), bufio.NewScanner(file)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != listening || !strings.HasSuffix(fields[local], suffix) {
			continue
		}
		words, err := hex.DecodeString(strings.TrimSuffix(fields[local], suffix))
		if err != nil {
			return nil, err
		}
		// Each four bytes of the address are printed as a number of this machine's.
		for i := 0; i+4 <= len(words); i += 4 {
			binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
		}
		found["socket:["+fields[inode]+"]"], _ = netip.AddrFromSlice(words)
	}
	return found, lines.Err()
}
