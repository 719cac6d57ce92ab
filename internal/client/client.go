// Package client is what a program needs in order to operate a Tug cluster: it finds a credential, connects, waits
// out a change of leader, retries, and explains errors. It prints nothing. Releases are in the subpackage deploy.
package client

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/internal/validate"
)

const (
	// RetryWindow is how long a controller may be absent before a call gives up.
	RetryWindow = 3 * time.Second
	// CallTimeout bounds a call that has a single answer.
	CallTimeout = time.Minute
)

// ErrInterrupted means that the caller's context ended.
var ErrInterrupted = errors.New("interrupted")

// Client is a connection to a cluster's leader, through any of its controllers.
type Client struct {
	tugv1.OperatorServiceClient
	AccessLogs   tugv1.AccessLogServiceClient
	Alerts       tugv1.AlertServiceClient
	Controllers  tugv1.ControllerServiceClient
	Credentials  tugv1.CredentialServiceClient
	DNS          tugv1.DnsServiceClient
	Doctor       tugv1.DoctorServiceClient
	Events       tugv1.EventServiceClient
	Commands     tugv1.ExecServiceClient
	Pipes        tugv1.PipeServiceClient
	Stats        tugv1.StatsServiceClient
	Stops        tugv1.StopServiceClient
	Jobs         tugv1.JobServiceClient
	Transfers    tugv1.TransferServiceClient
	Backups      tugv1.BackupServiceClient
	Repositories tugv1.RepositoryServiceClient

	credential Credential
	prober     *prober
	conn       *grpc.ClientConn
	// lastHeader is the latest response header that listed the controllers.
	lastHeader atomic.Pointer[metadata.MD]
}

// Connect returns a client that the caller must close.
func Connect(ctx context.Context, credential Credential) (*Client, error) {
	prober, err := newProber(credential)
	if err != nil {
		return nil, err
	}
	c := &Client{credential: credential, prober: prober}
	options := append(c.failoverOptions(), c.levelOptions()...)
	if c.conn, err = link.DialTLS(credential.Addresses, prober.tls, options...); err != nil {
		return nil, fmt.Errorf("%s: %w", credential.Source, err)
	}
	c.OperatorServiceClient = tugv1.NewOperatorServiceClient(c.conn)
	c.AccessLogs = tugv1.NewAccessLogServiceClient(c.conn)
	c.Alerts = tugv1.NewAlertServiceClient(c.conn)
	c.Controllers = tugv1.NewControllerServiceClient(c.conn)
	c.Credentials = tugv1.NewCredentialServiceClient(c.conn)
	c.DNS = tugv1.NewDnsServiceClient(c.conn)
	c.Doctor = tugv1.NewDoctorServiceClient(c.conn)
	c.Events = tugv1.NewEventServiceClient(c.conn)
	c.Commands = tugv1.NewExecServiceClient(c.conn)
	c.Pipes = tugv1.NewPipeServiceClient(c.conn)
	c.Stats = tugv1.NewStatsServiceClient(c.conn)
	c.Stops = tugv1.NewStopServiceClient(c.conn)
	c.Jobs = tugv1.NewJobServiceClient(c.conn)
	c.Transfers = tugv1.NewTransferServiceClient(c.conn)
	c.Backups = tugv1.NewBackupServiceClient(c.conn)
	c.Repositories = tugv1.NewRepositoryServiceClient(c.conn)

	soon, cancel := context.WithTimeout(ctx, RetryWindow)
	defer cancel()
	if !c.awaitConnection(soon) && !c.awaitElection(ctx) {
		if err := prober.whyNoLeader(ctx); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

// Close also saves the controllers' current addresses in the credential's file.
func (c *Client) Close() {
	c.conn.Close()
	if header := c.lastHeader.Load(); header != nil && c.credential.Source != credentialVariable {
		saveAddresses(c.credential.Source, *header)
	}
}

// Project returns a project's status.
func (c *Client) Project(ctx context.Context, name string) (*tugv1.ProjectStatus, error) {
	response, err := Call(ctx, c, c.GetProject, &tugv1.GetProjectRequest{Project: name})
	return response.GetProject(), err
}

// IssueCredential makes a key here, and has the cluster sign it. With no addresses, the new credential gets the client's.
func (c *Client) IssueCredential(
	ctx context.Context, request *tugv1.CreateCredentialRequest, addresses []string,
) (issued *pki.Credential, expiry *timestamppb.Timestamp, err error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, nil, err
	}
	if request.Csr, err = pki.Request(key); err != nil {
		return nil, nil, err
	}
	created, err := Call(ctx, c, c.Credentials.CreateCredential, request)
	if err != nil {
		return nil, nil, err
	}
	if len(addresses) == 0 {
		addresses = c.credential.Addresses
	}
	issued = &pki.Credential{Addresses: addresses, CA: c.credential.CA, Certificate: created.GetCertificate(), Key: key}
	return issued, created.GetCredential().GetExpiresAt(), nil
}

// Explain turns a call's error into one for a person.
func (c *Client) Explain(ctx context.Context, err error) error {
	failure, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	if ctx.Err() != nil {
		return ErrInterrupted
	}
	controller := "the controller at " + strings.Join(c.credential.Addresses, " or ")
	switch failure.Code() {
	case codes.Unavailable:
		if err := c.prober.whyNoLeader(ctx); err != nil {
			return err
		}
		if transportFailure.MatchString(failure.Message()) {
			return fmt.Errorf("lost the connection to %s; try again", controller)
		}
		return fmt.Errorf("%s is not ready: %s", controller, failure.Message())
	case codes.Unauthenticated, codes.PermissionDenied:
		return fmt.Errorf("%s refused the credential %s: %s", controller, c.credential.Source, failure.Message())
	case codes.DeadlineExceeded, codes.Canceled:
		return fmt.Errorf("%s did not finish its answer; see its log, and try again", controller)
	case codes.Unimplemented:
		return fmt.Errorf("%s does not know this command; upgrade it to the version of tugctl", controller)
	case codes.Internal, codes.Unknown, codes.DataLoss:
		return fmt.Errorf("%s failed: %s", controller, failure.Message())
	default:
		// A refusal has a line for each service, and several may have the same reason.
		return errors.New(strings.Join(validate.GroupLines(strings.Split(failure.Message(), "\n")), "\n"))
	}
}

// transportFailure matches what gRPC says of a broken connection, which has the
// same code as a controller's own refusal.
var transportFailure = regexp.MustCompile(`connection error|error reading from server|transport|` +
	`connection is (closing|draining)|keepalive|(read|write) tcp`)
