package compose

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/compose-spec/compose-go/v2/template"
	"go.yaml.in/yaml/v4"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
)

var errTooMuchText = fmt.Errorf("aliases and variables expand to more than %d MiB of text; use fewer or smaller ones", yamlfile.MaxText>>20)

// scanYAML checks a file's syntax and size without expanding anything, and
// returns its outline.
func scanYAML(text []byte) (*outline, error) {
	documents, values, err := yamlfile.Parse(text)
	if err != nil {
		return nil, err
	}
	o := &outline{services: map[string]serviceOutline{}, values: values}
	for _, top := range documents {
		if top.Kind != yaml.MappingNode {
			return nil, fmt.Errorf(`line %d: the document is not a mapping; start it with "services:"`, top.Line)
		}
		var named struct{ Name string }
		if err := top.Decode(&named); err != nil {
			return nil, yamlfile.SyntaxError(err, text)
		}
		o.name = cmp.Or(named.Name, o.name)
		o.add(top)
	}
	return o, nil
}

// A budget counts the text that a load has produced.
type budget int64

func (b *budget) exhausted() bool { return *b > yamlfile.MaxText }

// charge counts text that is about to be interpolated, which takes a pass over
// a line for each variable in it.
func (b *budget) charge(text string) {
	for line := range strings.Lines(text) {
		*b += budget(len(line)) * budget(1+strings.Count(line, "${"))
	}
}

// meter charges for each variable's value. Past the limit all are blank, which
// ends any growth; the caller must then fail.
func (b *budget) meter(lookup template.Mapping) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, ok := lookup(name)
		if *b += budget(len(value)); b.exhausted() {
			return "", true
		}
		return value, ok
	}
}

// substitute interpolates text. Its errors do not quote text, which may be a password.
func (b *budget) substitute(text string, lookup template.Mapping) (string, error) {
	if b.charge(text); b.exhausted() {
		return "", errTooMuchText
	}
	text, err := template.Substitute(text, b.meter(lookup))
	if _, ok := errors.AsType[*template.InvalidTemplateError](err); ok {
		return "", errors.New(`"${" does not start a variable; write ${NAME}, or "$$" for a dollar sign`)
	}
	return text, err
}
