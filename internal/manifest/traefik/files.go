package traefik

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v4"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
)

// maxFiles bounds what is looked at in a file provider's folder.
const maxFiles = 1000

// Mount is a file or folder in Traefik's container. With no field set, it cannot be read from here.
type Mount struct {
	// Local is its path on this machine.
	Local string
	// Content is that of a file which the project has in its text.
	Content string
	// Secret is the project's secret that it holds.
	Secret string
}

var (
	errHidden    = errors.New("it is in a volume or on a node")
	errNotMount  = fmt.Errorf("nothing is mounted there: %w", fs.ErrNotExist)
	configSuffix = []string{".toml", ".yaml", ".yml"}
)

// locate returns what is at a path of Traefik's container.
func (t *translator) locate(name string) (Mount, error) {
	name = path.Join("/", name)
	for dir := name; dir != "/"; dir = path.Dir(dir) {
		switch m, ok := t.Mounts[dir]; {
		case !ok:
		case dir == name && m != Mount{}:
			return m, nil
		case m.Local != "":
			return Mount{Local: filepath.Join(m.Local, strings.TrimPrefix(name, dir))}, nil
		default:
			return Mount{}, errHidden
		}
	}
	return Mount{}, errNotMount
}

func (t *translator) readFile(name string) ([]byte, error) {
	switch m, err := t.locate(name); {
	case err != nil:
		return nil, err
	case m.Local != "":
		return yamlfile.ReadFile(m.Local)
	case m.Content != "":
		return yamlfile.Read(strings.NewReader(m.Content))
	}
	return nil, errHidden
}

// configFiles lists the files of a configuration in and below a folder of Traefik's container.
func (t *translator) configFiles(dir string) (names []string, err error) {
	dir = path.Join("/", dir)
	roots := []string{dir}
	for target := range t.Mounts {
		if strings.HasPrefix(target, dir+"/") {
			roots = append(roots, target)
		}
	}
	seen := 0
	for _, root := range roots {
		m, err := t.locate(root)
		switch {
		case errors.Is(err, errNotMount) && len(roots) > 1:
		case err != nil:
			return nil, err
		case m.Local == "" || path.Ext(root) != "" && root != dir && !isFolder(m.Local):
			names = append(names, root)
		default:
			if err := fs.WalkDir(os.DirFS(m.Local), ".", func(name string, _ fs.DirEntry, err error) error {
				if seen++; seen > maxFiles {
					return fmt.Errorf("it has more than %d files", maxFiles)
				}
				names = append(names, path.Join(root, name))
				return err
			}); err != nil {
				return nil, err
			}
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(configSuffix, strings.ToLower(path.Ext(name))) })
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// readConfig returns a YAML or TOML file's keys in the form of labels. It words its own errors, since the parsers'
// may quote a hash.
func (t *translator) readConfig(name string) (settings, error) {
	text, err := t.readFile(name)
	if err != nil {
		return nil, err
	}
	var top map[string]any
	if strings.EqualFold(path.Ext(name), ".toml") {
		err = toml.Unmarshal(text, &top)
	} else {
		err = yaml.Unmarshal(text, &top)
	}
	if err != nil {
		return nil, errors.New("it is not plain YAML or TOML")
	}
	found := settings{}
	for _, key := range slices.Sorted(maps.Keys(top)) {
		flatten(key, top[key], func(key, value string) {
			if strings.Contains(key+value, "{{") && !strings.HasSuffix(strings.ToLower(key), "defaultrule") {
				err = errors.New("it is a template")
			}
			found[strings.ToLower(key)] = setting{t.Proxy.Name, name + ": " + key, value}
		})
	}
	return found, err
}

func flatten(key string, value any, add func(key, value string)) {
	switch v := value.(type) {
	case nil:
		add(key, "")
	case map[string]any:
		if len(v) == 0 {
			add(key, "true")
		}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			flatten(key+"."+name, v[name], add)
		}
	case map[any]any:
		named := map[string]any{}
		for name, item := range v {
			named[fmt.Sprint(name)] = item
		}
		flatten(key, named, add)
	case []any:
		// No list of mappings holds anything that a route keeps.
		var items []string
		for _, item := range v {
			items = append(items, fmt.Sprint(item))
		}
		if len(items) > 0 {
			add(key, strings.Join(items, ","))
		}
	default:
		add(key, fmt.Sprint(v))
	}
}

// readFileProvider adds the sections of the files that Traefik watches. Any of them may guard a route that
// labels define: with a router of its own, or by asking all clients for a certificate.
func (t *translator) readFileProvider() {
	at, names := t.static.settings["providers.file.directory"], []string(nil)
	var err error
	if at.value != "" {
		names, err = t.configFiles(at.value)
	} else if at = t.static.settings["providers.file.filename"]; at.value != "" {
		names = []string{at.value}
	}
	if err != nil {
		t.refuseUnread(at, at.value, err, "the file provider")
	} else if file := t.static.settings.below("providers.file"); at.value == "" && len(file) > 0 {
		t.refuse(file.first(), "the file provider has no directory or filename; %s", unsetHint)
	}
	var r reader
	for _, name := range names {
		config, err := t.readConfig(name)
		if err != nil {
			t.refuseUnread(at, name, err, "the file provider")
			continue
		}
		own := map[sectionID]*section{}
		for _, key := range config.keys() {
			// A key with one or two words is an empty heading.
			if strings.Count(key, ".") > 1 {
				addSetting(&r, own, section{sectionID: sectionID{provider: fileProvider}}, key, config[key])
			}
		}
		for id, s := range own {
			t.sections[id] = append(t.sections[id], s)
		}
	}
	t.report(&r)
}

// refuseUnread takes what a user can remove to do without the file.
func (t *translator) refuseUnread(at setting, name string, cause error, removable string) {
	t.refuse(at, "%s may hold guards, and cannot be read (%v); mount a plain copy from a relative path, "+
		"or put any guards that it has in labels and remove %s", name, cause, removable)
}
