// Package engine speaks to the Docker Engine in Tug's terms. It translates
// plans into API calls and decides nothing. It changes only objects
// that carry its cluster's and node's labels, and those of a Docker Compose
// project that it is told to take over. Images have no such labels: which to
// remove is its caller's business.
package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"
)

const (
	oldestAPI      = "1.41"
	connectTimeout = 10 * time.Second
	// callTimeout bounds a call that does not wait for a container or a registry.
	callTimeout  = 2 * time.Minute
	daemonConfig = "/etc/docker/daemon.json"
)

// Daemon is one run of a Docker daemon. The next run may be another version.
type Daemon struct {
	client  *client.Client
	options []client.Opt
	version string
	cpus    int
	memory  int64
	// root is the folder of its images, containers and volumes.
	root string
	// dataRoots has root, and containerd's folder if the images are there.
	dataRoots []string
	// needsRotation is set if its log driver would let files grow for ever.
	needsRotation bool
	// hostGateway is what "host-gateway" stands for.
	hostGateway []netip.Addr
	// bridgeGateway is hostGateway if that is the default bridge's address, which leads nowhere but to the node.
	bridgeGateway []netip.Addr
	// dns and dnsOptions are what containers get in place of those in the node's resolv.conf.
	dns        []netip.Addr
	dnsOptions []string
	security   security
	// apart is set if its bridges are in a network namespace or a virtual machine of its own.
	apart bool
}

// Connect reaches a daemon and agrees on an API version with it.
func Connect(ctx context.Context, options ...client.Opt) (*Daemon, error) {
	// A daemon that is shutting down takes no new connection. On an old one it
	// would try to start the containers that it has just stopped.
	noReuse := client.WithHTTPHeaders(map[string]string{"Connection": "close"})
	c, err := client.NewClientWithOpts(slices.Concat(
		[]client.Opt{client.WithAPIVersionNegotiation(), noReuse}, options, []client.Opt{leaveStopped})...)
	if err != nil {
		return nil, fmt.Errorf("cannot use Docker: %w; check DOCKER_HOST", err)
	}
	d := &Daemon{client: c, options: options}
	if err := d.learn(ctx); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Unreached stands for a daemon until an Engine reaches it. Every call fails with ErrUnavailable.
func Unreached(options ...client.Opt) (*Daemon, error) {
	c, err := client.NewClientWithOpts(client.WithDialContext(func(context.Context, string, string) (net.Conn, error) {
		return nil, ErrUnavailable
	}))
	return &Daemon{client: c, options: options}, err
}

func (d *Daemon) learn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	info, err := d.client.Info(ctx)
	if err != nil {
		return fmt.Errorf("cannot reach Docker at %s: %w; start Docker, or set DOCKER_HOST",
			d.client.DaemonHost(), transportCause(err))
	}
	d.version, d.cpus, d.memory = info.ServerVersion, info.NCPU, info.MemTotal
	if !d.speaks(oldestAPI) {
		return fmt.Errorf("cannot use Docker %s with API %s; Tug needs Docker 20.10 (API %s) or later",
			d.version, d.client.ClientVersion(), oldestAPI)
	}

	d.security, d.root = securityOf(info), info.DockerRootDir
	containerd, _ := os.ReadFile(containerdConfig) // Without the file, containerd has its defaults.
	d.dataRoots = dataRoots(info, containerd)
	d.apart = slices.Contains(info.SecurityOptions, "name=rootless") || info.OperatingSystem == "Docker Desktop"
	settings := readSettings(daemonConfig, info.DockerRootDir)
	d.needsRotation = info.LoggingDriver == "json-file" && settings.LogOpts["max-size"] == ""
	d.dns, d.dnsOptions = settings.DNS, settings.DNSOptions
	d.hostGateway = settings.HostGatewayIPs
	if settings.HostGatewayIP.IsValid() {
		d.hostGateway = append(d.hostGateway, settings.HostGatewayIP)
	}
	if len(d.hostGateway) == 0 {
		// A daemon without a default bridge has no host gateway.
		bridge, _ := d.client.NetworkInspect(ctx, network.NetworkBridge, network.InspectOptions{})
		d.hostGateway = gateways(bridge.IPAM.Config)
		d.bridgeGateway = d.hostGateway
	}
	return nil
}

// settings are those of a daemon's that the API does not tell.
type settings struct {
	DataRoot       string            `json:"data-root"`
	LogOpts        map[string]string `json:"log-opts"`
	HostGatewayIP  netip.Addr        `json:"host-gateway-ip"`
	HostGatewayIPs []netip.Addr      `json:"host-gateway-ips"`
	DNS            []netip.Addr      `json:"dns"`
	DNSOptions     []string          `json:"dns-opts"`
}

// readSettings returns Docker's defaults unless the file is that of the daemon
// with this data root. A rootless daemon, for one, does not read it.
func readSettings(path, dataRoot string) settings {
	s := settings{DataRoot: "/var/lib/docker"}
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &s) != nil || filepath.Clean(s.DataRoot) != dataRoot {
		return settings{}
	}
	return s
}

// gateways fills in the subnet's first address where Docker leaves the gateway
// out, as it does until its first restart.
func gateways(pools []network.IPAMConfig) (addresses []netip.Addr) {
	for _, pool := range pools {
		if gateway, err := netip.ParseAddr(pool.Gateway); err == nil {
			addresses = append(addresses, gateway)
		} else if subnet, err := netip.ParsePrefix(pool.Subnet); err == nil {
			addresses = append(addresses, subnet.Masked().Addr().Next())
		}
	}
	return addresses
}

// Close releases the daemon's idle connections.
func (d *Daemon) Close() { _ = d.client.Close() }

func (d *Daemon) speaks(api string) bool {
	return versions.GreaterThanOrEqualTo(d.client.ClientVersion(), api)
}
