package image

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// readDockerfile returns the Dockerfile, and its own ignore file or nil.
func (b build) readDockerfile(path string) (dockerfile, ignore []byte, err error) {
	if inline := b.service.Build.DockerfileInline; inline != "" {
		return []byte(inline), nil, nil
	}
	if filepath.Base(path) == "Dockerfile" {
		path = cmp.Or(existing(path), existing(filepath.Join(filepath.Dir(path), "dockerfile")), path)
	}
	if dockerfile, err = os.ReadFile(path); err != nil {
		return nil, nil, err
	}
	ignore, err = readIfPresent(path + ".dockerignore")
	return dockerfile, ignore, err
}

// copyDockerfile puts the Dockerfile and its own ignore file in a folder. So one that
// is inline, a link or outside the context is sent like any other.
func (b build) copyDockerfile(path, dir string) error {
	target := filepath.Join(dir, filepath.Base(path))
	dockerfile, ignore, err := b.readDockerfile(path)
	if err != nil {
		return err
	}
	// BuildKit labels an image with the platform that was asked for, whatever its base was made for.
	if fixed := fixedPlatform(dockerfile, b.service.Build.Target); fixed != "" {
		fix := "remove --platform from its FROM, or set the service's platform"
		if err := checkPlatform("its base image", parsePlatform(fixed), parsePlatform(b.platform), fix); err != nil {
			return err
		}
	}
	if err := os.WriteFile(target, dockerfile, 0o600); err != nil || ignore == nil {
		return err
	}
	return os.WriteFile(target+".dockerignore", ignore, 0o600)
}

// wrongBaseError means that the result would have one platform's programs under another's label.
type wrongBaseError string

func (e wrongBaseError) Error() string { return string(e) }

var otherPlatform = regexp.MustCompile(`Base image (\S+) was pulled with platform "(\S+)", expected "(\S+)"`)

// checkBase finds among BuildKit's warnings the one that a stage's base image is for another platform.
func checkBase(warnings []*control.VertexWarning, stage string) error {
	for _, w := range warnings {
		match := otherPlatform.FindSubmatch(w.GetShort())
		if match == nil || len(w.Ranges) == 0 {
			continue
		}
		if from := baseOf(w.GetInfo().GetData(), stage); from != nil && from.StartLine == int(w.Ranges[0].GetStart().GetLine()) {
			return wrongBaseError(printable(fmt.Sprintf("its base image %s is for %s, but %s is needed; "+
				"build or pull that with --platform %[3]s",
				match[1], match[2], match[3])))
		}
	}
	return nil
}

// baseOf returns the FROM that names the base image of a stage, the last by default, or
// nil. Mistakes in the file are left to BuildKit to report.
func baseOf(dockerfile []byte, stage string) (from *parser.Node) {
	parsed, err := parser.Parse(bytes.NewReader(dockerfile))
	if err != nil {
		return nil
	}
	for _, line := range slices.Backward(parsed.AST.Children) {
		base := line.Next
		if !strings.EqualFold(line.Value, "from") || base == nil {
			continue
		}
		if stage == "" || base.Next != nil && base.Next.Next != nil && strings.EqualFold(base.Next.Next.Value, stage) {
			stage, from = base.Value, line
		}
	}
	return from
}

// fixedPlatform returns the platform that a Dockerfile spells out for the base image of a stage.
func fixedPlatform(dockerfile []byte, stage string) string {
	from := baseOf(dockerfile, stage)
	if from == nil || from.Next.Value == "scratch" {
		return ""
	}
	for _, flag := range from.Flags {
		if platform, ok := strings.CutPrefix(flag, "--platform="); ok && !strings.Contains(from.Next.Value+platform, "$") {
			return platform
		}
	}
	return ""
}
