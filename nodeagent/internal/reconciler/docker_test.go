package reconciler

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// TestOnDocker runs each scenario as a node of its own on one daemon, so each
// also shows that an agent leaves other nodes' objects alone.
func TestOnDocker(t *testing.T) {
	t.Parallel()
	host := startHost(t)
	for name, scenario := range map[string]func(*rig){
		"every field reaches Docker":            everyFieldReachesDocker,
		"replace, then remove":                  replaceThenRemove,
		"a slow stop delays nothing else":       slowStop,
		"volumes are never made anew":           volumesAreNeverMadeAnew,
		"missing data is waited for":            missingData,
		"a volume is deleted twice":             deletedTwice,
		"ports are forwarded":                   portsAreForwarded,
		"a hold":                                hold,
		"a network is remade":                   networkIsRemade,
		"a network is wanted as it goes":        networkIsWantedAsItGoes,
		"a MAC outlasts its network":            macIsKept,
		"hosts stay current":                    hostsStayCurrent,
		"a network's definition changes":        definitionChanges,
		"external networks and other drivers":   foreignNetworks,
		"the overlay":                           overlayComesFirst,
		"shipped files":                         shippedFiles,
		"persistent directories":                persistentDirectories,
		"a restore swaps a volume":              restoreSwapsVolume,
		"a swap is undone":                      swapIsUndone,
		"a seal shuts writers out":              sealShutsWritersOut,
		"a retired volume never starts":         retiredVolumeNeverStarts,
		"a directory takes its shipped record":  directoryTakesItsRecord,
		"an empty copy stays empty":             emptyCopyStaysEmpty,
		"volumes with options":                  volumesWithOptions,
		"a scratch plan keeps its blobs":        scratchPlanKeepsItsBlobs,
		"anonymous volumes":                     anonymousVolumes,
		"the rest of Compose":                   restOfCompose,
		"a container_name":                      containerName,
		"shared namespaces":                     sharedNamespaces,
		"the node's own network":                hostNetwork,
		"hooks":                                 hooks,
		"a platform":                            platform,
		"adoption":                              adoptCompose,
		"logs outlive containers":               logsOutliveContainers,
		"repair":                                repair,
		"crash loop":                            crashLoop,
		"job":                                   jobRunsOnce,
		"a Docker health check":                 dockerCheck,
		"a Docker health check is missing":      missingCheck,
		"an HTTP check":                         httpCheck,
		"a check changes":                       checkChanges,
		"a ready port":                          readyPort,
		"an unhealthy container":                unhealthyIsReplaced,
		"a stop from outside":                   stopFromOutside,
		"a backup's pause":                      backupPause,
		"a slow start":                          slowStart,
		"a check that cannot run":               checkCannotRun,
		"Docker hears of an exit late":          lateExit,
		"exits are explained":                   exitsAreExplained,
		"a probe is answered with 400":          hostIsRefused,
		"the serial":                            serialFollows,
		"a taken port":                          takenPort,
		"preparation pulls":                     preparationPulls,
		"a delivery":                            delivery,
		"a damaged delivery":                    damagedDelivery,
		"digests":                               digests,
		"logins":                                logins,
		"an image made on the node":             localImage,
		"a base image made on the node":         localBase,
		"an image pulled by hand":               pulledByHand,
		"another platform changes":              otherPlatformChanges,
		"an image for another platform":         foreignImage,
		"why a pull failed":                     pullFailures,
		"a pull shares a delivery's layers":     sharedLayers,
		"old images go":                         oldImagesGo,
		"others' images stay":                   othersImagesStay,
		"secrets arrive and leave":              secretsArriveAndLeave,
		"secrets are not told":                  secretsAreNotTold,
		"preparation checks":                    preparationChecks,
		"a stuck pull is superseded":            stuckPull,
		"leftovers go only after the last plan": leftovers,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(newRig(t, host))
		})
	}
}

const mountsData = `spec {mounts {type: MOUNT_TYPE_VOLUME source: "%s" target: "/data"}}`

func (r *rig) addVolume(key string) string {
	name := "tug_" + r.plan.Project + "_" + key
	r.plan.Volumes = append(r.plan.Volumes, &tugv1.VolumePlan{Volume: &tugv1.Volume{Name: name}})
	return name
}

func (r *rig) hasVolume(name string) bool {
	_, err := r.host.Docker.VolumeInspect(r.Context(), name)
	if !errdefs.IsNotFound(err) {
		r.must(err)
	}
	return err == nil
}

