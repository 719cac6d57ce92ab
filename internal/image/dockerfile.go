package image

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// copyDockerfile puts the Dockerfile and its own ignore file in a folder. So one that
// is inline, a link or outside the context is sent like any other.
func (b build) copyDockerfile(path, dir string) (err error) {
	target := filepath.Join(dir, filepath.Base(path))
	dockerfile, ignore := []byte(b.service.Build.DockerfileInline), []byte(nil)
	if len(dockerfile) == 0 {
		if filepath.Base(path) == "Dockerfile" {
			path = cmp.Or(existing(path), existing(filepath.Join(filepath.Dir(path), "dockerfile")), path)
		}
		if dockerfile, err = os.ReadFile(path); err != nil {
			return err
		}
		if ignore, err = readIfPresent(path + ".dockerignore"); err != nil {
			return err
		}
	}
	// BuildKit labels an image with the platform that was asked for, whatever its base was made for.
	if fixed := fixedPlatform(dockerfile, b.service.Build.Target); fixed != "" {
		mend := "remove --platform from its FROM, or set the service's platform"
		if err := checkPlatform("its base image", parsePlatform(fixed), parsePlatform(b.platform), mend); err != nil {
			return err
		}
	}
	if err := os.WriteFile(target, dockerfile, 0o600); err != nil || ignore == nil {
		return err
	}
	return os.WriteFile(target+".dockerignore", ignore, 0o600)
}

// fixedPlatform returns the platform that a Dockerfile spells out for the base image
// of a stage, the last by default. Mistakes in the file are left to BuildKit to report.
func fixedPlatform(dockerfile []byte, stage string) string {
	parsed, err := parser.Parse(bytes.NewReader(dockerfile))
	if err != nil {
		return ""
	}
	var platform string
	for _, line := range slices.Backward(parsed.AST.Children) {
		base := line.Next
		if !strings.EqualFold(line.Value, "from") || base == nil {
			continue
		}
		if stage == "" || base.Next != nil && base.Next.Next != nil && strings.EqualFold(base.Next.Next.Value, stage) {
			stage, platform = base.Value, ""
			for _, flag := range line.Flags {
				if value, ok := strings.CutPrefix(flag, "--platform="); ok {
					platform = value
				}
			}
		}
	}
	if stage == "scratch" || strings.Contains(stage+platform, "$") {
		return ""
	}
	return platform
}
