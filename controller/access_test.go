package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

func (c *running) credentials(t *testing.T) tugv1.CredentialServiceClient {
	return tugv1.NewCredentialServiceClient(dial(t, c.admin))
}

func (c *running) tryCreate(t *testing.T, request *tugv1.CreateCredentialRequest) (*pki.Credential, error) {
	t.Helper()
	key, err := pki.NewKey()
	must(t, err)
	request.Csr, err = pki.Request(key)
	must(t, err)
	created, err := c.credentials(t).CreateCredential(t.Context(), request)
	return &pki.Credential{Addresses: c.admin.Addresses, CA: c.admin.CA, Certificate: created.GetCertificate(), Key: key}, err
}

func (c *running) create(t *testing.T, request *tugv1.CreateCredentialRequest) *pki.Credential {
	t.Helper()
	credential, err := c.tryCreate(t, request)
	must(t, err)
	return credential
}

// nameProject fills in a request's project, if it has one.
func nameProject(request protoreflect.Message, project string) {
	switch field := request.Descriptor().Fields().ByName("project"); {
	case field != nil && field.Message() != nil:
		request.Mutable(field).Message().Set(field.Message().Fields().ByName("name"), protoreflect.ValueOf(project))
	case field != nil:
		request.Set(field, protoreflect.ValueOf(project))
	}
}

// refuses makes any RPC about a project, and reports whether the caller is turned away.
func refuses(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor, project string) bool {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request := dynamicpb.NewMessage(method.Input())
	nameProject(request, project)
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	must(t, err)
	if err := stream.SendMsg(request); !errors.Is(err, io.EOF) {
		must(t, err)
	}
	must(t, stream.CloseSend())
	code := status.Code(stream.RecvMsg(&emptypb.Empty{}))
	return code == codes.PermissionDenied || code == codes.Unauthenticated
}

func allMethods() (methods []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("tug.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			for j, all := 0, file.Services().Get(i).Methods(); j < all.Len(); j++ {
				methods = append(methods, all.Get(j))
			}
		}
		return true
	})
	return methods
}

// The lists are what docs/reference/security.md promises, kept apart from the rules in authz.
func TestEveryRoleAgainstEveryRPC(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	inProject := map[tugv1.Role]string{
		tugv1.Role_ROLE_READ:   "GetProject WatchProjects ListReleases WatchRelease Logs ReadAccessLog GetStats GetStatsHistory ListSecrets ListAlerts ListVolumes WatchEvents ListJobs WatchJobRun ListBackups",
		tugv1.Role_ROLE_DEPLOY: "GetInputs Deploy Rollback Scale Restart StopServices StartServices MoveVolume RestoreData SetSecrets RemoveSecret RemoveProject Exec OpenPipe RunJob StopJobRun RunBackup VerifyBackup",
		tugv1.Role_ROLE_ADMIN:  "RemoveVolume GetRepositoryPassword",
	}
	anywhere := map[tugv1.Role]string{tugv1.Role_ROLE_READ: "ListProjects ListNodes GetVersion", tugv1.Role_ROLE_DEPLOY: "FindMissingBlobs PutBlobs"}
	inCluster := map[tugv1.Role]string{
		tugv1.Role_ROLE_READ: "ListLogins ListAlertReceivers ListDnsZones ListControllers Diagnose",
		tugv1.Role_ROLE_ADMIN: "CreateNodeToken LabelNode DrainNode MoveOffNode ResumeNode RemoveNode ConfirmRestore Backup SetLogin RemoveLogin " +
			"CreateControllerToken RemoveController CreateCredential ListCredentials RevokeCredential " +
			"InitBackups GetRecoveryKey GetRecipient SetDnsZone RemoveDnsZone SetAlertReceiver RemoveAlertReceiver TestAlertReceivers",
	}
	for role := tugv1.Role_ROLE_READ; role <= tugv1.Role_ROLE_ADMIN; role++ {
		whole := dial(t, c.create(t, &tugv1.CreateCredentialRequest{Name: fmt.Sprint("whole", int(role)), Role: role}))
		limited := dial(t, c.create(t, &tugv1.CreateCredentialRequest{Name: fmt.Sprint("limited", int(role)), Role: role, Projects: []string{"shop"}}))
		for _, method := range allMethods() {
			if slices.Contains([]protoreflect.Name{"Join", "Renew", "BeginJoin"}, method.Name()) {
				continue // These carry a proof of their own, and have their own tests.
			}
			in := func(lists map[tugv1.Role]string) (found bool) {
				for least, names := range lists {
					found = found || least <= role && slices.Contains(strings.Fields(names), string(method.Name()))
				}
				return found
			}
			try := func(who string, conn *grpc.ClientConn, project string, admitted bool) {
				if refuses(t, conn, method, project) == admitted {
					t.Errorf("%s, %s, calls %s for %s: admitted should be %v", role, who, method.Name(), project, admitted)
				}
			}
			try("unlimited", whole, "bank", in(anywhere) || in(inProject) || in(inCluster))
			try("limited to shop", limited, "shop", in(anywhere) || in(inProject))
			try("limited to shop", limited, "bank", in(anywhere))
		}
	}
}

