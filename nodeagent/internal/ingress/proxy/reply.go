package proxy

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
)

// A reply is an answer of the ingress's own.
type reply struct {
	status int
	// At most one of these is set: a whole body, where a redirect leads, and how to ask for a password.
	text, location, authenticate string
}

func (p reply) write(w http.ResponseWriter, r *http.Request) error {
	header := w.Header()
	switch kind := r.Header.Get("Content-Type"); {
	case p.text != "":
		header.Set("Content-Type", "text/plain")
		_, err := io.WriteString(w, p.text)
		return err
	case r.Method == http.MethodPost && strings.HasPrefix(kind, "application/grpc"):
		code, message := p.grpcStatus()
		header.Set("Content-Type", kind)
		header.Set("Grpc-Status", strconv.Itoa(int(code)))
		header.Set("Grpc-Message", message)
		w.WriteHeader(http.StatusOK)
		return nil
	case p.location != "":
		header.Set("Location", p.location)
		w.WriteHeader(p.status)
		return nil
	case p.authenticate != "":
		header.Set("WWW-Authenticate", p.authenticate)
	}
	return refuse(w, p.status)
}

// grpcStatus words the reply for a client that follows no redirect and shows no body.
func (p reply) grpcStatus() (codes.Code, string) {
	message := "the ingress answered " + strconv.Itoa(p.status) + " " + http.StatusText(p.status)
	switch p.status {
	case http.StatusPermanentRedirect:
		return codes.FailedPrecondition, message + " to " + strings.ReplaceAll(p.location, "%", "%25")
	case http.StatusBadRequest:
		return codes.Internal, message
	case http.StatusUnauthorized:
		return codes.Unauthenticated, message
	case http.StatusForbidden:
		return codes.PermissionDenied, message
	case http.StatusNotFound:
		return codes.Unimplemented, message
	case http.StatusRequestEntityTooLarge:
		return codes.ResourceExhausted, message
	}
	return codes.Unavailable, message
}

// refuse answers with a status and its name.
func refuse(w http.ResponseWriter, status int) error {
	http.Error(w, strconv.Itoa(status)+" "+http.StatusText(status), status)
	return nil
}