func everyFieldReachesDocker(r *rig) {
	second := r.addNetwork()
	web := r.put("web", "a", `
		release: 7
		ports {host_ip: "127.0.0.1" target: 8080 protocol: "tcp"}
		extra_hosts {name: "gateway" address: "host-gateway"}
		spec {
			entrypoint {values: "/app"} command {values: "serve"}
			environment {key: "PORTS" value: "80,8080"} labels {key: "team" value: "a$b"}
			expose: "7000/udp" tmpfs {key: "/run" value: "size=1m"}
			user: "1000" working_dir: "/tmp" hostname: "web.example.com" init: false read_only: true shm_size: 1048576
			resources {memory_limit: 67108864 memory_reservation: 33554432 nano_cpus: 500000000 pids_limit: 99}
			cap_add: "NET_ADMIN" cap_drop: "CHOWN" ulimits {name: "nofile" soft: 500 hard: 600}
			restart: RESTART_POLICY_ON_FAILURE max_restarts: 4 stop_grace_period {seconds: 3} stop_signal: "SIGINT"
		}`)
	r.apply()
	if s := r.await(web, "READY"); len(s.Ports) != 1 || s.Ports[0].Published == 0 || s.Ports[0].HostIp != "127.0.0.1" {
		r.Errorf("ports %v", s.Ports)
	}
	found, err := json.Marshal(r.inspect(web))
	r.must(err)
	r.contains(string(found), `"Image":"app"`, `"Entrypoint":["/app"]`, `"Cmd":["serve"]`, `"PORTS=80,8080"`, `"team":"a$b"`,
		`"tug.revision":"7"`, `"tug.service":"web"`, `"tug.config-hash":"a"`, `"7000/udp"`, `"/run":"size=1m"`, `"User":"1000"`,
		`"WorkingDir":"/tmp"`, `"Init":false`, `"ReadonlyRootfs":true`, `"ShmSize":1048576`, `"Memory":67108864`,
		`"MemoryReservation":33554432`, `"NanoCpus":500000000`, `"PidsLimit":99`, `NET_ADMIN"]`, `CHOWN"]`, `"Hard":600`,
		`"Name":"on-failure","MaximumRetryCount":4`, `"StopTimeout":3`, `"StopSignal":"SIGINT"`, `"max-size":"10m"`,
		`"ExtraHosts":["gateway:host-gateway"]`, fmt.Sprintf(`"MacAddress":"02:42:0a:c9:%02x:0a"`, r.n))
	r.contains(r.hostsOf(web), " 127.0.0.1 localhost ", " 172.17.0.1 gateway ",
		web.Endpoints[0].Address+" web.example.com ", web.Endpoints[1].Address+" web ")
	n, err := r.host.Docker.NetworkInspect(r.Context(), second.Network.Name, network.InspectOptions{})
	r.must(err)
	r.contains(fmt.Sprint(n.Options, n.IPAM.Config), "mtu:1400", second.IpRange, second.Gateway)
}

func replaceThenRemove(r *rig) {
	data := r.addVolume("data")
	text := fmt.Sprintf(mountsData, data) + ` ports {host_ip: "127.0.0.1" published: 8001 target: 80 protocol: "tcp"}`
	old := r.put("db", "a", text)
	r.apply()
	first := r.await(old, "READY")
	r.call(old, "PUT", "/file?path=/data/rows", "kept")

	bad := r.put("db", "bad", `spec {resources {memory_limit: 1}}`)
	r.apply()
	r.contains(r.await(bad, "FAILED").Diagnosis.Message, "memory limit")
	r.put("db", "a", text)
	r.apply()
	if again := r.await(old, "READY"); startedAfter(first)(again) {
		r.Error("a spec that Docker refused restarted the old container")
	}

	db := r.put("db", "b", text)
	r.apply()
	r.await(db, "READY")
	if r.everWas(db, "FAILED") {
		r.Error("the new container started while the old one held its address")
	}
	r.contains(r.call(db, "GET", "/file?path=/data/rows", ""), "kept")
	r.awaitReport("the old container to go", func(report *tugv1.Report) bool { return len(report.Containers) == 1 })
	if files, _ := os.ReadDir(r.dir.HostsFolder(r.plan.Project)); len(files) != 1 {
		r.Errorf("hosts files: %v", files)
	}

	r.set.Drop(r.plan.Project)
	r.awaitReport("the project to go", (*tugv1.Report).GetGone)
	left, err := r.set.node.Engine.Projects(r.Context())
	files, _ := r.dir.PlanFiles()
	if err != nil || len(left)+len(files) > 0 || !r.hasVolume(data) {
		r.Errorf("only the volume should be left: %v, %v, %v, volume %v", err, left, files, r.hasVolume(data))
	}

	byHand, err := r.host.Docker.VolumeCreate(r.Context(), volume.CreateOptions{Name: r.plan.Project + "-by-hand"})
	r.must(err)
	r.set.Apply(&tugv1.NodePlan{Project: r.plan.Project, DeleteVolumes: []string{data, byHand.Name, "never-there"}})
	r.awaitReport("the volumes to go", func(report *tugv1.Report) bool {
		return slices.Equal(report.DeletedVolumes, []string{data, "never-there"}) && slices.Equal(report.KeptVolumes, []string{byHand.Name})
	})
	if r.hasVolume(data) || !r.hasVolume(byHand.Name) {
		r.Error("the project's volume should be deleted, and the one made by hand kept")
	}
}

