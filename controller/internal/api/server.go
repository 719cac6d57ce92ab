// Package api has the controller's gRPC handlers, one type for each subject. A handler checks what it is sent, and
// leaves every decision to the leader. The package authz has checked the caller before any handler runs.
//
// A new RPC needs a method on the handler of its subject, or the package does not compile, and a row in
// authz's rules, or a test fails. An RPC that needs something from a node asks through the package nodecall.
package api

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/blobs"
	"github.com/tugctl/tug/controller/internal/blobsync"
	"github.com/tugctl/tug/controller/internal/keeper"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/nodecall"
	"github.com/tugctl/tug/controller/internal/notify"
	"github.com/tugctl/tug/controller/internal/statearchive"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
)

// operatorService only gathers the handlers of one gRPC service. Like every service here, it embeds the generated
// "Unsafe" interface and not the "Unimplemented" struct, so that an RPC without a handler does not compile.
type operatorService struct {
	tugv1.UnsafeOperatorServiceServer
	*backupHandler
	*blobHandler
	*joinHandler
	*logHandler
	*nodeHandler
	*projectHandler
	*releaseHandler
	*secretHandler
	*volumeHandler
}

// agentService gathers the handlers of the agents' service.
type agentService struct {
	tugv1.UnsafeAgentServiceServer
	*blobHandler
	*joinHandler
	*logHandler
	*previewHandler
	*sessionHandler
}

