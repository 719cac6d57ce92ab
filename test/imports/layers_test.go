// Package imports holds the map of the module's packages, and tests that every import runs down that map.
package imports

// area is a top-level part of the module.
type area struct {
	// root is the folder of the area's packages.
	root string
	// uses has the roots of the other areas that it may import.
	uses string
	// layers run from top to bottom. A package may import only the packages in layers below its own, so neither
	// its neighbours in one layer nor anything above. Names are relative to root, and "internal/" is left out.
	layers []string
}

// areas must name every package of the module. Put a new package in the lowest layer that its imports allow.
var areas = []area{
	{root: "cmd/tugctl", uses: "cmd/internal internal gen", layers: []string{
		".",
		"command",
		`command/controllers command/credential command/doctor command/exec command/job command/node command/project
		 command/registry command/release command/secret command/stats command/volumes command/backup command/dns command/alert`,
		"logs",
		"session",
		"view",
		"terminal",
	}},
	{root: "cmd/tugd", uses: "cmd/internal controller nodeagent internal gen", layers: []string{
		".",
		"command",
	}},
	{root: "cmd/internal", uses: "internal", layers: []string{
		"cli reference",
	}},
	{root: "controller", uses: "placement internal gen", layers: []string{
		". simulation",
		"api",
		"keeper",
		"statearchive",
		"leader accesslog authz blobsync membership leaderproxy nodecall stats doctor etcd/etcdtest",
		"notify",
		"admission alerts status step",
		"reschedule restore secrets certs events",
		"release store",
		"transfer dataplan",
		"backups jobs",
		"reconcile",
		"volumes images nodes blobs confighash schema1",
		"logs logindex",
		"preview calls dns01",
		"state partial adopt confine loss variables errdefs seal etcd",
		"reach",
	}},
	{root: "nodeagent", uses: "internal gen", layers: []string{
		".",
		"reconciler",
		"dataops",
		"backup",
		"stats container dump images move pause pipes ingress reach resolver",
		"copies",
		"balancer engine health files forward hostsfile ingress/proxy nvidia overlay resolver/answer",
		"diskwatch meter ingress/access ingress/compress ingress/origin ingress/paths ingress/tunnel reposerver wgdevice",
		"logstore",
		"child datadir dataport journal nft procfs redact repoaccess resolvconf rsync sever treesize",
	}},
	{root: "placement", uses: "internal gen", layers: []string{
		".",
		"nodeplan",
		"endpoints",
		"capacity constraints hostports ipam ownership storage",
		"inventory sharing snapshot",
		"ipaddr netmode phrase replica sorted",
	}},
	{root: "internal", uses: "gen", layers: []string{
		"client/deploy",
		"client/describe client/pipes manifest",
		"programs client image manifest/compose manifest/sdl",
		"nodestore manifest/traefik",
		"archive datalink imagesource link metrics restic targets tree validate volume",
		"blob compat destination dirlock disk dockerconfig english filecopy htpasswd manifest/yamlfile model pki placeholder recovery schedule statedir usage version wait wireguard",
	}},
	{root: "gen", layers: []string{
		"tug/v1",
	}},
}

// outsideTheMap may import anything, and no area imports them.
var outsideTheMap = []string{"test", "examples"}

const (
	etcd      = "go.etcd.io/etcd"
	caddy     = "github.com/caddyserver"
	composeGo = "github.com/compose-spec"
	docker    = "github.com/docker/docker/client"
	cobra     = "github.com/spf13"
	terminal  = "golang.org/x/term"
)

// neverLinks has, for a package, the trees that neither it nor anything that it depends on may import.
var neverLinks = map[string][]string{
	"cmd/tugctl":      {etcd, caddy},
	"cmd/tugd":        {"internal/manifest", composeGo},
	"controller":      {"internal/manifest", "internal/client", composeGo, docker},
	"nodeagent":       {"internal/manifest", "internal/client", composeGo, etcd},
	"placement":       {"internal/manifest", etcd, docker},
	"internal/client": {cobra, terminal},
}

// neverImports has the direct imports that the layers would allow, but that a package's job rules out.
var neverImports = map[string][]string{
	// The store keeps records, and knows nothing of how they change.
	"controller/internal/store": {"controller/internal/reconcile", "controller/internal/volumes", "controller/internal/images"},
	// The status only reads: it cannot store, launch or move anything.
	"controller/internal/status": {"controller/internal/store", "controller/internal/reconcile", "controller/internal/reschedule"},
	// The client reports typed events, and leaves the terminal to its caller.
	"internal/client/deploy":   {cobra, terminal, "log"},
	"internal/client/describe": {cobra, terminal, "log"},
	"internal/client/pipes":    {cobra, terminal, "log"},
}

// decidesOnly are the packages that do no I/O, and have no clock and no randomness. The same goes for all that they
// import.
var decidesOnly = []string{
	"placement",
	"controller/internal/state",
	"controller/internal/alerts",
	"controller/internal/backups",
	"controller/internal/jobs",
	"controller/internal/calls",
	"controller/internal/partial",
	"controller/internal/preview",
	"controller/internal/reconcile",
	"controller/internal/release",
	"controller/internal/reschedule",
	"controller/internal/images",
	"controller/internal/schema1",
	"controller/internal/volumes",
	"controller/internal/transfer",
	"controller/internal/status",
	"controller/internal/step",
}
