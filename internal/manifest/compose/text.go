package compose

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/template"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on input. They are far above real use, and keep a load quick.
const (
	maxFileSize = 1 << 20
	// maxValues and maxDepth count what a file holds once its aliases are expanded.
	maxValues = 100_000
	maxDepth  = 64
	// The cost of one anchor's aliases, and of one mapping's keys, is quadratic.
	maxAliases     = 5_000
	maxMappingKeys = 10_000
	// maxText bounds all values and variables of a load, once expanded.
	maxText = 16 << 20
)

var errTooMuchText = fmt.Errorf("aliases and variables expand to more than %d MiB of text; use fewer or smaller ones", maxText>>20)

// readFile is readText for a file. Its errors leave the path to the caller.
func readFile(path string) (text []byte, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		text, err = readText(f)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return text, err
}

// readText returns UTF-8 with LF line ends, from that or from what Windows saves.
func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB; split it, or check that it is the right file", maxFileSize>>20)
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}

// scanYAML checks a file's syntax and size without expanding anything, and
// returns its outline.
func scanYAML(text []byte) (*outline, error) {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: not UTF-8 text; save the file as UTF-8", number)
		}
	}
	var size yamlSize
	o := &outline{services: map[string]serviceOutline{}}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			o.values = size.values
			return o, nil
		} else if err != nil {
			return nil, syntaxError(err, text)
		}
		if err := size.add(&document, 0, false); err != nil {
			return nil, err
		}
		top := document.Content[0]
		if top.Kind != yaml.MappingNode {
			return nil, fmt.Errorf(`line %d: the document is not a mapping; start it with "services:"`, top.Line)
		}
		var named struct{ Name string }
		if err := top.Decode(&named); err != nil {
			return nil, syntaxError(err, text)
		}
		o.name = cmp.Or(named.Name, o.name)
		o.add(top)
	}
}

// syntaxError names the line, and an invisible cause near it if there is one.
func syntaxError(err error, text []byte) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok || e.Mark.Line == 0 {
		return err
	}
	cause := e.Message
	if e.ContextMark.Line != 0 && e.ContextMark.Line != e.Mark.Line {
		cause += fmt.Sprintf(", %s from line %d", e.ContextMsg, e.ContextMark.Line)
	}
	lines := strings.Split(string(text), "\n")
	for n := min(e.Mark.Line, len(lines)); n >= max(e.Mark.Line-1, 1); n-- {
		if line := lines[n-1]; strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			return fmt.Errorf("line %d: invalid YAML: indented with a tab; use spaces", n)
		} else if strings.Contains(line, "\u00a0") {
			cause += fmt.Sprintf("; line %d has a no-break space, so retype its spaces", n)
		}
	}
	return fmt.Errorf("line %d: invalid YAML: %s", e.Mark.Line, cause)
}

// yamlSize counts a file's nodes as they would be expanded, up to the limits.
type yamlSize struct{ values, aliases int }

func (s *yamlSize) add(n *yaml.Node, depth int, aliased bool) error {
	s.values++
	if n.Kind == yaml.AliasNode && !aliased {
		s.aliases++
	}
	switch {
	case s.values > maxValues:
		return fmt.Errorf("line %d: with its aliases expanded, the file has more than %d values; simplify it", n.Line, maxValues)
	case depth > maxDepth:
		return fmt.Errorf("line %d: nested more than %d deep, or an anchor contains itself; flatten it", n.Line, maxDepth)
	case s.aliases > maxAliases:
		return fmt.Errorf("line %d: the file has more than %d aliases; merge them into fewer", n.Line, maxAliases)
	case n.Kind == yaml.MappingNode && len(n.Content) > 2*maxMappingKeys:
		return fmt.Errorf("line %d: a mapping has more than %d keys; make it smaller", n.Line, maxMappingKeys)
	case n.Kind == yaml.AliasNode:
		return s.add(n.Alias, depth+1, true)
	}
	for _, child := range n.Content {
		if err := s.add(child, depth+1, aliased); err != nil {
			return err
		}
	}
	if n.Kind == yaml.MappingNode && !aliased {
		return checkUniqueKeys(n)
	}
	return nil
}

func checkUniqueKeys(n *yaml.Node) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		if line, seen := lines[key.Value]; seen {
			return fmt.Errorf("line %d: the key %q is already on line %d; merge the two", key.Line, key.Value, line)
		}
		lines[key.Value] = key.Line
	}
	return nil
}

// A budget counts the text that a load has produced.
type budget int64

func (b *budget) exhausted() bool { return *b > maxText }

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
