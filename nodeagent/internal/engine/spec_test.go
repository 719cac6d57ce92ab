package engine

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/blkiodev"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/nat"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func requestFor(t *testing.T, api, text string) (container.CreateRequest, error) {
	t.Helper()
	plan := &tugv1.ContainerPlan{}
	if err := prototext.Unmarshal([]byte(text), plan); err != nil {
		t.Fatal(err)
	}
	c, err := client.NewClientWithOpts(client.WithVersion(api))
	if err != nil {
		t.Fatal(err)
	}
	d := &Daemon{client: c, version: "20.10.0", needsRotation: true}
	return d.request(Recipe{Plan: plan, Image: Image{name: "app", entrypoint: []string{"/app"}}}, map[string]string{})
}

func TestNetworksByAPIVersion(t *testing.T) {
	const plan = `endpoints {network: "a" address: "10.208.0.17"} endpoints {network: "b" address: "10.208.4.2"}`
	for api, want := range map[string]map[string]string{
		"1.41": {"a": ""},
		"1.44": {"a": "02:42:0a:d0:00:11", "b": "02:42:0a:d0:04:02"},
	} {
		r, err := requestFor(t, api, plan)
		macs := map[string]string{}
		for name, settings := range r.NetworkingConfig.EndpointsConfig {
			macs[name] = settings.MacAddress
		}
		if diff := cmp.Diff(want, macs); err != nil || diff != "" || r.HostConfig.NetworkMode != "a" {
			t.Errorf("API %s: %v, mode %s, %s", api, err, r.HostConfig.NetworkMode, diff)
		}
	}
}

func TestFeaturesOfNewerDaemons(t *testing.T) {
	for plan, want := range map[string]string{
		`spec {annotations {key: "a" value: "b"}}`:                                                                          "annotations needs Docker 24",
		`spec {mounts {type: MOUNT_TYPE_BIND source: "/" target: "/v" recursive: "readonly"}}`:                              "readonly needs Docker 25",
		`endpoints {network: "a"} spec {networks {network: "a" gw_priority: 1}}`:                                            "gw_priority needs Docker 28 ",
		`endpoints {network: "a"} spec {networks {network: "a" interface_name: "lan"}}`:                                     "interface_name needs Docker 28.1",
		`endpoints {network: "a"} endpoints {network: "b"} spec {networks {network: "b" mac_address: "02:00:00:00:00:01"}}`: "further network needs Docker 25",
		`spec {healthcheck {start_interval {seconds: 1}}}`:                                                                  "start_interval needs Docker 25",
		`spec {mounts {type: MOUNT_TYPE_VOLUME source: "v" target: "/v" subpath: "s"}}`:                                     "subpath needs Docker 26",
	} {
		if _, err := requestFor(t, "1.41", plan); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", plan, err, want)
		}
		if _, err := requestFor(t, "1.51", plan); err != nil {
			t.Errorf("%s: %v", plan, err)
		}
	}
}

func TestPortsAndMounts(t *testing.T) {
	r, err := requestFor(t, "1.51", `
		ports {host_ip: "10.0.0.2" published: 8000 published_end: 8001 target: 80 target_end: 81 protocol: "tcp"}
		ports {host_ip: "::1" published: 9000 published_end: 9009 target: 53 protocol: "udp"}
		ports {host_ip: "10.0.0.2" target: 80 protocol: "tcp"}
		spec {
			expose: "7000-7001/udp"
			mounts {type: MOUNT_TYPE_VOLUME source: "v" target: "/a" read_only: true}
			mounts {type: MOUNT_TYPE_VOLUME source: "v" target: "/b" no_copy: true}
			mounts {type: MOUNT_TYPE_BIND source: "/x" target: "/c" create_host_path: true selinux: "z" propagation: "rslave"}
			mounts {type: MOUNT_TYPE_BIND source: "/x:y" target: "/d" create_host_path: true}
			mounts {type: MOUNT_TYPE_TMPFS target: "/e" tmpfs_size: 1024 tmpfs_mode: 01777}
		}`)
	if err != nil {
		t.Fatal(err)
	}
	for _, diff := range []string{
		cmp.Diff(nat.PortMap{
			"80/tcp": {{HostIP: "10.0.0.2", HostPort: "8000"}, {HostIP: "10.0.0.2"}},
			"81/tcp": {{HostIP: "10.0.0.2", HostPort: "8001"}},
			"53/udp": {{HostIP: "::1", HostPort: "9000-9009"}},
		}, r.HostConfig.PortBindings),
		cmp.Diff(nat.PortSet{"80/tcp": {}, "81/tcp": {}, "53/udp": {}, "7000/udp": {}, "7001/udp": {}}, r.ExposedPorts),
		cmp.Diff([]string{"v:/a:ro", "/x:/c:rw,z,rslave"}, r.HostConfig.Binds),
		cmp.Diff([]mount.Mount{
			{Type: "volume", Source: "v", Target: "/b", VolumeOptions: &mount.VolumeOptions{NoCopy: true}},
			{Type: "bind", Source: "/x:y", Target: "/d", BindOptions: &mount.BindOptions{CreateMountpoint: true}},
			{Type: "tmpfs", Target: "/e", TmpfsOptions: &mount.TmpfsOptions{SizeBytes: 1024, Mode: 0o1777}},
		}, r.HostConfig.Mounts),
	} {
		if diff != "" {
			t.Error(diff)
		}
	}
}

