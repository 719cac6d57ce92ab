package release

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAPlanListsOnlyTheRoutesThatChange(t *testing.T) {
	was, now, want := &tugv1.Project{}, &tugv1.Project{}, &tugv1.DeployResponse{}
	for m, text := range map[proto.Message]string{
		was: `services {name: "web"
			routes {hosts: ["a.com", "old.com"] path: "/" port: 80 redirect_from: "www.a.com"}
			routes {hosts: "a.com" path: "/api" port: 80 request_headers {name: "Token" value: "one"}}}`,
		now: `services {name: "web"
			routes {hosts: ["a.com", "new.com"] path: "/" port: 80 redirect_from: ["b.com", "www.a.com"]}
			routes {hosts: "a.com" path: "/admin" port: 81 basic_auth {secret: "S"} allow: "10.0.0.0/8" response_headers {name: "Server"}}
			routes {hosts: "a.com" path: "/api" port: 80 request_headers {name: "Token" value: "two"}}}`,
		want: `
			routes {route: "a.com/admin" service: "web" added: true port: 81
				options: ["basic_auth", "allow: 10.0.0.0/8", "headers.response: no Server"]}
			routes {route: "a.com/api" service: "web" port: 80 options: "headers.request: Token"}
			routes {route: "b.com" service: "web" added: true redirect_to: "a.com"}
			routes {route: "new.com" service: "web" added: true port: 80}
			routes {route: "old.com" service: "web" removed: true}`,
	} {
		if err := prototext.Unmarshal([]byte(text), m); err != nil {
			t.Fatal(err)
		}
	}
	if got := (&tugv1.DeployResponse{Routes: compareRoutes(was.Services, now.Services)}); !proto.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
