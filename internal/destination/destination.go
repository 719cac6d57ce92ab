// Package destination knows how the destination of backups is written: which of restic's backends it names, what that
// backend needs, and where each repository lies beneath it.
package destination

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const nodePrefix = "node:"

// ClusterRepository is the name of the repository of the cluster's own state. No project can have that name.
const ClusterRepository = "_cluster"

// RepositoryName returns the name of a project's repository or, for no project, of the cluster's.
func RepositoryName(project string) string {
	if project == "" {
		return ClusterRepository
	}
	return project
}

// Parse reads a destination as a user writes it: a restic repository, or node:NODE.
func Parse(text string) (*tugv1.Destination, error) {
	if node, ok := strings.CutPrefix(text, nodePrefix); ok {
		if node == "" {
			return nil, errors.New("the destination names no node; write node:NODE")
		}
		return &tugv1.Destination{Node: node}, nil
	}
	return &tugv1.Destination{Url: text}, checkURL(text)
}

// String returns a destination as a user writes it, without any password. It is empty for nil.
func String(d *tugv1.Destination) string {
	if d.GetNode() != "" {
		return nodePrefix + d.GetNode()
	}
	return WithoutPassword(d.GetUrl())
}

// Same reports whether two destinations are the same place, whatever the keys that reach it.
func Same(a, b *tugv1.Destination) bool {
	return strings.TrimRight(String(a), "/") == strings.TrimRight(String(b), "/")
}

// Folder returns the path of a repository that is a local folder.
func Folder(repository string) (folder string, isLocal bool) {
	folder = strings.TrimPrefix(repository, "local:")
	return folder, path.IsAbs(folder)
}

// Join returns the repository with some name beneath a destination's URL.
func Join(base, name string) string {
	scheme, rest, _ := strings.Cut(base, ":")
	if backends[scheme].colonBeforePath && !strings.Contains(rest, ":") {
		base += ":"
	}
	switch {
	case strings.HasSuffix(base, ":") && (scheme == "sftp" || scheme == "rclone" || scheme == "b2"):
		return base + name // A slash would make the path absolute.
	case scheme == "rest":
		return strings.TrimRight(base, "/") + "/" + name + "/"
	}
	return strings.TrimRight(base, "/") + "/" + name
}

// userInfo matches all up to the last "@" of a URL with a password, even one that does not parse.
var userInfo = regexp.MustCompile(`^((?:[a-z0-9]+:){1,2}//[^:/@]*:)(.*)@`)

// WithoutPassword returns a repository with any password masked.
func WithoutPassword(repository string) string {
	return userInfo.ReplaceAllString(repository, "$1***@")
}

// Secrets returns the parts of a repository and its variables that must never be shown.
func Secrets(repository string, environment map[string]string) []string {
	var secrets []string
	if match := userInfo.FindStringSubmatch(repository); match != nil {
		plain, _ := url.PathUnescape(match[2])
		secrets = append(secrets, match[2], plain)
	}
	for name, value := range environment {
		if secretName.MatchString(name) {
			secrets = append(secrets, value)
		}
	}
	return secrets
}

var secretName = regexp.MustCompile(`KEY|SECRET|PASS|TOKEN|SAS`)

// Check returns an error unless a destination is well written, and has all that its backend needs and nothing else.
func Check(d *tugv1.Destination) error {
	var b backend
	if d.GetNode() == "" {
		if err := checkURL(d.GetUrl()); err != nil {
			return err
		}
		b = backendOf(d.GetUrl())
	} else if d.GetUrl() != "" {
		return errors.New("a destination is a node or a repository, and not both")
	}
	for _, name := range slices.Sorted(maps.Keys(d.GetEnvironment())) {
		if !b.uses(name) || strings.ContainsRune(d.GetEnvironment()[name], 0) {
			return fmt.Errorf("the variable %q cannot be used with %s", name, String(d))
		}
	}
	for _, choices := range b.needs {
		if !slices.ContainsFunc(choices, func(name string) bool { return d.GetEnvironment()[name] != "" }) {
			return fmt.Errorf("%s needs the variable %s; export it and try again", String(d), strings.Join(choices, " or "))
		}
	}
	return checkFiles(d)
}

func checkFiles(d *tugv1.Destination) error {
	isSFTP, isGoogle := strings.HasPrefix(d.GetUrl(), "sftp:"), strings.HasPrefix(d.GetUrl(), "gs:")
	switch {
	case isSFTP && (d.GetSshKey() == "" || d.GetSshKnownHosts() == ""):
		return errors.New("every node must be able to log in to an SFTP server; give --ssh-key and --ssh-known-hosts")
	case !isSFTP && d.GetSshKey()+d.GetSshKnownHosts() != "":
		return errors.New("--ssh-key and --ssh-known-hosts are only for an sftp: destination")
	case isGoogle && d.GetGoogleCredentials() == "" && d.GetEnvironment()["GOOGLE_ACCESS_TOKEN"] == "":
		return fmt.Errorf("%s needs the variable %s; export it and try again", String(d), googleCredentials)
	}
	return nil
}

func checkURL(text string) error {
	if _, isLocal := Folder(text); isLocal && !strings.ContainsFunc(text, unicode.IsControl) {
		return nil
	}
	scheme, rest, _ := strings.Cut(text, ":")
	b, known := backends[scheme]
	if !known || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%q is not a destination; give node:NODE, an absolute path, or a restic repository such as %s",
			WithoutPassword(text), backends["s3"].example)
	}
	if !b.form.MatchString(rest) {
		return fmt.Errorf("%q is not a destination; write it like %s", WithoutPassword(text), b.example)
	}
	if scheme == "sftp" {
		_, err := SFTPServerOf(text)
		return err
	}
	return nil
}
