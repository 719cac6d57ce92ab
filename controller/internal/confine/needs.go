package confine

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/placeholder"
)

// firstFreePort is the lowest that needs no root.
const firstFreePort = 1024

// danglingRepository is where Docker's containerd store finds, by digest, every image that has lost its tag.
const danglingRepository = "moby-dangling"

var (
	// usualPorts are Docker's API, etcd, the overlay and the controllers, wherever this cluster has put them.
	usualPorts = []uint32{2375, 2376, 2379, 2380, 4790, 7443, 7444}
	// imageID matches what Docker would look up as an image's ID, or the start of one.
	imageID     = regexp.MustCompile(`^(sha256:)?[0-9a-f]+$`)
	tmpfsOption = oneOf("rw ro exec noexec nosuid nodev noatime relatime size=* mode=* uid=* gid=* nr_inodes=*")
)

// finder collects the needs of one project.
type finder struct {
	Cluster
	project string
	// taken holds what other projects have, by key and name.
	taken map[Need]bool
	// longer holds the other projects whose names begin like this one's volumes and networks.
	longer map[string]bool
	// subdomainClash says that another project has the same subdomain, as my_shop and my-shop do.
	subdomainClash bool
	// persistent holds the project's persistent directories, and hasNested those with another inside.
	persistent, hasNested map[string]bool
	needs                 []Need
}

func needsOf(project *tugv1.Project, c Cluster) []Need {
	f := &finder{
		Cluster: c, project: project.Name, taken: map[Need]bool{}, longer: map[string]bool{},
		persistent: map[string]bool{}, hasNested: map[string]bool{},
	}
	for _, other := range c.Others {
		f.noteOther(other)
	}
	for _, image := range c.LocalImages {
		f.taken[Need{Key: keyImage, Value: repositoryOf(image)}] = true
	}
	for _, folder := range c.Folders {
		f.persistent[folder] = true
	}
	// Old containers run beside new ones, so their folders count too.
	for _, p := range append([]*tugv1.Project{project}, c.Live...) {
		for _, service := range p.Services {
			for _, m := range service.GetContainer().GetMounts() {
				if model.InPersistentDir(m) {
					f.persistent[m.Source] = true
				}
			}
		}
	}
	for folder := range f.persistent {
		for _, outer := range around(folder) {
			f.hasNested[outer] = true
		}
	}
	f.walk(project.Name, project.ProtoReflect())
	return ordered(f.needs)
}

// subdomainOf returns PROJECT as it stands in a generated host.
func subdomainOf(project string) string {
	return strings.Trim(strings.ReplaceAll(project, "_", "-"), "-")
}

func (f *finder) noteOther(other *tugv1.Project) {
	f.subdomainClash = f.subdomainClash || subdomainOf(other.Name) == subdomainOf(f.project)
	if strings.HasPrefix(other.Name, f.project+"_") {
		f.longer[other.Name] = true
	}
	for _, v := range other.Volumes {
		if !v.External {
			f.taken[Need{Key: keyVolume, Value: v.Name}] = true
		}
	}
	for _, n := range other.Networks {
		if !n.External {
			f.taken[Need{Key: keyNetwork, Value: n.Name}] = true
		}
	}
	for _, s := range other.Services {
		if len(s.Deliveries) > 0 || s.PullPolicy == tugv1.PullPolicy_PULL_POLICY_NEVER {
			f.taken[Need{Key: keyImage, Value: repositoryOf(s.GetContainer().GetImage())}] = true
		}
	}
}

func (f *finder) need(owner, key, value string) {
	if slices.Contains(switches, key) {
		value = ""
	}
	f.needs = append(f.needs, Need{owner, key, value})
}

// walk finds the needs of a message, and of all that is in it.
func (f *finder) walk(owner string, m protoreflect.Message) {
	switch part := m.Interface().(type) {
	case *tugv1.Service:
		owner = part.Name
	case *tugv1.Volume:
		owner = "volume " + part.Key
	case *tugv1.Network:
		owner = "network " + part.Key
	}
	if len(m.GetUnknown()) > 0 {
		f.need(owner, "a setting that this controller does not know", "")
	}
	f.checkInContext(owner, m.Interface())
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		name := nameOf(field)
		switch g, isRestricted := restricted[name]; {
		case isRestricted:
			for _, item := range itemsOf(field, value) {
				if g.admits == nil || !g.admits(item.String()) {
					f.need(owner, g.key, item.String())
				}
			}
		case isContextual[name]:
		case !isFree[name]:
			f.need(owner, string(field.Name()), "")
		case field.Message() != nil && !field.IsMap():
			for _, item := range itemsOf(field, value) {
				f.walk(owner, item.Message())
			}
		}
		return true
	})
}