// eventLines returns the events that a caller sees, a line each.
func eventLines(t *testing.T, conn *grpc.ClientConn) (lines string) {
	t.Helper()
	stream, err := tugv1.NewEventServiceClient(conn).WatchEvents(t.Context(), &tugv1.WatchEventsRequest{})
	must(t, err)
	first, err := stream.Recv()
	must(t, err)
	for _, event := range first.Events {
		lines += strings.TrimSpace(event.Project+" "+event.Author+" "+event.Message) + "\n"
	}
	return lines
}

func TestACredentialEndsWithItsStreams(t *testing.T) {
	t.Parallel()
	cfg := Config{DataDir: t.TempDir()}
	c := start(t, cfg)
	ci := func() *tugv1.CreateCredentialRequest {
		return &tugv1.CreateCredentialRequest{Name: "ci", Role: tugv1.Role_ROLE_DEPLOY}
	}
	list := func(credential *pki.Credential) error {
		credential.Addresses = c.admin.Addresses
		_, err := tugv1.NewOperatorServiceClient(dial(t, credential)).ListProjects(t.Context(), &tugv1.ListProjectsRequest{})
		return err
	}
	wantEnded := func(err error, why string) {
		t.Helper()
		if status.Code(err) != codes.Unauthenticated || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}

	old := c.create(t, ci())
	_, err := c.tryCreate(t, ci())
	wantCode(t, "a second of one name", err, codes.AlreadyExists)
	conn := dial(t, old)
	// One handler waits for a request, and the other for its context.
	upload, err := tugv1.NewOperatorServiceClient(conn).PutBlobs(t.Context())
	must(t, err)
	watch, err := grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	must(t, err)
	_, err = watch.Recv()
	must(t, err)
	_, err = c.credentials(t).RevokeCredential(t.Context(), &tugv1.RevokeCredentialRequest{Name: "ci"})
	must(t, err)
	_, err = watch.Recv()
	wantEnded(err, "revoked")
	wantEnded(upload.RecvMsg(&emptypb.Empty{}), "revoked")

	brief := c.create(t, &tugv1.CreateCredentialRequest{Name: "brief", Role: tugv1.Role_ROLE_READ, Ttl: durationpb.New(time.Second)})
	watch, err = grpc_health_v1.NewHealthClient(dial(t, brief)).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	for err == nil {
		_, err = watch.Recv()
	}
	wantEnded(err, "expired")

	// The name passes to a new key, and all of it outlasts the controller.
	renewed := c.create(t, ci())
	c.stop()
	c = start(t, cfg)
	wantEnded(list(old), "revoked")
	wantEnded(list(brief), "expired")
	must(t, list(renewed))
	if told := eventLines(t, dial(t, c.admin)); !strings.Contains(told, "admin created the credential ci with the role deploy\nadmin revoked the credential ci\n") {
		t.Errorf("the events are:\n%s", told)
	}

	for why, request := range map[string]*tugv1.CreateCredentialRequest{
		"admin.yaml":      {Name: "admin"},
		"credential name": {Name: "a/b"},
		"role must be":    {Name: "x", Role: 4},
		"--project":       {Name: "x", Allow: []string{"privileged"}},
		"project name":    {Name: "x", Projects: []string{""}},
		"not a key":       {Name: "x", Projects: []string{"p"}, Allow: []string{"root"}},
	} {
		request.Role = cmp.Or(request.Role, tugv1.Role_ROLE_DEPLOY)
		if _, err := c.tryCreate(t, request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), why) {
			t.Errorf("got %v, want %q", err, why)
		}
	}
}
