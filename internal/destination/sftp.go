package destination

import (
	"cmp"
	"fmt"
	"regexp"
)

const sftpExample = "sftp:USER@HOST:/PATH or sftp://USER@HOST:PORT//PATH"

// SFTPServer is where ssh logs in. Its fields hold no space, quote or comma, and start with no dash.
type SFTPServer struct{ User, Host, Port string }

const sftpUser = `(\w[\w.-]*)@`

var (
	sftpShort = regexp.MustCompile(`^sftp:` + sftpUser + `(\w[\w.-]*):`)
	sftpURL   = regexp.MustCompile(`^sftp://` + sftpUser + `(?:(\w[\w.-]*)|\[([0-9a-fA-F:.]+)\])(?::(\d{1,5}))?/[^?#]+$`)
)

// SFTPServerOf returns the server of an sftp: repository.
func SFTPServerOf(repository string) (SFTPServer, error) {
	if m := sftpShort.FindStringSubmatch(repository); m != nil {
		return SFTPServer{User: m[1], Host: m[2], Port: "22"}, nil
	}
	if m := sftpURL.FindStringSubmatch(repository); m != nil {
		return SFTPServer{User: m[1], Host: m[2] + m[3], Port: cmp.Or(m[4], "22")}, nil
	}
	return SFTPServer{}, fmt.Errorf("%q is not a destination; write it like %s", WithoutPassword(repository), sftpExample)
}
