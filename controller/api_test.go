package controller

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/test/hosts"
)

// anonymous returns a token, and a connection that has no certificate.
func (c *running) anonymous(t *testing.T, request *tugv1.CreateNodeTokenRequest) (*tugv1.JoinToken, *grpc.ClientConn) {
	t.Helper()
	created, err := c.operator.CreateNodeToken(t.Context(), request)
	must(t, err)
	token, err := pki.ParseToken(created.Token)
	must(t, err)
	conn, err := link.DialTLS(token.Addresses, pki.JoinTLS(token.CaHash))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return token, conn
}

func (c *running) tryJoin(t *testing.T, name string, request *tugv1.CreateNodeTokenRequest) (*pki.Credential, error) {
	t.Helper()
	token, conn := c.anonymous(t, request)
	key, err := pki.NewKey()
	must(t, err)
	csr, err := pki.Request(key)
	must(t, err)
	joined, err := tugv1.NewAgentServiceClient(conn).Join(t.Context(), &tugv1.JoinRequest{Secret: token.Secret, Name: name, Csr: csr})
	return &pki.Credential{Addresses: token.Addresses, CA: joined.GetCaCertificate(), Certificate: joined.GetCertificate(), Key: key}, err
}

func (c *running) join(t *testing.T, name string) *pki.Credential {
	t.Helper()
	credential, err := c.tryJoin(t, name, &tugv1.CreateNodeTokenRequest{})
	must(t, err)
	return credential
}

type session = grpc.BidiStreamingClient[tugv1.SessionRequest, tugv1.SessionResponse]

// connect opens a session, and reads up to its end marker.
func connect(t *testing.T, node *pki.Credential, hello *tugv1.Node) (session, error) {
	t.Helper()
	hello.Level = cmp.Or(hello.Level, compat.Level)
	stream, err := tugv1.NewAgentServiceClient(dial(t, node)).Session(t.Context())
	must(t, err)
	must(t, stream.Send(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: hello}}))
	for {
		if message, err := stream.Recv(); err != nil || message.GetEndMarker() != nil {
			return stream, err
		}
	}
}

func wantCode(t *testing.T, what string, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("%s gives %v, want %s", what, err, want)
	}
}

// call makes any RPC with an empty request, and returns how its first answer went.
func call(t *testing.T, conn *grpc.ClientConn, method string) error {
	t.Helper()
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	must(t, err)
	if err := stream.SendMsg(&emptypb.Empty{}); !errors.Is(err, io.EOF) {
		must(t, err)
	}
	must(t, stream.CloseSend())
	return stream.RecvMsg(&emptypb.Empty{})
}

func TestEveryCallNeedsTheRightCertificate(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	_, nobody := c.anonymous(t, &tugv1.CreateNodeTokenRequest{})
	admin, node := dial(t, c.admin), dial(t, c.join(t, "app1"))

	for service, wrongRole := range map[*grpc.ServiceDesc]*grpc.ClientConn{
		&tugv1.OperatorService_ServiceDesc:               node,
		&tugv1.AgentService_ServiceDesc:                  admin,
		&tugv1.ControllerService_ServiceDesc:             node,
		&tugv1.MirrorService_ServiceDesc:                 admin,
		&tugv1.MemberService_ServiceDesc:                 admin,
		&grpc_health_v1.Health_ServiceDesc:               nil,
		&grpc_reflection_v1.ServerReflection_ServiceDesc: nil,
	} {
		var names []string
		for _, method := range service.Methods {
			names = append(names, method.MethodName)
		}
		for _, stream := range service.Streams {
			names = append(names, stream.StreamName)
		}
		for _, name := range names {
			method := "/" + service.ServiceName + "/" + name
			// These carry a proof of their own, and have their own tests.
			if method == tugv1.AgentService_Renew_FullMethodName || method == tugv1.MemberService_BeginJoin_FullMethodName {
				continue
			}
			wantCode(t, method+" without a certificate", call(t, nobody, method), codes.Unauthenticated)
			if wrongRole != nil && method != tugv1.AgentService_Join_FullMethodName {
				wantCode(t, method+" in the wrong role", call(t, wrongRole, method), codes.PermissionDenied)
			}
		}
	}

	health, err := grpc_health_v1.NewHealthClient(admin).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("health is %v, %v", health, err)
	}
	reflection, err := grpc_reflection_v1.NewServerReflectionClient(admin).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, reflection.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "tug.v1.OperatorService"},
	}))
	if answer, err := reflection.Recv(); len(answer.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
		t.Errorf("reflection gives %v, %v", answer, err)
	}
}

