package authz

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/pki"
)

// Caller is the holder of a verified certificate.
type Caller struct {
	pki.Identity
	// Fingerprint is that of the certificate's key.
	Fingerprint string
	// Credential is nil unless the caller is an operator.
	Credential *tugv1.Credential
}

type credentialKey struct{}

// CallerOf returns the zero caller for a client without a certificate.
func CallerOf(ctx context.Context) Caller {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			cert := info.State.VerifiedChains[0][0]
			if id, err := pki.IdentityOf(cert); err == nil {
				credential, _ := ctx.Value(credentialKey{}).(*tugv1.Credential)
				fingerprint := pki.Fingerprint(cert.RawSubjectPublicKeyInfo)
				return Caller{Identity: id, Fingerprint: fingerprint, Credential: credential}
			}
		}
	}
	return Caller{}
}

// Limited reports whether the caller is limited to some projects.
func (c Caller) Limited() bool { return len(c.Credential.GetProjects()) > 0 }

// Sees reports whether the caller may know of a project. What belongs to no project has the name "".
func (c Caller) Sees(project string) bool {
	return !c.Limited() || model.MatchesProject(c.Credential.Projects, project)
}

// Visible drops the items of projects that the caller may not know of. It changes the slice.
func Visible[T any](who Caller, items []T, project func(T) string) []T {
	return slices.DeleteFunc(items, func(item T) bool { return !who.Sees(project(item)) })
}

// CheckAdopt keeps a limited caller from the containers and data that Docker Compose has on a node.
func (c Caller) CheckAdopt(adopt bool) error {
	if adopt && c.Limited() {
		return status.Errorf(codes.PermissionDenied,
			"%s is limited to projects, and --adopt takes over what is on a node; an admin can make that first deploy", c.Name)
	}
	return nil
}

// IsAdmin reports whether the caller has the role admin, in whichever projects it sees.
func (c Caller) IsAdmin() bool { return c.among(admins) }

// CheckDeleteData lets only an admin remove a project together with its volumes. The leader waives this for a preview.
func (c Caller) CheckDeleteData(volumes bool) error {
	if volumes && !c.among(admins) {
		return status.Errorf(codes.PermissionDenied,
			"the role %q may not delete data, except a preview's; leave out --volumes, or ask an admin", c.RoleName())
	}
	return nil
}

func (c Caller) projects() string { return strings.Join(c.Credential.Projects, ", ") }

func (c Caller) among(who audience) bool {
	switch who {
	case members:
		return true
	case nodes:
		return c.Role == pki.RoleNode
	case controllers:
		return c.Role == pki.RoleController
	case readers:
		return c.Credential.GetRole() >= tugv1.Role_ROLE_READ
	case deployers:
		return c.Credential.GetRole() >= tugv1.Role_ROLE_DEPLOY
	case admins:
		return c.Credential.GetRole() == tugv1.Role_ROLE_ADMIN
	}
	return false
}

// RoleName returns the role as users write it.
func (c Caller) RoleName() string {
	if c.Credential == nil {
		return string(c.Role)
	}
	return strings.ToLower(strings.TrimPrefix(c.Credential.Role.String(), "ROLE_"))
}

// projectPath returns the fields that lead to a request's project name, or nil. The name is the field "project",
// that field's "name", or the field "project" of a message directly inside the request.
func projectPath(request protoreflect.MessageDescriptor) []protoreflect.FieldDescriptor {
	fields := request.Fields()
	if field := fields.ByName("project"); field != nil && field.Message() != nil {
		return []protoreflect.FieldDescriptor{field, field.Message().Fields().ByName("name")}
	} else if field != nil {
		return []protoreflect.FieldDescriptor{field}
	}
	for i := range fields.Len() {
		if outer := fields.Get(i); outer.Message() != nil && outer.Cardinality() != protoreflect.Repeated {
			if field := outer.Message().Fields().ByName("project"); field != nil {
				return []protoreflect.FieldDescriptor{outer, field}
			}
		}
	}
	return nil
}

// projectOf returns the project that a request names, or "".
func projectOf(request proto.Message) string {
	value := protoreflect.ValueOfMessage(request.ProtoReflect())
	for _, field := range projectPath(value.Message().Descriptor()) {
		value = value.Message().Get(field)
	}
	name, _ := value.Interface().(string)
	return name
}