// NewServer returns the server for one term.
func NewServer(
	l *leader.Leader, term *store.Term, content *blobs.Store, members *membership.Members,
	standbys *blobsync.Hub, repositories *keeper.Keeper, notifier *notify.Notifier,
) (*grpc.Server, error) {
	config, err := term.CA.ServerTLS(pki.Identity{Cluster: term.ClusterID, Role: pki.RoleController, Name: "controller"})
	if err != nil {
		return nil, err
	}
	schema := schemaChecker{term: term, members: members}
	authorizer := &authz.Authorizer{
		ClusterID:    term.ClusterID,
		Credentials:  &authz.Credentials{Read: term.Credential},
		CheckNode:    l.Agents.Authenticate,
		CheckEntry:   l.Projects.CheckEntry,
		CheckRequest: schema.check,
	}
	server := grpc.NewServer(append(link.ServerOptions(config),
		grpc.ChainUnaryInterceptor(unaryStatus, authorizer.Unary, clusterHeaders(term, members)),
		grpc.ChainStreamInterceptor(streamStatus, authorizer.Stream),
	)...)

	var (
		access  = &authz.BlobAccess{Store: content, UsedBy: l.Projects.BlobRefsOf}
		tokens  = tokenIssuer{events: l.Events, term: term, members: members}
		running = &commands{}
		send    = nodecall.Sender(l.Agents.Send)
	)
	transfers := &blobHandler{projects: l.Projects, blobs: content, access: access, standbys: standbys, commands: running}
	joins := &joinHandler{agents: l.Agents, term: term, tokens: tokens}
	logs := &logHandler{
		projects: l.Projects, calls: nodecall.NewBroker[*tugv1.SendLogsRequest, *tugv1.SendLogsResponse](send),
	}
	accessLogs := &accessLogHandler{
		projects: l.Projects, calls: nodecall.NewBroker[*tugv1.SendAccessLogRequest, *tugv1.SendAccessLogResponse](send),
	}
	previews := &previewHandler{
		projects: l.Projects, blobs: content,
		calls: nodecall.NewBroker[*tugv1.PreviewRequest, *tugv1.PreviewResponse](send),
	}
	exec := &execHandler{
		events: l.Events, oneOffs: l.OneOffs, projects: l.Projects, members: members, access: access, commands: running,
		calls: nodecall.NewBroker[*tugv1.AttachRequest, *tugv1.AttachResponse](send),
	}
	usage := &statsHandler{
		projects: l.Projects, nodes: l.Nodes, calls: nodecall.NewBroker[*tugv1.SendStatsRequest, *tugv1.SendStatsResponse](send),
	}
	doctor := &doctorHandler{
		snapshot: l.Snapshot, receivers: notifier.Receivers, members: members, blobs: content, busy: make(chan struct{}, 1),
		calls: nodecall.NewBroker[*tugv1.CheckupRequest, *tugv1.CheckupResponse](send),
	}

	tugv1.RegisterOperatorServiceServer(server, operatorService{
		backupHandler: &backupHandler{
			events: l.Events, restore: l.Restore, source: statearchive.Source{Term: term, Blobs: content, Standbys: standbys},
		},
		blobHandler:    transfers,
		joinHandler:    joins,
		logHandler:     logs,
		nodeHandler:    &nodeHandler{nodes: l.Nodes},
		projectHandler: &projectHandler{projects: l.Projects},
		releaseHandler: &releaseHandler{
			projects: l.Projects, releases: l.Releases, members: members, schema: schema, blobs: content,
			access: access, standbys: standbys, previews: previews,
		},
		secretHandler: &secretHandler{logins: l.Logins, secrets: l.Secrets, members: members},
		volumeHandler: &volumeHandler{projects: l.Projects, volumes: l.Volumes},
	})
	tugv1.RegisterAgentServiceServer(server, agentService{
		blobHandler:    transfers,
		joinHandler:    joins,
		logHandler:     logs,
		previewHandler: previews,
		sessionHandler: &sessionHandler{agents: l.Agents, term: term, members: members},
	})
	tugv1.RegisterTransferServiceServer(server, &transferHandler{
		transfers: l.Transfers, volumes: l.Volumes, members: members, schema: schema, awaitCatalog: repositories.AwaitCatalog,
	})
	tugv1.RegisterBackupServiceServer(server, &dataBackupHandler{backups: l.Backups, keeper: repositories})
	tugv1.RegisterJobServiceServer(server, &jobHandler{jobs: l.Jobs})
	tugv1.RegisterStopServiceServer(server, &stopHandler{stops: l.Stops, schema: schema})
	tugv1.RegisterAccessLogServiceServer(server, accessLogs)
	tugv1.RegisterAccessSourceServiceServer(server, accessLogs)
	tugv1.RegisterExecServiceServer(server, exec)
	tugv1.RegisterAttachServiceServer(server, exec)
	pipes := newPipeHandler(l, send)
	tugv1.RegisterPipeServiceServer(server, pipes)
	tugv1.RegisterPipeEndServiceServer(server, pipes)
	tugv1.RegisterStatsServiceServer(server, usage)
	tugv1.RegisterStatsSourceServiceServer(server, usage)
	tugv1.RegisterDoctorServiceServer(server, doctor)
	tugv1.RegisterCheckupServiceServer(server, doctor)
	tugv1.RegisterAlertServiceServer(server, &alertHandler{events: l.Events, projects: l.Projects, notifier: notifier})
	tugv1.RegisterDnsServiceServer(server, &dnsHandler{zones: l.DNSZones})
	tugv1.RegisterEventServiceServer(server, &eventHandler{events: l.Events})
	tugv1.RegisterCredentialServiceServer(server, &credentialHandler{
		events: l.Events, term: term, credentials: authorizer.Credentials,
	})
	tugv1.RegisterControllerServiceServer(server, &controllerHandler{
		events: l.Events, projects: l.Projects, term: term, members: members, tokens: tokens, standbys: standbys,
	})
	tugv1.RegisterRepositoryServiceServer(server, &repositoryHandler{agents: l.Agents, backups: l.Backups, keeper: repositories})
	tugv1.RegisterMemberServiceServer(server, &memberHandler{events: l.Events, term: term, members: members})
	tugv1.RegisterMirrorServiceServer(server, &blobSyncHandler{blobs: content, standbys: standbys})
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	return server, nil
}

// clusterHeaders tells operators the controllers' addresses and the cluster's level, with every unary response.
func clusterHeaders(term *store.Term, members *membership.Members) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if authz.CallerOf(ctx).Credential != nil {
			view := members.Now()
			_ = grpc.SetHeader(ctx, metadata.MD{ // It cannot fail, since nothing has been sent yet.
				link.AddressesHeader: view.Addresses,
				link.FormerHeader:    view.Former,
				link.LevelHeader:     {fmt.Sprint(term.Schema())},
			})
		}
		return handler(ctx, request)
	}
}
