package restic

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/internal/destination"
)

// inherited are the only variables of this process that restic sees.
var inherited = []string{
	"PATH", "HOME", "SSL_CERT_FILE", "SSL_CERT_DIR",
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
}

// backend is what one run of restic needs to reach the repository.
type backend struct {
	flags []string
	env   []string
	files []*os.File
	// sshLog is the path of what ssh has said, if restic runs it.
	sshLog string
}

func (r *Repository) openBackend() (*backend, error) {
	b := &backend{}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			b.env = append(b.env, name+"="+value)
		}
	}
	for name, value := range r.Backend.GetEnvironment() {
		b.env = append(b.env, name+"="+value)
	}
	b.env = append(b.env, "RESTIC_REPOSITORY="+r.URL, "RESTIC_PASSWORD="+r.Password, "RESTIC_PROGRESS_FPS=2")
	if err := b.addFiles(r); err != nil {
		b.close()
		return nil, fmt.Errorf("handing restic the destination's keys: %w", err)
	}
	return b, nil
}

func (b *backend) addFiles(r *Repository) error {
	if pem := r.Backend.GetCaCertificate(); pem != "" {
		path, err := b.inMemory(pem)
		if err != nil {
			return err
		}
		b.flags = append(b.flags, "--cacert="+path)
	}
	if account := r.Backend.GetGoogleCredentials(); account != "" {
		path, err := b.inMemory(account)
		if err != nil {
			return err
		}
		b.env = append(b.env, "GOOGLE_APPLICATION_CREDENTIALS="+path)
	}
	if r.Backend.GetSshKey() != "" {
		return b.addSSH(r)
	}
	return nil
}

// addSSH has ssh use the destination's key and known hosts, and nothing of this machine's.
func (b *backend) addSSH(r *Repository) error {
	server, err := destination.SFTPServerOf(r.URL)
	if err != nil {
		return err
	}
	key, err := b.inMemory(strings.TrimSpace(r.Backend.GetSshKey()) + "\n")
	if err != nil {
		return err
	}
	hosts, err := b.inMemory(r.Backend.GetSshKnownHosts())
	if err != nil {
		return err
	}
	// restic would pass on ssh's messages, but may exit before it has.
	if b.sshLog, err = b.inMemory(""); err != nil {
		return err
	}
	command := []string{
		"ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o StrictHostKeyChecking=yes -o UpdateHostKeys=no",
		"-o ConnectTimeout=20 -o ServerAliveInterval=15 -o ServerAliveCountMax=8 -o GlobalKnownHostsFile=/dev/null",
		"-o UserKnownHostsFile=" + hosts, "-E", b.sshLog, "-i", key, "-p", server.Port, "-l", server.User, server.Host, "-s sftp",
	}
	b.flags = append(b.flags, "--option=sftp.command="+strings.Join(command, " "))
	return nil
}

// inMemory returns the path of a file that is on no disk, and ends with this process.
// The path goes through this process, because ssh closes the descriptors that it inherits.
func (b *backend) inMemory(content string) (string, error) {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return "", err
	}
	fd, err := unix.MemfdCreate("restic", unix.MFD_CLOEXEC)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), "restic")
	b.files = append(b.files, file)
	if err := file.Chmod(0o600); err != nil {
		return "", err
	}
	_, err = file.WriteString(content)
	return fmt.Sprintf("/proc/%s/fd/%d", self, fd), err
}

func (b *backend) close() {
	for _, file := range b.files {
		file.Close()
	}
}

// secrets returns what no error may quote, the longest first.
func (r *Repository) secrets() []string {
	secrets := append(destination.Secrets(r.URL, r.Backend.GetEnvironment()), r.Password)
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return slices.DeleteFunc(secrets, func(s string) bool { return s == "" })
}
