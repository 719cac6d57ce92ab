package compose

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
	"github.com/tugctl/tug/internal/validate"
)

// dotEnvIn returns the path of dir's .env, if it has one. A folder of that name
// is usually Python's.
func dotEnvIn(dir string) []string {
	path := filepath.Join(dir, ".env")
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		return nil
	}
	return []string{path}
}

// addVariables adds the files' variables to those that are not set yet.
func (s *source) addVariables(paths []string) error {
	vars := types.Mapping{}
	for _, path := range paths {
		if err := s.readVariables(types.EnvFile{Path: path, Required: true}, vars); err != nil {
			return err
		}
	}
	s.env.Merge(vars)
	return nil
}

// watch notes each variable that lookup is asked for.
func (s *source) watch(lookup template.Mapping) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, ok := lookup(name)
		if validate.IsVariable(name) {
			s.valued[name] = s.valued[name] || value != ""
		}
		return value, ok
	}
}

// listVariables records what the controller needs to see that a variable has gone
// blank. One that is unset in one file and set in another counts as set.
func (c *converter) listVariables() {
	blank := slices.Clone(c.report.unset)
	for _, service := range c.project.Services {
		blank = append(blank, service.Container.UnsetEnvironment...)
	}
	c.project.BlankVariables = slices.DeleteFunc(sortedSet(blank), func(name string) bool {
		return c.src.valued[name] || !validate.IsVariable(name)
	})
	for _, name := range slices.Sorted(maps.Keys(c.src.valued)) {
		if c.src.valued[name] {
			c.project.SetVariables = append(c.project.SetVariables, name)
		}
	}
	c.report.wantsSecrets = c.report.wantsSecrets || len(c.src.valued)+len(c.stored) > 0
}

// environment resolves a service's variables. Its own entries win over its files',
// as do stored secrets, and a bare name that is set nowhere is unset, even if the image has it.
func (s *source) environment(p place, service *types.ServiceConfig) (vars types.Mapping, unset []string) {
	lookup := s.watch(s.env.Resolve)
	maps.DeleteFunc(service.Environment, func(name string, _ *string) bool {
		err := s.secrets.refuse(name)
		if err != nil {
			p.at("environment").failf("%v", err)
		}
		return err != nil
	})
	own := service.Environment.Resolve(lookup)
	vars = own.ToMapping()
	for _, file := range service.EnvFiles {
		if err := s.readVariables(file, vars); err != nil {
			p.at("env_file").failf("%v", err)
		}
		p.report.wantsSecrets = true
	}
	for name := range vars {
		if _, isOwn := own[name]; !isOwn && s.secrets.variables[name] != "" {
			vars[name], _ = lookup(name)
		}
	}
	maps.Copy(vars, own.ToMapping())
	for name, value := range own {
		if value == nil {
			delete(vars, name)
			unset = append(unset, name)
		}
	}
	return vars, sortedSet(unset)
}

// labels returns a service's own labels over those of its files.
func (s *source) labels(p place, service *types.ServiceConfig) map[string]string {
	labels := types.Mapping{}
	for _, path := range service.LabelFiles {
		if err := s.readVariables(types.EnvFile{Path: path, Required: true}, labels); err != nil {
			p.at("label_file").failf("%v", err)
		}
	}
	maps.Copy(labels, service.Labels)
	return s.secrets.removeEntries(p.at("label_file"), labels)
}

// readVariables adds a file's variables to vars.
func (s *source) readVariables(file types.EnvFile, vars types.Mapping) error {
	text, err := yamlfile.ReadFile(file.Path)
	if errors.Is(err, fs.ErrNotExist) && !bool(file.Required) {
		return nil
	}
	if err == nil {
		s.text.charge(string(text))
		err = s.parseVariables(text, file.Format, vars)
	}
	if s.text.exhausted() {
		err = errTooMuchText
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	return nil
}

// dotenvCause matches the part of the parser's errors that precedes a quoted line.
var dotenvCause = regexp.MustCompile(`line \d+: (unexpected character|key cannot contain a space)`)

func (s *source) parseVariables(text []byte, format string, vars types.Mapping) error {
	switch {
	case s.text.exhausted():
		return errTooMuchText
	case format == "raw":
		s.parseRaw(string(text), vars)
		return nil
	case format != "":
		return fmt.Errorf(`%q is not a format; use "raw", or leave it out`, format)
	}
	lookup := s.text.meter(s.watch(func(name string) (string, bool) {
		if value, ok := s.env[name]; ok {
			return value, true
		}
		return vars.Resolve(name)
	}))
	// The parser misreads a bare name on a last line that has no end.
	err := dotenv.ParseWithFormat(bytes.NewReader(append(text, '\n')), "", vars, lookup, dotenv.DotEnv)
	if err == nil {
		return nil
	}
	if missing, ok := errors.AsType[*template.MissingRequiredError](err); ok {
		return missing
	}
	// For an open quote the parser names the line where the file ends.
	if _, value, ok := strings.Cut(err.Error(), "unterminated quoted value "); ok {
		before := text[:max(bytes.LastIndex(text, []byte(value)), 0)]
		return fmt.Errorf("line %d: unterminated quoted value; close the quote", 1+bytes.Count(before, []byte("\n")))
	}
	if cause := dotenvCause.FindString(err.Error()); cause != "" {
		return fmt.Errorf("%s; write each line as NAME=VALUE, in UTF-8", cause)
	}
	return errors.New(`"${" in a value does not start a variable; put the value in single quotes`)
}

// parseRaw reads lines as `docker run --env-file` does: no quotes, no variables.
func (s *source) parseRaw(text string, vars types.Mapping) {
	for line := range strings.SplitSeq(text, "\n") {
		line = strings.TrimLeft(line, " \t")
		if line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(line, "=")
		if !ok {
			value, ok = s.env[name]
		}
		if ok {
			vars[name] = value
		}
	}
}
