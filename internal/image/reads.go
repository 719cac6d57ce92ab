package image

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// reads is what a Dockerfile may take from outside itself, in any of its stages.
type reads struct {
	// paths are patterns in the context. "." is all of it.
	paths  []string
	images []imageUse
}

type imageUse struct{ ref, platform string }

// variables are those that a FROM can use.
type variables map[string]string

func (v variables) Get(name string) (string, bool) { value, set := v[name]; return value, set }

func (v variables) Keys() (names []string) {
	for name := range v {
		names = append(names, name)
	}
	return names
}

func (v variables) setPlatform(prefix, platform string) {
	parts := append(strings.Split(platform, "/"), "", "")
	v[prefix+"PLATFORM"], v[prefix+"OS"], v[prefix+"ARCH"], v[prefix+"VARIANT"] = platform, parts[0], parts[1], parts[2]
}

// reader follows a Dockerfile from top to bottom.
type reader struct {
	reads
	lexer   *shell.Lex
	args    map[string]string
	globals variables
	// stages are the names so far, and platform is that of the present stage.
	stages   []string
	platform string
}

// readsOf returns what a Dockerfile reads when a daemon on one platform builds it for another.
// Its error names what keeps that from being known.
func readsOf(dockerfile []byte, args map[string]string, platform, daemonPlatform string) (reads, error) {
	parsed, err := parser.Parse(bytes.NewReader(dockerfile))
	if err != nil {
		return reads{}, err
	}
	r := reader{lexer: shell.NewLex(parsed.EscapeToken), args: args, globals: variables{}}
	r.globals.setPlatform("TARGET", platform)
	r.globals.setPlatform("BUILD", daemonPlatform)
	for name := range r.globals {
		r.globals[name] = cmp.Or(args[name], r.globals[name])
	}
	syntax, _, _, _ := parser.DetectSyntax(dockerfile)
	if syntax = cmp.Or(args["BUILDKIT_SYNTAX"], syntax); syntax != "" {
		if name, _, _ := strings.Cut(strings.ReplaceAll(contextName(syntax), "@", ":"), ":"); !strings.HasSuffix("/"+name, "/docker/dockerfile") {
			return reads{}, errors.New("its syntax is not docker/dockerfile")
		}
		r.images = append(r.images, imageUse{syntax, daemonPlatform})
	}
	for _, line := range parsed.AST.Children {
		var words []string
		for word := line.Next; word != nil; word = word.Next {
			words = append(words, word.Value)
		}
		switch command := strings.ToUpper(line.Value); command {
		case "ARG":
			err = r.declare(words)
		case "FROM":
			err = r.from(words, cmp.Or(flagValue(line, "platform"), platform))
		case "COPY", "ADD":
			err = r.copy(line, words, command == "ADD")
		case "RUN":
			err = r.mounts(line)
		case "ONBUILD":
			err = errors.New("it has ONBUILD")
		}
		if err != nil {
			return reads{}, fmt.Errorf("line %d of its Dockerfile: %w", line.StartLine, err)
		}
	}
	return r.reads, nil
}

func flagValues(line *parser.Node, name string) (values []string) {
	for _, flag := range line.Flags {
		if value, ok := strings.CutPrefix(flag, "--"+name+"="); ok {
			values = append(values, value)
		}
	}
	return values
}

func flagValue(line *parser.Node, name string) string { return cmp.Or(flagValues(line, name)...) }

func (r *reader) expand(word string) (string, error) {
	expanded, _, err := r.lexer.ProcessWord(word, r.globals)
	return expanded, err
}

// declare notes the arguments that precede the first FROM.
func (r *reader) declare(words []string) (err error) {
	if r.platform != "" {
		return nil
	}
	for _, word := range words {
		name, fallback, hasDefault := strings.Cut(word, "=")
		if given, set := r.args[name]; set {
			r.globals[name] = given
		} else if hasDefault {
			if r.globals[name], err = r.expand(fallback); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) from(words []string, platform string) (err error) {
	if len(words) == 0 {
		return errors.New("FROM names no image")
	}
	base, err := r.expand(words[0])
	if err != nil {
		return err
	}
	if r.platform, err = r.expand(platform); err != nil || r.platform == "" {
		return errors.New("its platform is not known")
	}
	r.useImage(base)
	if len(words) == 3 {
		r.stages = append(r.stages, strings.ToLower(words[2]))
	}
	return nil
}

func (r *reader) useImage(name string) {
	use := imageUse{name, r.platform}
	if name != "scratch" && !slices.Contains(r.stages, strings.ToLower(name)) && !slices.Contains(r.images, use) {
		r.images = append(r.images, use)
	}
}

// isPlain reports whether a word means just what it says, whatever the variables of its stage are.
func isPlain(word string) bool { return !strings.ContainsAny(word, "$'\"\\`") }

// useSource notes the stage or image that a COPY or a mount names.
func (r *reader) useSource(name string) error {
	if !isPlain(name) {
		return errors.New("a variable names its source")
	}
	if _, err := strconv.Atoi(name); err != nil {
		r.useImage(name)
	}
	return nil
}

func (r *reader) usePath(pattern string) {
	if !isPlain(pattern) || strings.Contains(pattern, "**") {
		pattern = "."
	}
	r.paths = append(r.paths, cmp.Or(path.Clean("/" + pattern)[1:], "."))
}

func (r *reader) copy(line *parser.Node, words []string, isAdd bool) error {
	if from := flagValue(line, "from"); from != "" {
		return r.useSource(from)
	}
	for _, source := range words[:max(len(words)-1, 0)] {
		switch mayBeURL := isAdd && (isRemote(source) || strings.Contains(source, "@") || !isPlain(source)); {
		case strings.HasPrefix(source, "<<") && len(line.Heredocs) > 0:
		case mayBeURL && flagValue(line, "checksum") == "":
			return errors.New("ADD may fetch a URL, and has no --checksum")
		case !mayBeURL || !isPlain(source):
			r.usePath(source)
		}
	}
	return nil
}

func (r *reader) mounts(line *parser.Node) error {
	for _, mount := range flagValues(line, "mount") {
		if strings.Contains(mount, `"`) {
			return errors.New("a mount has quoted fields")
		}
		fields := map[string]string{}
		for field := range strings.SplitSeq(mount, ",") {
			key, value, _ := strings.Cut(field, "=")
			fields[strings.ToLower(key)] = value
		}
		if fields["from"] != "" {
			if err := r.useSource(fields["from"]); err != nil {
				return err
			}
		} else if !slices.Contains([]string{"cache", "secret", "ssh", "tmpfs"}, fields["type"]) {
			r.usePath(cmp.Or(fields["source"], fields["src"]))
		}
	}
	return nil
}
