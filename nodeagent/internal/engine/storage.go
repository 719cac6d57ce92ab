package engine

import (
	"regexp"

	"github.com/docker/docker/api/types/system"

	"github.com/tugctl/tug/internal/imagesource"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	containerdRoot   = "/var/lib/containerd"
	// containerdSocket is the machine's own containerd's. One that Docker starts keeps its data under Docker's.
	containerdSocket = "/run/containerd/containerd.sock"
)

// rootSetting finds the key `root` above the first table of containerd's configuration.
var rootSetting = regexp.MustCompile(`\A(?:[ \t]*(?:[^\s\[].*|\r)?\n)*?[ \t]*root[ \t]*=[ \t]*["']([^"']+)["']`)

// DataRoots returns the folders of Docker's images, containers and volumes, or none until it has been reached.
func (e *Engine) DataRoots() []string { return e.conn.daemon.Load().dataRoots }

// dataRoots adds containerd's folder to Docker's if the images and the containers' layers are there, which the API does not name.
func dataRoots(info system.Info, config []byte) []string {
	if !imagesource.UsesContainerd(info) || info.Containerd == nil || info.Containerd.Address != containerdSocket {
		return []string{info.DockerRootDir}
	}
	if match := rootSetting.FindSubmatch(config); match != nil {
		return []string{info.DockerRootDir, string(match[1])}
	}
	return []string{info.DockerRootDir, containerdRoot}
}