func slowStop(r *rig) {
	// The app ignores this signal.
	stubborn := r.put("stubborn", "a", `spec {stop_signal: "SIGWINCH" stop_grace_period {seconds: 600}}`)
	web := r.put("web", "a", "")
	r.apply()
	r.await(stubborn, "READY")
	r.plan.Containers = r.plan.Containers[1:]
	r.apply()
	stubborn.Attempt = 0
	r.await(stubborn, "STOPPING")

	next := r.put("web", "b", "")
	next.Endpoints = web.Endpoints
	r.apply()
	r.await(next, "READY")
	r.await(stubborn, "STOPPING")
	r.must(r.host.Docker.ContainerKill(r.Context(), stubborn.Name, "KILL"))
	r.awaitReport("the old containers to go", func(report *tugv1.Report) bool { return len(report.Containers) == 1 })
}

func volumesAreNeverMadeAnew(r *rig) {
	data := r.addVolume("data")
	r.plan.Volumes[0].MustExist = true
	db := r.put("db", "a", fmt.Sprintf(mountsData, data))
	r.apply()
	r.contains(r.await(db, "FAILED").Diagnosis.Message, data, "has held data")
	if r.hasVolume(data) {
		r.Fatal("the volume was created")
	}
	_, err := r.host.Docker.VolumeCreate(r.Context(), volume.CreateOptions{Name: data})
	r.must(err)
	r.await(db, "READY")
}

func networkIsRemade(r *rig) {
	web := r.put("web", "a", "")
	r.apply()
	first := r.await(web, "READY")

	// What `docker network prune` does to a stopped project.
	r.stop()
	r.must(r.host.Docker.ContainerStop(r.Context(), web.Name, docker.StopOptions{}))
	r.must(r.host.Docker.NetworkRemove(r.Context(), r.plan.Networks[0].Network.Name))
	r.start()
	if s := r.await(web, "READY", startedAfter(first)); s.Id != first.Id {
		r.Error("the container was not kept")
	}

	n := r.plan.Networks[0]
	for _, field := range []*string{&n.Subnet, &n.Gateway, &n.IpRange} {
		*field = strings.Replace(*field, "10.200.", "10.199.", 1)
	}
	web = r.put("web", "b", "")
	r.apply()
	r.await(web, "READY")
	r.contains(r.call(web, "GET", "/", ""), `"local_address":"10.199.`)
}

func hostsStayCurrent(r *rig) {
	web := r.put("web", "a", `extra_hosts {name: "db" address: "10.1.1.1"}`)
	own := r.put("own", "a", `spec {mounts {type: MOUNT_TYPE_BIND source: "/dev/null" target: "/etc/hosts"}}`)
	r.apply()
	r.await(own, "READY")
	first := r.await(web, "READY")
	r.contains(r.call(web, "GET", "/resolve?name=db", ""), "10.1.1.1")
	r.contains(r.hostsOf(web), web.Endpoints[0].Address+" "+first.Id[:12])

	r.stop()
	r.start()
	web.ExtraHosts[0].Address = "10.2.2.2"
	r.apply()
	r.awaitReport("a report", func(*tugv1.Report) bool { return strings.Contains(r.hostsOf(web), " 10.2.2.2 db ") })
	for _, report := range r.allReports() {
		if s := statusOf(report, web); s.GetState() != first.State || startedAfter(first)(s) {
			r.Errorf("after the agent's restart: %v", s)
		}
	}

	r.must(r.host.Docker.ContainerRestart(r.Context(), web.Name, docker.StopOptions{}))
	r.await(web, "READY", startedAfter(first))
	r.contains(r.call(web, "GET", "/resolve?name=db", ""), "10.2.2.2")
}

func leftovers(r *rig) {
	web := r.put("web", "a", "")
	r.apply()
	r.await(web, "READY")
	r.stop()
	r.must(os.WriteFile(r.dir.PlanFile(r.plan.Project), []byte("{"), 0o600))
	r.start()

	r.set.Drop("other")
	r.awaitReport("an unknown project to be gone", (*tugv1.Report).GetGone)
	if !r.inspect(web).State.Running {
		r.Fatal("a container was stopped before the last plan")
	}
	r.set.Replace(nil)
	r.awaitReport("the leftover to go", func(report *tugv1.Report) bool { return report.Gone && report.Project == r.plan.Project })
	if _, err := r.host.Docker.ContainerInspect(r.Context(), web.Name); !errdefs.IsNotFound(err) {
		r.Errorf("the leftover is still there: %v", err)
	}
}