func TestATokenFixesWhatItGrants(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	fixed := &tugv1.CreateNodeTokenRequest{Grant: &tugv1.NodeGrant{Name: "db1", Labels: []string{"ssd"}}}
	_, err := c.tryJoin(t, "other", fixed)
	wantCode(t, "another name", err, codes.PermissionDenied)
	_, err = c.tryJoin(t, "a/b", &tugv1.CreateNodeTokenRequest{})
	wantCode(t, "a name with a slash", err, codes.InvalidArgument)
	_, err = c.tryJoin(t, "late", &tugv1.CreateNodeTokenRequest{Ttl: durationpb.New(time.Nanosecond)})
	wantCode(t, "an expired token", err, codes.Unauthenticated)

	node, err := c.tryJoin(t, "db1", fixed)
	must(t, err)
	_, err = c.tryJoin(t, "db1", fixed)
	wantCode(t, "a second key for the name", err, codes.AlreadyExists)
	_, err = connect(t, node, &tugv1.Node{Address: "10.0.0.2 evil\n"})
	wantCode(t, "a hello with a bad address", err, codes.InvalidArgument)

	old, err := connect(t, node, &tugv1.Node{})
	must(t, err)
	_, err = connect(t, node, &tugv1.Node{Name: "other", Labels: []string{"gpu"}})
	must(t, err)
	_, err = old.Recv()
	wantCode(t, "a replaced session", err, codes.Aborted)
	listing, err := c.operator.ListNodes(t.Context(), &tugv1.ListNodesRequest{})
	must(t, err)
	if len(listing.Nodes) != 1 || fmt.Sprint(listing.Nodes[0].Name, listing.Nodes[0].Labels) != "db1[ssd]" {
		t.Errorf("the nodes are %v", listing.Nodes)
	}
}

func TestANodeCannotReportForAnother(t *testing.T) {
	t.Parallel()
	c := start(t, Config{DataDir: t.TempDir()})
	owner, err := connect(t, c.join(t, "owner"), &tugv1.Node{})
	must(t, err)
	stranger, err := connect(t, c.join(t, "stranger"), &tugv1.Node{})
	must(t, err)

	_, err = c.operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: &tugv1.Project{Name: "../x"}})
	wantCode(t, "a project that no tugctl would send", err, codes.InvalidArgument)
	_, err = c.operator.Deploy(t.Context(), &tugv1.DeployRequest{Project: &tugv1.Project{
		Name: "p", NetworkMode: tugv1.NetworkMode_NETWORK_MODE_PUBLISHED,
		Networks: []*tugv1.Network{{Name: "tug_p", Key: "default"}},
		Services: []*tugv1.Service{{
			Name: "web", Placement: &tugv1.Placement{Nodes: []string{"owner"}},
			Container: &tugv1.ContainerSpec{Image: "app", Networks: []*tugv1.Attachment{{Network: "tug_p"}}},
		}},
	}})
	must(t, err)
	message, err := owner.Recv()
	must(t, err)
	report := func(from session, r *tugv1.Report) {
		must(t, from.Send(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Report{Report: r}}))
	}
	attempt := message.GetPlan().GetPreparation().GetAttempt()
	report(stranger, &tugv1.Report{Project: "p", Problem: "forged", Prepared: &tugv1.Prepared{Attempt: attempt, Problem: "forged"}})
	must(t, stranger.CloseSend())
	if message, err := stranger.Recv(); err == nil {
		t.Errorf("the stranger was sent %v", message)
	}

	report(owner, &tugv1.Report{Project: "p", Problem: "genuine"})
	hosts.Eventually(t, time.Minute, "only the owner's report to count", func() error {
		got, err := c.operator.GetProject(t.Context(), &tugv1.GetProjectRequest{Project: "p"})
		if waits := fmt.Sprintf("%q", got.GetProject().GetWaitingFor()); waits != `["web: owner is fetching app" "owner: genuine"]` {
			return fmt.Errorf("it waits for %s (%w)", waits, err)
		}
		return nil
	})
}
