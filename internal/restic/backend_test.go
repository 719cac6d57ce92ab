package restic

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/destination"
)

func roundTrip(t *testing.T, to *tugv1.Destination) *Repository {
	t.Helper()
	must(t, destination.Check(to))
	r := &Repository{URL: destination.Join(to.Url, "shop"), Password: password, Backend: to}
	must(t, r.Init(t.Context()))
	summary, err := r.BackupStream(t.Context(), "dump", strings.NewReader("rows"), BackupOptions{})
	must(t, err)
	var dumped strings.Builder
	if must(t, r.Dump(t.Context(), summary.Snapshot, "/dump", &dumped)); dumped.String() != "rows" {
		t.Errorf("dumped %q", &dumped)
	}
	return r
}

func TestS3WithItsOwnCA(t *testing.T) {
	t.Parallel()
	need(t, program)
	server := httptest.NewUnstartedServer(gofakes3.New(s3mem.New()).Server())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	r := roundTrip(t, &tugv1.Destination{
		Url:           "s3:" + server.URL + "/bucket",
		Environment:   map[string]string{"AWS_ACCESS_KEY_ID": "the-key-id", "AWS_SECRET_ACCESS_KEY": "the-secret-key"},
		CaCertificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
	})
	r.Backend.CaCertificate = ""
	if err := r.Check(t.Context()); errors.Is(err, ErrNoRepository) || !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("without the CA: %v", err)
	}
}

func TestAnErrorQuotesNoPassword(t *testing.T) {
	t.Parallel()
	need(t, program)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	// restic repeats a URL that it cannot parse.
	for _, secret := range []string{"hunter2", "hunter2%zz"} {
		r := &Repository{URL: "rest:http://ops:" + secret + "@" + server.Listener.Addr().String() + "/", Password: password}
		if err := r.Check(t.Context()); err == nil || errors.Is(err, ErrNoRepository) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	}
}

const sshd = "/usr/sbin/sshd"

func newSSHKey(t *testing.T, path string) (private, public string) {
	t.Helper()
	must(t, exec.CommandContext(t.Context(), "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path).Run())
	secret, err := os.ReadFile(path)
	must(t, err)
	shared, err := os.ReadFile(path + ".pub")
	must(t, err)
	return string(secret), string(shared)
}

// serveSFTP runs OpenSSH for each connection to a loopback port, with the keys "host" and "user" in dir.
func serveSFTP(t *testing.T, dir string) (port int) {
	t.Helper()
	if os.Geteuid() == 0 {
		must(t, os.MkdirAll("/run/sshd", 0o755))
	}
	write(t, dir+"/config", fmt.Sprintf("HostKey %[1]s/host\nAuthorizedKeysFile %[1]s/user.pub\nStrictModes no\n"+
		"AuthenticationMethods publickey\nUsePAM yes\nForceCommand internal-sftp\nSubsystem sftp internal-sftp\n", dir))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			socket, _ := conn.File()
			conn.Close()
			server := exec.CommandContext(t.Context(), sshd, "-i", "-f", dir+"/config")
			server.Stdin, server.Stdout = socket, socket
			go func() { _, _ = server.Run(), socket.Close() }() // The client reports a failure.
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func TestSFTPUsesOnlyTheGivenKeys(t *testing.T) {
	t.Parallel()
	need(t, program)
	need(t, sshd)
	dir := t.TempDir()
	_, hostKey := newSSHKey(t, dir+"/host")
	userKey, otherKey := newSSHKey(t, dir+"/user")
	port := serveSFTP(t, dir)
	me, err := user.Current()
	must(t, err)
	r := roundTrip(t, &tugv1.Destination{
		Url:    fmt.Sprintf("sftp://%s@127.0.0.1:%d/%s/backups", me.Username, port, dir),
		SshKey: userKey, SshKnownHosts: fmt.Sprintf("[127.0.0.1]:%d %s", port, hostKey),
	})
	_, err = os.Stat(filepath.Join(dir, "backups", "shop", "config"))
	must(t, err)
	r.Backend.SshKnownHosts = fmt.Sprintf("[127.0.0.1]:%d %s", port, otherKey)
	if err := r.Check(t.Context()); errors.Is(err, ErrNoRepository) || !strings.Contains(fmt.Sprint(err), "Host key verification failed") {
		t.Errorf("with another host key: %v", err)
	}
}
