package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/format"
	"github.com/compose-spec/compose-go/v2/interpolation"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/tree"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/tugctl/tug/internal/validate"
)

// A mapping is a YAML mapping as compose-go holds it.
type mapping = map[string]any

const (
	// maxPorts bounds the ports of all ranges, which compose-go expands one by one.
	maxPorts = 20_000
	// unreadable is the key under which a short entry that does not parse carries
	// its error, until it can be reported with its service's name.
	unreadable = "x-#unreadable"
)

var (
	errTooManyPorts = fmt.Errorf("ports: the files publish more than %d; make the ranges smaller", maxPorts)
	errWrongType    = errors.New("a value has the wrong type; check the files with `docker compose config`")
)

// merged is all the files as one: included, extended, overridden and
// interpolated, with short syntax made long, and paths made absolute or marked.
type merged struct {
	top mapping

	report *report
	src    *source
	ports  int
	// written is the value being cast, before its interpolation.
	written string
	// lookup finds the variables of the file that has that value.
	lookup template.Mapping
}

func merge(ctx context.Context, src *source, name string, r *report) (*merged, error) {
	m := &merged{report: r, src: src}
	// compose-go stops at the first key that breaks its schema, so checkKeys and
	// checkSchema do that job later. Unchecked, a value of the wrong type can make
	// it panic; only then is its own check asked for the cause.
	err := m.load(ctx, src, name, false)
	if errors.Is(err, errWrongType) {
		m.ports = 0
		err = cmp.Or(m.load(ctx, src, name, true), err)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case src.text.exhausted():
		return nil, errTooMuchText
	case m.ports > maxPorts:
		return nil, errTooManyPorts
	case err != nil:
		return nil, loadError(err, src)
	}
	return m, nil
}

func (m *merged) load(ctx context.Context, src *source, name string, checkSchema bool) (err error) {
	defer func() {
		if recover() != nil {
			err = errWrongType
		}
	}()
	details := types.ConfigDetails{WorkingDir: src.projectDir(), ConfigFiles: src.files, Environment: src.env}
	m.top, err = loader.LoadModelWithContext(ctx, details, func(o *loader.Options) {
		o.SetProjectName(name, true)
		o.SkipValidation = !checkSchema
		// Normalizing would add keys that nobody wrote, and hide which volumes have a name.
		o.SkipNormalization = true
		o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) {
			if err := ctx.Err(); err != nil {
				return "", err
			}
			m.written, m.lookup = text, src.usage.watchValue(text, lookup)
			return src.text.substitute(text, m.lookup)
		}
		// A cast is the one hook that sees a value as written, in included files too.
		casts := map[tree.Path]interpolation.Cast{
			"services.*.environment.[]":    m.seeVariable,
			"services.*.ports.[]":          m.seePort,
			"services.*.ports.[].mode":     m.seePortMode,
			"services.*.volumes.[]":        m.seeMount,
			"services.*.volumes.[].source": m.seeHostPath,
			"volumes.*.driver_opts.device": m.seeHostPath,
		}
		for path, cast := range maps.Clone(casts) {
			if key, ok := strings.CutPrefix(string(path), "services."); ok {
				casts[tree.Path("jobs."+key)] = cast
			}
		}
		for _, key := range []string{"environment.[]", "volumes.[]", "volumes.[].source"} {
			casts[tree.Path("services.*.pre_start.[]."+key)] = casts[tree.Path("services.*."+key)]
		}
		for path, cast := range o.Interpolate.TypeCastMapping {
			casts[path] = src.secrets.guard(cast)
		}
		o.Interpolate.TypeCastMapping = casts
	})
	return err
}

var (
	// The places that compose-go's errors start with: a key, or a file.
	keyError  = regexp.MustCompile(`^(?:error while interpolating )?(?:(?:services|jobs)\.([^.: ]+)\.?)?([\w.\[\]-]*):? (.*)`)
	fileError = regexp.MustCompile(`^(?:validating|failed to parse) (.+?): (?:yaml: construct errors: line \d+: )?(.*)`)

	plainWords = strings.NewReplacer(
		"unexpected type map[string]interface {}", `the entry is a mapping; write "- NAME=VALUE", or drop the dashes`,
		"failed to cast to expected type: ", "",
		"a array", "a list",
		"strconv.Atoi: parsing ", "", "strconv.ParseInt: parsing ", "", "strconv.ParseFloat: parsing ", "",
		": value out of range", " is too large; write a smaller number",
		`": invalid syntax`, `" is not a number`,
	)
)

// loadError lays compose-go's error out as problems, each with its place.
func loadError(err error, src *source) error {
	var problems validate.Problems
	text := plainWords.Replace(err.Error())
	if strings.HasPrefix(text, "error while interpolating ") || strings.HasPrefix(text, "services.") || strings.HasPrefix(text, "jobs.") {
		for line := range strings.SplitSeq(text, "\n") {
			if match := keyError.FindStringSubmatch(line); match != nil {
				where := place{owner: match[1], path: strings.ReplaceAll(match[2], ".[]", "")}
				problems.Addf(where.String(), "%s", match[3])
			}
		}
		if err := problems.Err(); err != nil {
			return err
		}
	}
	text = strings.Join(strings.Fields(text), " ")
	if match := fileError.FindStringSubmatch(text); match != nil {
		problems.Addf(match[1], "%s", match[2])
		return problems.Err()
	}
	var names []string
	for _, file := range src.files {
		names = append(names, file.Filename)
	}
	problems.Addf(strings.Join(names, " or "), "%s", text)
	return problems.Err()
}

// seeVariable notes a bare name, which compose-go fills in without a lookup.
func (m *merged) seeVariable(entry string) (any, error) {
	if validate.IsVariable(entry) {
		m.lookup(entry)
	}
	return entry, nil
}

func (m *merged) seePort(entry string) (any, error) {
	if m.ports > maxPorts {
		return nil, errTooManyPorts
	}
	ports, err := types.ParsePortConfig(entry)
	if err != nil {
		problem := fmt.Sprintf("%q: %v; write [[IP:]HOST_PORT:]PORT[/PROTOCOL]", entry, err)
		return mapping{"target": 0, "published": entry, unreadable: problem}, nil
	}
	if m.ports += len(ports); m.ports > maxPorts {
		return nil, errTooManyPorts
	}
	return entry, nil
}

func (m *merged) seePortMode(mode string) (any, error) {
	if mode != "host" {
		m.report.notice("ports.mode: ignored; a port always answers on the nodes that run its service")
	}
	return mode, nil
}

var mountOptions = append([]string{"ro", "rw", "nocopy", "z", "Z"}, format.Propagations...)

func (m *merged) seeMount(entry string) (any, error) {
	mount, err := format.ParseVolume(entry)
	if err != nil {
		problem := fmt.Sprintf("%v; write SOURCE:TARGET[:OPTIONS]", err)
		return mapping{"type": types.VolumeTypeVolume, "target": entry, unreadable: problem}, nil
	}
	if options, ok := strings.CutPrefix(entry, mount.Source+":"+mount.Target+":"); ok {
		for option := range strings.SplitSeq(options, ",") {
			if !slices.Contains(mountOptions, option) {
				m.report.notice(fmt.Sprintf("volumes: %s: the option %q is ignored; use one of %s",
					entry, option, strings.Join(mountOptions, ", ")))
			}
		}
	}
	return m.mark(mount.Source) + strings.TrimPrefix(entry, mount.Source), nil
}

func (m *merged) seeHostPath(source string) (any, error) { return m.mark(source), nil }
