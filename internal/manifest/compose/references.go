package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v4"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
	"github.com/tugctl/tug/internal/validate"
)

// The limits on all the files of a load together.
const (
	maxReferences = 1_000
	// maxTotalValues counts a file each time that it is included, and a service
	// each time that it is extended.
	maxTotalValues = 300_000
	// copyDiscount is how much cheaper it is to copy a value than to load it.
	// compose-go copies a whole file for each service that extends one in it.
	copyDiscount = 50
)

// An outline is a file's size, and what it takes from elsewhere.
type outline struct {
	name     string
	values   int
	includes []types.IncludeConfig
	// services has the jobs too. Each key starts with its section, as in "jobs.NAME".
	services map[string]serviceOutline
	// pitfalls are notices of variables that do not get what they seem to.
	pitfalls []string
	owners   owners
}

type serviceOutline struct {
	values int
	// file and base are what it extends.
	file, base string
}

// add notes a document. It skips what is malformed, which the merge will report.
func (o *outline) add(top *yaml.Node) {
	var document mapping
	if top.Decode(&document) != nil {
		return
	}
	o.owners.add(document)
	entries, _ := document["include"].([]any)
	for _, entry := range entries {
		if path, ok := entry.(string); ok {
			entry = mapping{"path": path}
		}
		var include types.IncludeConfig
		if loader.Transform(entry, &include) == nil && len(include.Path) > 0 {
			o.includes = append(o.includes, include)
		}
	}
	services := mapping{}
	for _, section := range []string{"services", "jobs"} {
		entries, _ := document[section].(mapping)
		for name, entry := range entries {
			services[section+"."+name] = entry
		}
	}
	for name, service := range services {
		m, _ := service.(mapping)
		s := serviceOutline{values: o.services[name].values + countValues(service)}
		s.base, _ = m["extends"].(string)
		if extends, ok := m["extends"].(mapping); ok {
			s.file, _ = extends["file"].(string)
			s.base, _ = extends["service"].(string)
		}
		o.services[name] = s
	}
	o.pitfalls = append(o.pitfalls, environmentPitfalls(top)...)
}

func countValues(v any) int {
	count := 1
	list, _ := v.([]any)
	for _, item := range list {
		count += countValues(item)
	}
	m, _ := v.(mapping)
	for _, item := range m {
		count += 1 + countValues(item)
	}
	return count
}

// A survey follows include and extends ahead of compose-go, which reads those
// files itself and sets no limits. A missing file or a cycle is left to it.
type survey struct {
	src      *source
	outlines map[string]*outline
	// including are the files whose includes are being followed.
	including          []string
	references, values int
}

func (s *source) checkReferences() error {
	v := survey{src: s, outlines: map[string]*outline{}}
	for _, o := range s.outlines {
		if err := v.file(o, s.projectDir(), s.env); err != nil {
			return errors.New(validate.Line(err.Error()))
		}
	}
	s.referred = slices.Collect(maps.Values(v.outlines))
	return nil
}

func (v *survey) count(values int) error {
	if v.values += values; v.values > maxTotalValues {
		return fmt.Errorf("with include and extends followed, the files have more than %d values; split the project", maxTotalValues)
	}
	return nil
}

// file surveys a file of the project whose folder and variables are dir and env.
func (v *survey) file(o *outline, dir string, env types.Mapping) error {
	if err := v.count(o.values); err != nil {
		return err
	}
	v.src.usage.pitfalls = append(v.src.usage.pitfalls, o.pitfalls...)
	for _, include := range o.includes {
		if err := v.include(include, dir, env); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.services)) {
		if err := v.extends(o, name, dir, env); err != nil {
			return err
		}
	}
	return nil
}

func (v *survey) include(include types.IncludeConfig, dir string, env types.Mapping) error {
	ownDir := filepath.Dir(within(dir, v.expand(include.Path[0], env)))
	if include.ProjectDirectory != "" {
		ownDir = within(dir, v.expand(include.ProjectDirectory, env))
	}
	envFiles := dotEnvIn(ownDir)
	if len(include.EnvFile) > 0 {
		envFiles = nil
		for _, path := range include.EnvFile {
			envFiles = append(envFiles, within(dir, v.expand(path, env)))
		}
	}
	own := source{env: env.Clone(), text: v.src.text, usage: v.src.usage, cwd: v.src.projectDir()}
	err := own.addVariables(envFiles)
	if v.src.text = own.text; err != nil {
		return err
	}

	for _, path := range include.Path {
		if path = within(dir, v.expand(path, env)); slices.Contains(v.including, path) {
			continue
		}
		if v.references++; v.references > maxReferences || len(v.including) == yamlfile.MaxDepth {
			return fmt.Errorf("include: there are more than %d, or they nest more than %d deep; use fewer files",
				maxReferences, yamlfile.MaxDepth)
		}
		o, err := v.read(path)
		if err != nil {
			return err
		}
		v.including = append(v.including, path)
		if err := v.file(o, ownDir, own.env); err != nil {
			return err
		}
		v.including = v.including[:len(v.including)-1]
	}
	return nil
}

func (v *survey) extends(o *outline, name, dir string, env types.Mapping) (err error) {
	type step struct {
		file *outline
		name string
	}
	seen := map[step]bool{}
	section, ownName, _ := strings.Cut(name, ".")
	for service := o.services[name]; service.base != ""; {
		cost := 0
		if service.file != "" {
			path := within(dir, v.expand(service.file, env))
			_, known := v.outlines[path]
			if o, err = v.read(path); err != nil {
				return err
			}
			section = "services" // In another file, compose-go looks nowhere else.
			if dir, cost = filepath.Dir(path), o.values; known {
				cost /= copyDiscount
			}
		}
		next := step{o, section + "." + v.expand(service.base, env)}
		if seen[next] {
			break
		}
		if seen[next] = true; len(seen) > yamlfile.MaxDepth {
			return fmt.Errorf("%s: extends: the chain is more than %d long; shorten it", ownName, yamlfile.MaxDepth)
		}
		service = o.services[next.name]
		if err := v.count(cost + service.values); err != nil {
			return err
		}
	}
	return nil
}

// read holds a file to the limits on one file.
func (v *survey) read(path string) (*outline, error) {
	if o := v.outlines[path]; o != nil {
		return o, nil
	}
	var o *outline
	text, err := yamlfile.ReadFile(path)
	if err == nil {
		o, err = scanYAML(text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	v.outlines[path] = cmp.Or(o, &outline{})
	return v.outlines[path], nil
}

// expand interpolates quietly, since the merge will report what is wrong.
func (v *survey) expand(text string, env types.Mapping) string {
	if v.src.text.charge(text); v.src.text.exhausted() {
		return text
	}
	expanded, err := template.SubstituteWithOptions(text, v.src.text.meter(env.Resolve), template.WithoutLogging)
	if err != nil {
		return text
	}
	return expanded
}
