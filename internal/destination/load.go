package destination

import (
	"fmt"
	"os"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Files are the paths of what a backend may need besides variables. Each may be empty.
type Files struct{ CACertificate, SSHKey, SSHKnownHosts string }

// Load returns a destination with all that reaches it: the content of the files, and those variables of an environment,
// as os.Environ gives it, that its backend uses.
func Load(text string, environ []string, files Files) (*tugv1.Destination, error) {
	d, err := Parse(text)
	if err != nil {
		return nil, err
	}
	d.Environment = map[string]string{}
	var account string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if value != "" && backendOf(text).uses(name) {
			d.Environment[name] = value
		} else if name == googleCredentials && strings.HasPrefix(text, "gs:") {
			account = value
		}
	}
	for _, file := range []struct {
		source, path string
		content      *string
	}{
		{"--cacert", files.CACertificate, &d.CaCertificate},
		{"--ssh-key", files.SSHKey, &d.SshKey},
		{"--ssh-known-hosts", files.SSHKnownHosts, &d.SshKnownHosts},
		{googleCredentials, account, &d.GoogleCredentials},
	} {
		if file.path == "" {
			continue
		}
		content, err := os.ReadFile(file.path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.source, err)
		}
		*file.content = string(content)
	}
	return d, Check(d)
}
