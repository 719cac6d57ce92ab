package images

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const pythonProgram = "/usr/bin/python3"

// Python runs its command as a script. It has as much of the standard library as an HTTP client needs.
func Python(t testing.TB) *Image {
	t.Helper()
	library := filepath.Dir(Installed(t, "python3", "/usr/lib/python3.*/http"))
	l := baseLayer()
	l.programs(pythonProgram)
	for _, pattern := range []string{"*.py", "collections", "email", "encodings", "http", "importlib", "re", "urllib"} {
		found, err := filepath.Glob(filepath.Join(library, pattern))
		l.ok(err)
		for _, name := range found {
			l.tree(name)
		}
	}
	l.folder(filepath.Join(library, "lib-dynload"), 0o755)
	return l.image(t, config{Entrypoint: []string{pythonProgram, "-u", "-c"}})
}

// Django has Python with Django, Channels, WhiteNoise, psycopg2 and Uvicorn, and no app. Mount or copy one into
// /srv, from where its modules are imported, and give a command such as "python3 -m uvicorn shop:application".
func Django(t testing.TB) *Image {
	t.Helper()
	packages := []string{"python3"}
	for _, library := range []struct{ pkg, module string }{
		{"python3-django", "django"},
		{"python3-django-channels", "channels"},
		{"python3-whitenoise", "whitenoise"},
		{"python3-psycopg2", "psycopg2"},
		{"python3-uvicorn", "uvicorn"},
	} {
		Installed(t, library.pkg, "/usr/lib/python3/dist-packages/"+library.module)
		packages = append(packages, library.pkg)
	}
	l := baseLayer()
	l.programs(pythonProgram)
	l.tree("/usr/share/zoneinfo")
	// This one is a link, which tree leaves out.
	l.copy("/usr/share/zoneinfo/UTC", "/usr/share/zoneinfo/UTC")
	l.folder("/srv", 0o755)
	l.pythonPackages(packages)
	return l.image(t, config{Env: []string{searchPath, "PYTHONPATH=/srv", "PYTHONUNBUFFERED=1"}})
}

// pythonDependency finds Python's own packages in a Depends field, and the first of any alternatives.
var pythonDependency = regexp.MustCompile(`(?:^|, )((?:lib)?python3[a-z0-9.+-]*)`)

// pythonPackages adds the modules of Debian packages, and of the Python packages that they depend on.
func (l *layer) pythonPackages(packages []string) {
	for i := 0; i < len(packages); i++ {
		// Both queries fail for a virtual package, which has no files.
		depends, _ := exec.Command("dpkg-query", "--show", "--showformat=${Depends}", packages[i]).Output()
		for _, match := range pythonDependency.FindAllStringSubmatch(string(depends), -1) {
			if !slices.Contains(packages, match[1]) {
				packages = append(packages, match[1])
			}
		}
		files, _ := exec.Command("dpkg-query", "--listfiles", packages[i]).Output()
		for name := range strings.Lines(string(files)) {
			l.pythonFile(strings.TrimSpace(name))
		}
	}
}

// pythonFile adds a file of Python's library with its bytecode, or the libraries that it loads.
func (l *layer) pythonFile(name string) {
	if info, err := os.Stat(name); err != nil || info.IsDir() || !strings.HasPrefix(name, "/usr/lib/python3") {
		return
	}
	switch filepath.Ext(name) {
	case ".po", ".mo":
		// Translations are half of Django.
	case ".so":
		l.programs(name)
	case ".py":
		l.copy(name, name)
		dir, file := filepath.Split(name)
		compiled, err := filepath.Glob(dir + "__pycache__/" + strings.TrimSuffix(file, "py") + "*.pyc")
		l.ok(err)
		for _, name := range compiled {
			l.copy(name, name)
		}
	default:
		l.copy(name, name)
	}
}
