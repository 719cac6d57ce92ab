// Package yamlfile reads files as people save them, and parses YAML within limits.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on input. They are far above real use, and keep a load quick.
const (
	MaxSize = 1 << 20
	// maxValues and MaxDepth count what a file holds once its aliases are expanded.
	maxValues = 100_000
	MaxDepth  = 64
	// The cost of one anchor's aliases, and of one mapping's keys, is quadratic.
	MaxAliases     = 5_000
	MaxMappingKeys = 10_000
	// MaxText bounds all values and variables of a load, once expanded. Loaders enforce it.
	MaxText = 16 << 20
)

// ReadFile is Read for a file. Its errors leave the path to the caller.
func ReadFile(path string) (text []byte, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		text, err = Read(f)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return text, err
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns UTF-8 with LF line ends, from that or from what other systems save.
func Read(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxSize+1))
	if len(text) > MaxSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB; split it, or check that it is the right file", MaxSize>>20)
	}
	return []byte(lineEnds.Replace(string(text))), err
}

// Parse checks a file's syntax and size without expanding anything. It returns the
// top node of each document, and how many values they hold once expanded.
func Parse(text []byte) (documents []*yaml.Node, values int, err error) {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, 0, fmt.Errorf("line %d: not UTF-8 text; save the file as UTF-8", number)
		}
	}
	var size yamlSize
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, size.values, nil
		} else if err != nil {
			return nil, 0, SyntaxError(err, text)
		}
		if err := size.add(&document, 0, false); err != nil {
			return nil, 0, err
		}
		documents = append(documents, document.Content[0])
	}
}

// bareSchedule matches a value that starts with a character that YAML reserves, as a cron schedule may.
var bareSchedule = regexp.MustCompile(`[:\-\[,] *(@|\*[ /])`)

// SyntaxError names the line, and an invisible cause near it if there is one.
func SyntaxError(err error, text []byte) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok || e.Mark.Line == 0 {
		return err
	}
	cause := e.Message
	if e.ContextMark.Line != 0 && e.ContextMark.Line != e.Mark.Line {
		cause += fmt.Sprintf(", %s from line %d", e.ContextMsg, e.ContextMark.Line)
	}
	lines := strings.Split(string(text), "\n")
	// The parser may notice a fault only at the next line that has content.
	first := max(min(e.Mark.Line, len(lines))-1, 1)
	for first > 1 && (strings.TrimSpace(lines[first-1]) == "" || strings.HasPrefix(strings.TrimSpace(lines[first-1]), "#")) {
		first--
	}
	for n := min(e.Mark.Line, len(lines)); n >= first; n-- {
		if line := lines[n-1]; strings.HasPrefix(line, "```") {
			return fmt.Errorf("line %d: invalid YAML: a Markdown fence; remove the lines of backticks", n)
		} else if strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			return fmt.Errorf("line %d: invalid YAML: indented with a tab; use spaces", n)
		} else if strings.Contains(line, "\u00a0") {
			cause += fmt.Sprintf("; line %d has a no-break space, so retype its spaces", n)
		}
	}
	if e.Mark.Line <= len(lines) && bareSchedule.MatchString(lines[e.Mark.Line-1]) {
		cause += `; put a value such as "@daily" or "*/5 * * * *" in quotes`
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
	case depth > MaxDepth:
		return fmt.Errorf("line %d: nested more than %d deep, or an anchor contains itself; flatten it", n.Line, MaxDepth)
	case s.aliases > MaxAliases:
		return fmt.Errorf("line %d: the file has more than %d aliases; merge them into fewer", n.Line, MaxAliases)
	case n.Kind == yaml.MappingNode && len(n.Content) > 2*MaxMappingKeys:
		return fmt.Errorf("line %d: a mapping has more than %d keys; make it smaller", n.Line, MaxMappingKeys)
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
