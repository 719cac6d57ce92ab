package engine

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// maxAccounts bounds what is read of an image's /etc/passwd or /etc/group.
const maxAccounts = 4 << 20

// User is who a container runs as. The zero value is root.
type User struct{ UID, GID int }

// UserOf returns who a container of the image would run as.
func (cs *Containers) UserOf(ctx context.Context, project string, plan *tugv1.ContainerPlan, image Image) (User, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Docker shows files only in a container, and the real one cannot be created
	// before the sources of its mounts, which need an owner. This one never starts.
	name, created := generatedName(project, plan.GetKey())+"-user", false
	defer func() {
		if created {
			_ = cs.conn.client().ContainerRemove(context.WithoutCancel(ctx), name, container.RemoveOptions{RemoveVolumes: true})
		}
	}()
	return resolveUser(cmp.Or(plan.GetSpec().GetUser(), image.user), func(path string) ([]byte, error) {
		mounts := plan.GetSpec().GetMounts()
		if i := slices.IndexFunc(mounts, func(m *tugv1.Mount) bool {
			return m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && m.GetTarget() == path
		}); i >= 0 {
			return os.ReadFile(mounts[i].GetSource())
		}
		if !created {
			if err := cs.createSample(ctx, name, image, plan.GetSpec().GetPlatform(), nil); err != nil {
				return nil, err
			}
			created = true
		}
		return cs.readFile(ctx, name, path)
	})
}

// CheckUser refuses a `user` that names no account of the image. Docker finds that only at the
// start, when the container that this one replaces has stopped.
func (cs *Containers) CheckUser(ctx context.Context, project string, plan *tugv1.ContainerPlan, image Image) error {
	user := plan.GetSpec().GetUser()
	mountsAccounts := model.Covers(plan.GetSpec(), "/etc/passwd") || model.Covers(plan.GetSpec(), "/etc/group")
	if strings.Trim(user, "0123456789:") == "" || user == "root" || mountsAccounts {
		return nil
	}
	_, err := cs.UserOf(ctx, project, plan, image)
	return err
}

// createSample makes a container that belongs to no project, or takes the one that a crash has left.
func (cs *Containers) createSample(ctx context.Context, name string, image Image, platform string, binds []string) error {
	config := &container.Config{Image: image.ID, Entrypoint: []string{"none"}, Labels: cs.node.labels("", nil)}
	hostConfig := &container.HostConfig{NetworkMode: network.NetworkNone, Binds: binds}
	_, err := cs.conn.client().ContainerCreate(ctx, config, hostConfig, nil, parsePlatform(platform), name)
	if errdefs.IsConflict(err) {
		left, _ := cs.conn.client().ContainerInspect(ctx, name)
		if left.Config != nil && left.Config.Labels[labelCluster] == cs.node.Cluster && left.Config.Labels[labelProject] == "" {
			return nil
		}
	}
	return explain(err)
}

// readFile returns nothing if the container has no such file.
func (cs *Containers) readFile(ctx context.Context, id, path string) ([]byte, error) {
	archive, stat, err := cs.conn.client().CopyFromContainer(ctx, id, path)
	if err == nil && stat.LinkTarget != "" {
		// Docker has followed every link to find this target.
		archive.Close()
		archive, _, err = cs.conn.client().CopyFromContainer(ctx, id, stat.LinkTarget)
	}
	if err != nil {
		return nil, explain(unlessGone(err))
	}
	defer archive.Close()
	file := tar.NewReader(archive)
	if _, err := file.Next(); err != nil {
		return nil, explain(err)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxAccounts))
	return content, explain(err)
}

// resolveUser reads USER[:GROUP] as Docker does, and reads no file that it can do without.
func resolveUser(text string, read func(path string) ([]byte, error)) (User, error) {
	if text == "" {
		return User{}, nil
	}
	user, group, _ := strings.Cut(text, ":")
	uid, notUID := strconv.Atoi(cmp.Or(user, "0"))
	gid, notGID := strconv.Atoi(cmp.Or(group, "0"))
	if notUID != nil || group == "" {
		fields, err := findAccount(read, "/etc/passwd", user, notUID != nil)
		if err != nil {
			return User{}, err
		}
		if fields != nil {
			uid, _ = strconv.Atoi(fields[2])
		}
		if fields != nil && group == "" {
			gid, _ = strconv.Atoi(fields[3])
		}
	}
	if notGID != nil {
		fields, err := findAccount(read, "/etc/group", group, true)
		if err != nil {
			return User{}, err
		}
		gid, _ = strconv.Atoi(fields[2])
	}
	return User{uid, gid}, nil
}

// findAccount returns the fields of the line with a name, which must be there, or with an ID, which need not.
func findAccount(read func(path string) ([]byte, error), path, who string, isName bool) ([]string, error) {
	content, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the image's %s: %w", path, err)
	}
	for line := range strings.Lines(string(content)) {
		fields := append(strings.Split(strings.TrimSpace(line), ":"), "")
		if len(fields) > 3 && (isName && fields[0] == who || !isName && fields[2] == who) {
			return fields, nil
		}
	}
	if isName {
		return nil, fmt.Errorf("%q is not in the image's %s; give `user` as numbers, or a name that is there", who, path)
	}
	return nil, nil
}
