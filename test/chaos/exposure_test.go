package chaos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/test/internal/cluster"
)

// exposesNothing is promise 8.
func exposesNothing(w *world, e *episode) error {
	var errs []error
	for _, n := range w.nodes {
		errs = append(errs, w.listensNarrowly(n))
	}
	if e.unsettled == nil {
		for _, ctl := range w.controllers {
			errs = append(errs, w.refusesStrangers(ctl))
		}
	}
	return errors.Join(errs...)
}

// listensNarrowly allows, on every interface, the two ports that --ingress asks for,
// and the overlay's, which the kernel binds in no other way and the node's firewall guards.
func (w *world) listensNarrowly(n *cluster.Node) error {
	allowed := []string{"udp/4790"}
	if slices.Contains(w.ingresses, n) {
		allowed = append(allowed, "tcp/80", "tcp/443")
	}
	out, err := n.Command(w.t.Context(), "ss", "--no-header", "--listening", "--numeric", "--tcp", "--udp").Output()
	w.must(err)
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		host, port, err := net.SplitHostPort(fields[4])
		w.must(err)
		if slices.Contains([]string{"*", "0.0.0.0", "::"}, host) && !slices.Contains(allowed, fields[0]+"/"+port) {
			return fmt.Errorf("%s listens on %s %s", n.Name, fields[0], fields[4])
		}
	}
	return nil
}

// refusesStrangers makes every call of the contract, empty and without a certificate.
func (w *world) refusesStrangers(ctl *cluster.Controller) error {
	admin, err := pki.LoadCredential(w.Admin())
	w.must(err)
	config, err := admin.ClientTLS()
	w.must(err)
	config.Certificates = nil
	conn, err := grpc.NewClient("passthrough:///"+ctl.Address(), grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return w.client.DialContext(ctx, "tcp", address)
		}))
	w.must(err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(w.t.Context(), cluster.Patience)
	defer cancel()

	// These carry their own proof, so an empty one may be refused as malformed.
	withProof := []string{tugv1.AgentService_Join_FullMethodName, tugv1.AgentService_Renew_FullMethodName, tugv1.MemberService_BeginJoin_FullMethodName}
	for _, method := range contract() {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		if err == nil {
			// If the call is refused by now, RecvMsg says how.
			_ = stream.SendMsg(&emptypb.Empty{})
			_ = stream.CloseSend()
			err = stream.RecvMsg(&emptypb.Empty{})
		}
		code := status.Code(err)
		if code != codes.Unauthenticated && (!slices.Contains(withProof, method) || code != codes.InvalidArgument && code != codes.PermissionDenied) {
			return fmt.Errorf("without a certificate, %s on %s gives %s: %s", method, ctl.Node.Name, code, status.Convert(err).Message())
		}
		w.tally["calls refused for want of a certificate"]++
	}
	return nil
}

func contract() (methods []string) {
	protoregistry.GlobalFiles.RangeFilesByPackage("tug.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				methods = append(methods, fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(j).Name()))
			}
		}
		return true
	})
	return methods
}
