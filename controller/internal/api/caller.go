package api

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

// caller is the holder of a verified certificate.
type caller struct {
	pki.Identity
	fingerprint string
	// grant is nil unless the caller is an operator.
	grant *tugv1.Credential
}

type grantKey struct{}

// callerOf returns the zero caller for a client without a certificate.
func callerOf(ctx context.Context) caller {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			cert := info.State.VerifiedChains[0][0]
			if id, err := pki.IdentityOf(cert); err == nil {
				grant, _ := ctx.Value(grantKey{}).(*tugv1.Credential)
				return caller{Identity: id, fingerprint: pki.Fingerprint(cert.RawSubjectPublicKeyInfo), grant: grant}
			}
		}
	}
	return caller{}
}

// limited reports whether the caller is limited to some projects.
func (c caller) limited() bool { return len(c.grant.GetProjects()) > 0 }

// sees reports whether the caller may know of a project. What belongs to no project has the name "".
func (c caller) sees(project string) bool {
	return !c.limited() || slices.Contains(c.grant.Projects, project)
}

func (c caller) among(who audience) bool {
	switch who {
	case members:
		return true
	case nodes:
		return c.Role == pki.RoleNode
	case controllers:
		return c.Role == pki.RoleController
	case readers:
		return c.grant.GetRole() >= tugv1.Role_ROLE_READ
	case deployers:
		return c.grant.GetRole() >= tugv1.Role_ROLE_DEPLOY
	case admins:
		return c.grant.GetRole() == tugv1.Role_ROLE_ADMIN
	}
	return false
}

func (c caller) roleName() string {
	if c.grant == nil {
		return string(c.Role)
	}
	return strings.ToLower(strings.TrimPrefix(c.grant.Role.String(), "ROLE_"))
}

// projectPath finds where a request names its project: in the field "project", which is the name or has
// one, or else in such a field of a message directly inside. It returns nil if there is no such place.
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
