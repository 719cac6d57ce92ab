// Package version says which build of Tug is running.
package version

import "runtime/debug"

// stamped is set at link time, with -X github.com/tugctl/tug/internal/version.stamped=VERSION.
var stamped string

// String returns the version given to the linker, or else the module's, as the Go toolchain recorded it.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
