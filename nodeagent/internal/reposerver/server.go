// Package reposerver serves restic's REST protocol from a folder, on a node that is the destination of backups.
// Controllers may do anything. A node may read and add to the repositories that a controller grants it, and can
// delete nothing but locks.
package reposerver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/tugctl/tug/internal/datalink"
	"github.com/tugctl/tug/internal/destination"
	"github.com/tugctl/tug/internal/nodestore"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/validate"
)

// listingType is that of version 2 of the protocol, which every restic since 0.8.2 asks for.
const listingType = "application/vnd.x.restic.rest.v2"

// Grant returns an error unless a node may use a project's repository now.
type Grant func(ctx context.Context, caller datalink.Caller, project string) error

// Server is the handler for nodestore.Prefix.
type Server struct {
	folder *folder
	grant  Grant
}

// New returns the server of a folder, which it creates with the first repository.
func New(path string, grant Grant) *Server { return &Server{folder: openFolder(path), grant: grant} }

// refusal is an error with a status of its own.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == nodestore.Prefix {
		return // The answer to nodestore.Ping.
	}
	err := s.serve(w, r)
	if refused, ok := errors.AsType[*refusal](err); ok {
		http.Error(w, refused.text, refused.status)
	} else if errors.Is(err, fs.ErrNotExist) {
		http.NotFound(w, r)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) error {
	at, err := parsePath(r.URL.Path)
	if err != nil {
		return err
	}
	caller := datalink.CallerOf(r)
	if err := s.authorize(r.Context(), caller, r.Method, at); err != nil {
		return err
	}
	switch reads := r.Method == http.MethodGet || r.Method == http.MethodHead; {
	case at.kind == "" && r.Method == http.MethodPost && r.URL.Query().Get("create") == "true":
		return s.folder.create(at.repository)
	case at.isFile() && reads:
		return s.read(w, r, at)
	case at.isFile() && r.Method == http.MethodPost:
		return s.folder.write(at, r.Body, r.ContentLength, caller.Role == pki.RoleController)
	case at.isFile() && r.Method == http.MethodDelete:
		return s.folder.remove(at)
	case at.kind != "" && reads:
		return s.list(w, at)
	}
	return &refusal{http.StatusMethodNotAllowed, "restic's protocol has no such request"}
}

func (s *Server) authorize(ctx context.Context, caller datalink.Caller, method string, at location) error {
	if caller.Role == pki.RoleController {
		return nil
	}
	if caller.Role != pki.RoleNode || at.repository == destination.ClusterRepository {
		return &refusal{http.StatusForbidden, "only a controller may use that repository"}
	}
	reads := method == http.MethodGet || method == http.MethodHead
	appends := method == http.MethodPost && (at.kind == kindData || at.kind == kindIndex || at.kind == kindSnapshots)
	if !reads && !appends && at.kind != kindLocks {
		return &refusal{http.StatusForbidden, "a node may only read backups and add to them"}
	}
	if err := s.grant(ctx, caller, at.repository); err != nil {
		return &refusal{http.StatusForbidden, err.Error()}
	}
	return nil
}

func (s *Server) read(w http.ResponseWriter, r *http.Request, at location) error {
	file, err := os.Open(s.folder.pathOf(at))
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func (s *Server) list(w http.ResponseWriter, at location) error {
	files, err := s.folder.list(at)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", listingType)
	return json.NewEncoder(w).Encode(files)
}

// The kinds of file in a repository. Each but the config has a folder, and is named by its SHA-256.
const (
	kindConfig    = "config"
	kindData      = "data"
	kindIndex     = "index"
	kindKeys      = "keys"
	kindLocks     = "locks"
	kindSnapshots = "snapshots"
)

// location is a repository, one kind of its files, or one file.
type location struct{ repository, kind, name string }

func (l location) isFile() bool { return l.name != "" || l.kind == kindConfig }

var (
	insideRepository = regexp.MustCompile(`^(?:config|(?:data|index|keys|locks|snapshots)/(?:[0-9a-f]{64})?)?$`)
	fileName         = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func parsePath(path string) (location, error) {
	repository, rest, _ := strings.Cut(strings.TrimPrefix(path, nodestore.Prefix), "/")
	named := repository == destination.ClusterRepository || validate.ProjectName(repository) == nil
	if !named || !insideRepository.MatchString(rest) {
		return location{}, &refusal{http.StatusBadRequest, fmt.Sprintf("%.200q is no path of a repository", path)}
	}
	kind, name, _ := strings.Cut(rest, "/")
	return location{repository: repository, kind: kind, name: name}, nil
}