// itemsOf returns a list's items, a map's keys, or else the one value.
func itemsOf(field protoreflect.FieldDescriptor, value protoreflect.Value) (items []protoreflect.Value) {
	switch {
	case field.IsList():
		for i := range value.List().Len() {
			items = append(items, value.List().Get(i))
		}
	case field.IsMap():
		value.Map().Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
			items = append(items, key.Value())
			return true
		})
	default:
		items = append(items, value)
	}
	return items
}

// checkInContext checks the fields in the table contextual.
func (f *finder) checkInContext(owner string, message proto.Message) {
	switch m := message.(type) {
	case *tugv1.Service:
		f.image(m)
	case *tugv1.ContainerSpec:
		for _, device := range m.Devices {
			f.need(owner, keyDevices, path.Clean(device.Source))
		}
		for _, options := range m.Tmpfs {
			for option := range strings.SplitSeq(options, ",") {
				if option != "" && !tmpfsOption(option) {
					f.need(owner, keyTmpfs, option)
				}
			}
		}
	case *tugv1.Mount:
		f.mount(owner, m)
	case *tugv1.Port:
		f.port(owner, m)
	case *tugv1.Route:
		for _, host := range model.HostsOf(m) {
			if f.Domain == "" || f.subdomainClash || !strings.HasSuffix(host, "."+subdomainOf(f.project)+"."+f.Domain) {
				f.need(owner, keyHost, host)
			}
		}
	case *tugv1.Volume:
		f.named(owner, keyVolume, m.Name, m.External)
	case *tugv1.Network:
		f.named(owner, keyNetwork, m.Name, m.External)
	}
}

// image admits what is uploaded with the release, and Docker's official images. A node's images
// are not kept apart, so any other name could find one that someone else's login has pulled.
func (f *finder) image(s *tugv1.Service) {
	image := s.GetContainer().GetImage()
	repository := repositoryOf(image)
	official := !strings.Contains(repository, "/") && !imageID.MatchString(image) && repository != danglingRepository &&
		s.PullPolicy != tugv1.PullPolicy_PULL_POLICY_NEVER
	switch {
	case len(s.Deliveries) > 0, strings.HasPrefix(repository, model.BuiltPrefix+f.project+"/"):
	case !official || f.taken[Need{Key: keyImage, Value: repository}]:
		f.need(s.Name, keyImage, repository)
	}
}

// repositoryOf returns a reference as `docker images` shows it, without tag or digest. An ID stays as it is.
func repositoryOf(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil || imageID.MatchString(image) {
		return image
	}
	return reference.FamiliarName(named)
}

func (f *finder) mount(owner string, m *tugv1.Mount) {
	switch m.Type {
	case tugv1.MountType_MOUNT_TYPE_ANONYMOUS:
		// Such a name is Docker's, and once filled in it could be that of another project's volume.
		if placeholder.In(m.Source) {
			f.need(owner, keyVolume, m.Source)
		}
	case tugv1.MountType_MOUNT_TYPE_VOLUME, tugv1.MountType_MOUNT_TYPE_TMPFS, tugv1.MountType_MOUNT_TYPE_SECRET:
	case tugv1.MountType_MOUNT_TYPE_SHIPPED, tugv1.MountType_MOUNT_TYPE_DATA:
		// Whoever writes to the outer folder can make the inner one a link, which Docker follows on the node at a
		// restart.
		if model.InPersistentDir(m) && (f.hasNested[m.Source] ||
			slices.ContainsFunc(around(m.Source), func(outer string) bool { return f.persistent[outer] })) {
			f.need(owner, keyNested, m.Source)
		}
	default:
		f.need(owner, keyBind, path.Clean(m.Source))
	}
}

// around returns the folders that a relative path lies in.
func around(inner string) (folders []string) {
	for outer := path.Dir(inner); outer != inner && model.Within(inner, outer); inner, outer = outer, path.Dir(outer) {
		folders = append(folders, outer)
	}
	return folders
}

func (f *finder) port(owner string, p *tugv1.Port) {
	first, last := p.Published, max(p.Published, p.PublishedEnd)
	covered := func(port uint32) bool { return first <= port && port <= last }
	switch {
	case last == 0, first >= firstFreePort && !slices.ContainsFunc(usualPorts, covered) &&
		!slices.ContainsFunc(f.Ports, covered):
	case first == last:
		f.need(owner, keyPorts, fmt.Sprint(first))
	default:
		f.need(owner, keyPorts, fmt.Sprintf("%d-%d", first, last))
	}
}

// named admits a volume or network with a name that Tug gives to this project and to no other.
func (f *finder) named(owner, key, name string, external bool) {
	under := func(project string) bool { return strings.HasPrefix(name+"_", "tug_"+project+"_") }
	own := !external && under(f.project) && !f.taken[Need{Key: key, Value: name}]
	for other := range f.longer {
		own = own && !under(other)
	}
	if !own {
		f.need(owner, key, name)
	}
}
