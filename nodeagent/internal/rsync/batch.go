package rsync

import (
	"cmp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	// A run of its own is worth it for each runSize bytes, up to maxRuns or the number of CPUs.
	runSize = 32 << 20
	maxRuns = 4
	// fileCost is how many bytes take as long as one more file does.
	fileCost = 64 << 10
	// minBlock is a database's page: a larger block resends its neighbours. It grows only to keep a file within maxBlocks.
	minBlock, maxBlock = 8 << 10, 128 << 10
	maxBlocks          = 256 << 10
)

// batch is the work of one run of rsync.
type batch struct {
	// Paths are inside the tree. The top directory is in a batch of its own.
	Paths []string
	// InDirectory is false if the tree is one file.
	InDirectory bool
	// Sparse makes holes of zeros. It slows rsync down several times, so it is only for files that have holes.
	Sparse bool
	// Largest is the size of the largest file.
	Largest int64

	cost int64
}

// batches shares files out among runs that take about as long as each other.
func batches(files []group, inDirectory bool) []batch {
	var dense, sparse []group
	var alone []batch
	for _, names := range files {
		switch {
		case inDirectory && names[0].Path == top:
			alone = []batch{{InDirectory: true, Paths: []string{top}}}
		case names[0].hasHoles():
			sparse = append(sparse, names)
		default:
			dense = append(dense, names)
		}
	}
	return slices.Concat(alone,
		share(dense, batch{InDirectory: inDirectory}), share(sparse, batch{InDirectory: inDirectory, Sparse: true}))
}

func share(files []group, empty batch) []batch {
	var total int64
	for _, names := range files {
		total += names[0].Size + fileCost
	}
	runs := slices.Repeat([]batch{empty}, min(len(files), int(total/runSize)+1, maxRuns, runtime.GOMAXPROCS(0)))
	slices.SortStableFunc(files, func(a, b group) int { return cmp.Compare(b[0].Size, a[0].Size) })
	for _, names := range files {
		least := &runs[0]
		for i := range runs {
			if runs[i].cost < least.cost {
				least = &runs[i]
			}
		}
		least.cost += names[0].Size + fileCost
		least.Largest = max(least.Largest, names[0].Size)
		for _, e := range names {
			least.Paths = append(least.Paths, e.Path)
		}
	}
	return runs
}

// options are those that both ends of a run must have.
func (b batch) options() []string {
	block := int64(minBlock)
	for block < maxBlock && b.Largest/block > maxBlocks {
		block *= 2
	}
	options := []string{
		"--links", "--perms", "--times", "--owner", "--group", "--numeric-ids", "--devices", "--specials", "--hard-links",
		"--acls", "--xattrs", "--xattrs", // The second includes rsync's own, which a container's rsync may have set.
		"--ignore-times", "--modify-window=-1", "--inplace", "--block-size=" + strconv.FormatInt(block, 10),
	}
	for _, pattern := range localXattrs {
		options = append(options, "--filter=-x "+pattern)
	}
	if b.InDirectory {
		options = append(options, "--relative", "--dirs")
	}
	if b.Sparse {
		options = append(options, "--sparse")
	}
	return options
}

// fileList returns the paths for --files-from. The prefix keeps a name that starts with "#" from being a comment.
func fileList(paths []string) *strings.Reader {
	var list strings.Builder
	for _, path := range paths {
		list.WriteString("./" + path + "\x00")
	}
	return strings.NewReader(list.String())
}