func TestDevicesAndBlockIO(t *testing.T) {
	r, err := requestFor(t, "1.51", `spec {
		devices {source: "/dev/sda" target: "/dev/xvda" permissions: "r"} devices {source: "vendor.com/gpu=0"}
		device_requests {driver: "nvidia" count: -1 capabilities: ["compute", "gpu"]}
		resources {blkio_limits {kind: "weight" path: "/dev/sda" value: 300} blkio_limits {kind: "write_iops" path: "/dev/sdb" value: 9}}
	}`)
	want := container.Resources{
		OomKillDisable: new(false),
		Devices:        []container.DeviceMapping{{PathOnHost: "/dev/sda", PathInContainer: "/dev/xvda", CgroupPermissions: "r"}},
		DeviceRequests: []container.DeviceRequest{
			{Driver: "nvidia", Count: -1, Capabilities: [][]string{{"compute", "gpu"}}},
			{Driver: "cdi", DeviceIDs: []string{"vendor.com/gpu=0"}},
		},
		BlkioWeightDevice:    []*blkiodev.WeightDevice{{Path: "/dev/sda", Weight: 300}},
		BlkioDeviceWriteIOps: []*blkiodev.ThrottleDevice{{Path: "/dev/sdb", Rate: 9}},
	}
	if diff := cmp.Diff(want, r.HostConfig.Resources); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

// A change here would make an upgraded agent remake networks.
func TestDefinitionIsStable(t *testing.T) {
	n := &tugv1.Network{Internal: true, DriverOpts: map[string]string{"a": "b"}, Pools: []*tugv1.AddressPool{{Subnet: "10.0.0.0/24"}, {Subnet: "fd00::/64"}}}
	sum := sha256.Sum256([]byte(`{"options":{"a":"b"},"pool0":{"gateway":"","range":"","subnet":"fd00::/64"},"settings":{"internal":"true"}}`))
	if got, want := definitionOf(n), hex.EncodeToString(sum[:8]); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestResolveUser(t *testing.T) {
	files := map[string]string{"/etc/passwd": "# users\nroot:x:0:0::/:\nwww:x:33:34::/:\nshort:x\n", "/etc/group": "staff:x:50:\n"}
	for text, want := range map[string]string{
		"":          "{0 0} []",
		"7:8":       "{7 8} []",
		"www":       "{33 34} [/etc/passwd]",
		"33":        "{33 34} [/etc/passwd]",
		"1000":      "{1000 0} [/etc/passwd]",
		"www:9":     "{33 9} [/etc/passwd]",
		"7:staff":   "{7 50} [/etc/group]",
		"short":     `"short" is not in the image's /etc/passwd`,
		"www:wheel": `"wheel" is not in the image's /etc/group`,
	} {
		var read []string
		user, err := resolveUser(text, func(path string) ([]byte, error) {
			read = append(read, path)
			return []byte(files[path]), nil
		})
		if got := fmt.Sprint(user, read, err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestEmptyDiffersFromUnset(t *testing.T) {
	for plan, want := range map[string][]string{
		`spec {}`:              nil,
		`spec {entrypoint {}}`: {},
		`spec {command {}}`:    {"/app"},
	} {
		if r, _ := requestFor(t, "1.41", plan); !cmp.Equal(want, []string(r.Entrypoint)) {
			t.Errorf("%s: entrypoint %#v, want %#v", plan, r.Entrypoint, want)
		}
	}
	if r, _ := requestFor(t, "1.41", `spec {logging {}}`); len(r.HostConfig.LogConfig.Config) > 0 {
		t.Errorf("rotation overrides `logging`: %v", r.HostConfig.LogConfig)
	}
}

func TestSettingsAreOnlyThoseOfThisDaemon(t *testing.T) {
	path := filepath.Join(t.TempDir(), "daemon.json")
	if err := os.WriteFile(path, []byte(`{"log-opts": {"max-size": "1g"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for root, want := range map[string]string{"/var/lib/docker": "1g", "/home/me/.local/share/docker": ""} {
		if got := readSettings(path, root).LogOpts["max-size"]; got != want {
			t.Errorf("data root %s: max-size %q, want %q", root, got, want)
		}
	}
}

func TestExplain(t *testing.T) {
	const endpoint = "Error response from daemon: driver failed programming external connectivity on endpoint web (0a1b): "
	for text, want := range map[string]string{
		endpoint + "Bind for 10.0.0.2:8080 failed: port is already allocated":                      "port 10.0.0.2:8080 is taken by another container",
		endpoint + "failed to bind host port for [::1]:80:10.1.0.2:80/tcp: address already in use": "port [::1]:80 is taken by another program",
		endpoint + "listen tcp4 10.0.0.9:80: bind: cannot assign requested address":                "port 10.0.0.9:80 cannot be bound",
		"Error response from daemon: OCI runtime create failed: runc create failed: exec: x":       "exec: x",
	} {
		if got := explain(errors.New(text)).Error(); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
