package step

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/status"
	"github.com/tugctl/tug/controller/internal/transfer"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

// obeyData does at once all that a plan asks for, except that copies stay empty while the sim is slow to copy.
func (s *sim) obeyData(node string, plan *tugv1.NodePlan) *tugv1.DataReport {
	data, was := plan.GetData(), s.dataDone[node]
	if s.dataDone[node] = nil; data == nil {
		return nil
	}
	once := func(format string, args ...any) {
		line := fmt.Sprintf(format, args...)
		if s.dataDone[node] = append(s.dataDone[node], line); !slices.Contains(was, line) {
			s.log("%s", line)
		}
	}
	report := &tugv1.DataReport{Deleted: data.Delete}
	for _, fill := range data.Fills {
		status := &tugv1.FillStatus{Id: fill.Id, State: tugv1.FillState_FILL_STATE_WHOLE}
		if s.slowToCopy {
			status.State = tugv1.FillState_FILL_STATE_UNSPECIFIED
		} else if fill.From != nil && !fill.Final {
			status.State = tugv1.FillState_FILL_STATE_CAUGHT_UP
		}
		report.Fills = append(report.Fills, status)
	}
	if seal := data.Seal; seal != nil {
		report.Seal = &tugv1.SealStatus{Id: seal.Id, Quiet: seal.Closed}
		if seal.Closed && s.intruder != "" {
			report.Seal.Quiet, report.Seal.Strangers = false, []string{s.intruder}
		}
	}
	for _, swap := range data.Swaps {
		status := &tugv1.SwapStatus{Serial: swap.Serial, State: tugv1.SwapState_SWAP_STATE_DONE, Kept: swap.Take == "", KeptSize: new(uint64(1))}
		switch name := volume.PlaceName(swap.Place); {
		case swap.Undo:
			once("undo %s on %s", name, node)
			status.State = tugv1.SwapState_SWAP_STATE_UNDONE
		case swap.Take == "":
			once("retire %s on %s", name, node)
		default:
			once("swap in %s on %s", name, node)
		}
		report.Swaps = append(report.Swaps, status)
	}
	return report
}

func newDataSim(t tester) *sim {
	s := newSim(t)
	s.level = 2
	for _, name := range simNodes {
		s.cluster.SetNode(s.node(name))
	}
	return s
}

func mounting(names ...string) option {
	return func(s *tugv1.Service) {
		for _, name := range names {
			s.Container.Mounts = append(s.Container.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: name, Target: "/" + name})
		}
	}
}

// withVolumes is projectOf on the overlay, with every volume that the services mount.
func withVolumes(services ...*tugv1.Service) *tugv1.Project {
	p, volumes := projectOf(services...), map[string]*tugv1.Volume{}
	for _, s := range services {
		for _, m := range s.Container.Mounts {
			if m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME {
				volumes[m.Source] = &tugv1.Volume{Name: m.Source, Key: m.Source}
			}
		}
	}
	p.Volumes, p.NetworkMode = model.InKeyOrder(volumes), tugv1.NetworkMode_NETWORK_MODE_OVERLAY
	return p
}

func (s *sim) deployMoving(services ...*tugv1.Service) {
	s.t.Helper()
	s.release(release.Request{Project: withVolumes(services...), MoveData: true})
}

func (s *sim) dataOnly(items []*tugv1.TransferItem, project *tugv1.Project) release.Request {
	return release.Request{Project: project, KeepImages: true, DataOnly: true, Transfer: items}
}

// moveRequest asks for the first pin of a name to move.
func (s *sim) moveRequest(name, to string) (release.Request, error) {
	pins := s.project.State.Pins
	pin := pins[slices.IndexFunc(pins, func(pin *tugv1.Pin) bool { return volume.Name(pin) == name })]
	items, err := release.NewPlacer(s.draft(), s.cluster, s.project.Current()).To(pin, to)
	return s.dataOnly(items, s.project.Current()), err
}

// catalogOf returns a backup of each volume, which is written NAME or NAME@NODE.
func catalogOf(names ...string) (catalog []*tugv1.Backup) {
	for _, name := range names {
		name, node, _ := strings.Cut(name, "@")
		catalog = append(catalog, &tugv1.Backup{
			Project: "p", Id: "1", Name: name, Node: node, Place: volume.AtVolume(name), Snapshot: "ab" + node,
			Method: tugv1.BackupMethod_BACKUP_METHOD_INSTANT,
		})
	}
	return catalog
}

func (s *sim) restoreRequest(request *tugv1.RestoreDataRequest, names ...string) (release.Request, error) {
	restore, err := transfer.ForRestore(s.draft(), s.project.Current(), catalogOf(names...), request)
	if err != nil {
		return release.Request{}, err
	}
	return s.dataOnly(restore.Items, restore.Project), nil
}

func (s *sim) accepts(request release.Request, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.release(request)
}

func (s *sim) refuses(words string) func(release.Request, error) {
	return func(request release.Request, err error) {
		s.t.Helper()
		if err == nil {
			err = s.begin(request)
		}
		if err == nil || !strings.Contains(err.Error(), words) {
			s.t.Fatalf("want a refusal with %q, got %v", words, err)
		}
	}
}

func (s *sim) hasData(want string) {
	s.t.Helper()
	var all []string
	for _, pin := range s.project.State.Pins {
		all = append(all, volume.Name(pin)+" on "+pin.Node)
	}
	for _, kept := range s.project.State.Kept {
		all = append(all, "old "+kept.Name+" on "+kept.Node)
	}
	if got := strings.Join(all, ", "); got != want || len(s.project.State.Swaps) > 0 {
		s.t.Fatalf("the data is %q, want %q; the swaps are %v", got, want, s.project.State.Swaps)
	}
}

func TestADeployMovesOnlyTheDataThatItMust(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a"), mounting("rows")), svc("cache", "v1", on("b"), mounting("keys")))
	moved := []*tugv1.Service{svc("db", "v2", on("c"), mounting("rows")), svc("cache", "v1", mounting("keys"))}
	s.refuses("--move-data")(release.Request{Project: withVolumes(moved...)}, nil)
	s.deployMoving(moved...)
	s.saw("stop db.1 v1 on a", "swap in rows on c", "start db.1 v2 on c", "retire rows on a", "release 2 succeeded")
	s.hasData("keys on b, rows on c, old rows on a")
}

func TestDataMovesWithAllThatMustStayBesideIt(t *testing.T) {
	s := newDataSim(t)
	sidecar := func(s *tugv1.Service) { s.Container.Pid = "service:app" }
	s.deployMoving(svc("app", "v1", mounting("logs", "rows")), svc("db", "v1", mounting("rows")), svc("spy", "v1", sidecar), svc("web", "v1"))
	s.accepts(s.moveRequest("rows", "c"))
	s.saw("stop app.1 v1 on a", "stop db.1 v1 on a", "stop spy.1 v1 on a", "swap in logs on c", "swap in rows on c",
		"start app.1 v1 on c", "start db.1 v1 on c", "start spy.1 v1 on c", "retire logs on a", "retire rows on a", "release 2 succeeded")
}

func TestAnImagesVolumeMoves(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "volume1", on("a")))
	name := s.project.State.Pins[0].Volume
	s.deployMoving(svc("db", "volume1", on("b")))
	s.hasData(fmt.Sprintf("%s on b, old %[1]s on a", name))
	if plan := s.applied["b"]; plan.Volumes[0].Volume.Name != name || !plan.Volumes[0].MustExist {
		t.Errorf("it mounts %v", plan.Volumes)
	}
}

func TestOneOfSeveralNodesIsSwapped(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a", "b"), mounting("rows")))
	s.refuses("data of its own")(s.moveRequest("rows", "b"))
	s.deployMoving(svc("db", "v1", on("a", "c"), mounting("rows")))
	s.saw("stop db.2 v1 on b", "swap in rows on c", "start db.2 v1 on c", "retire rows on b", "release 2 succeeded")
}

func TestMovesThatAreRefused(t *testing.T) {
	s := newDataSim(t)
	bind := func(s *tugv1.Service) {
		s.Container.Mounts = append(s.Container.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: "/srv/files", Target: "/files"})
	}
	s.deployMoving(svc("db", "v1", on("a"), mounting("rows")), svc("app", "v1", mounting("logs"), bind))
	s.refuses(`db: cannot follow the volume "rows": b is not among its nodes; choose another node`)(s.moveRequest("rows", "b"))
	s.refuses("/srv/files is an absolute path")(s.moveRequest("logs", "b"))
	s.refuses("no node")(s.moveRequest("rows", "z"))

	d := s.draft()
	release.Remove(d, false)
	s.keep(d)
	s.settle()
	s.refuses("/srv/files is an absolute path")(release.Request{
		Project: withVolumes(svc("app", "v1", on("b"), mounting("logs"), bind)), MoveData: true,
	}, nil)
}

// An adoption lists the absolute paths of Compose's containers too, by their way out of the project's folder.
func TestOfAnAdoptedProjectOnlyRelativePathsMove(t *testing.T) {
	s := newDataSim(t)
	bind := func(source string) option {
		return func(s *tugv1.Service) {
			s.Container.Mounts = append(s.Container.Mounts,
				&tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: source, Target: "/files", CreateHostPath: true})
		}
	}
	s.release(release.Request{
		Project: withVolumes(
			svc("app", "v1", mounting("logs"), bind("/srv/media")), svc("db", "v1", mounting("rows"), bind("/srv/shop/db"))),
		Adoption: &tugv1.Adoption{Node: "a", Paths: map[string]string{"../media": "/srv/media", "db": "/srv/shop/db"}},
	})
	s.refuses("/srv/media is an absolute path")(s.moveRequest("logs", "b"))
	s.accepts(s.moveRequest("rows", "b"))
}

func TestAServiceThatCannotStartStaysOnItsOldCopy(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a"), mounting("rows")))
	s.deployMoving(svc("db", "refused", on("b"), mounting("rows")))
	s.saw("stop db.1 v1 on a", "swap in rows on b", "undo rows on b", "stop db.1 refused on b", "release 2 failed", "start db.1 v1 on a")
	s.hasData("rows on a")
}

func TestAServiceThatHasStartedNeverReturnsToItsOldCopy(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a"), mounting("rows")))
	s.deployMoving(svc("db", "crash", on("b"), mounting("rows")))
	s.hasData("rows on b, old rows on a")
	s.refuses("cannot leave")(release.Request{Project: s.project.Definitions[1], RollbackTo: 1}, nil)
}

func TestTheClockStandsStillWhileDataIsCopied(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", mounting("rows")))
	s.slowToCopy = true
	s.accepts(s.moveRequest("rows", "b"))
	s.wait(3 * time.Hour)
	s.saw()
	if pins := status.Project(s.draft()).Pins; len(pins) != 1 || pins[0].Node != "a" {
		t.Errorf("while it is copied, the status has the data in %v", pins)
	}
	s.slowToCopy = false
	s.wait(time.Second)
	s.hasData("rows on b, old rows on a")
}

func TestARestoreAfterAFailedMigrationLeavesItToTheNextDeploy(t *testing.T) {
	s := newDataSim(t)
	db, migrate := svc("db", "v1", mounting("rows")), svc("migrate", "job", func(s *tugv1.Service) { s.Kind = tugv1.ServiceKind_SERVICE_KIND_JOB })
	s.deployMoving(db)
	s.failing = true
	s.deployMoving(db, migrate)
	s.failing = false
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{}, "rows"))
	s.saw("stop db.1 v1 on a", "swap in rows on a", "start db.1 v1 on a", "release 3 succeeded")
	s.deployMoving(db, migrate)
	s.saw("stop migrate.1 job on a", "start migrate.1 job on a", "release 4 succeeded")
}

func TestAReturnToAKeptCopyConcernsNoOtherData(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", mounting("rows")), svc("cache", "v1", mounting("keys")))
	s.accepts(s.moveRequest("rows", "b"))
	request := &tugv1.RestoreDataRequest{From: s.project.State.Kept[0].Spare.Id}
	restore, err := transfer.ForRestore(s.draft(), s.project.Current(), nil, request)
	if err != nil || len(restore.Notices) > 0 {
		t.Fatalf("got %v, %v", restore, err)
	}
	s.release(s.dataOnly(restore.Items, restore.Project))
	s.hasData("keys on a, rows on a, old rows on b")
}

func TestADrainMovesTheDataOfAFinishedJobWithoutRunningIt(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("migrate", "job", mounting("rows"), func(s *tugv1.Service) { s.Kind = tugv1.ServiceKind_SERVICE_KIND_JOB }))
	s.draining["a"] = true
	s.cluster.SetNode(s.node("a"))
	items, staying := release.NewPlacer(s.draft(), s.cluster, s.project.Current()).Off("a")
	if len(items) != 1 || len(staying) > 0 {
		t.Fatalf("%v moves, and %q stays", items, staying)
	}
	s.release(s.dataOnly(items, s.project.Current()))
	s.saw("stop migrate.1 job on a", "swap in rows on b", "retire rows on a", "release 2 succeeded")
	s.hasData("rows on b, old rows on a")
	if placed := s.project.Placed("a"); len(placed) > 0 {
		t.Errorf("a still has %q", placed)
	}
}

func TestARestoreOfALostNodeLeavesOtherNodesDataAlone(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("b"), mounting("rows")), svc("web", "v1", on("a"), mounting("logs")))
	s.offline["b"], s.lost["b"] = true, true
	s.cluster.SetNode(s.node("b"))
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "logs", "rows"))
	s.saw("swap in rows on c", "start db.1 v1 on c", "release 2 succeeded")
}

func TestARestoreThatFindsNothingSaysSoOnce(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", mounting("logs", "rows")))
	s.refuses("there is no backup of logs, rows;")(s.restoreRequest(&tugv1.RestoreDataRequest{}))
	s.refuses(`there is no backup or old copy "2" of logs, rows;`)(s.restoreRequest(&tugv1.RestoreDataRequest{From: "2"}, "logs", "rows"))
}

func TestARestorePointsToALargerBackupOfDeletedData(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", mounting("rows")))
	for size, want := range map[uint64][]string{
		9:  {"there is a larger backup of rows from before that data was deleted; to restore it, add --from 1"},
		10: nil,
	} {
		catalog := catalogOf("rows", "rows")
		catalog[0].Id, catalog[0].Size = "2", size
		catalog[1].Orphaned, catalog[1].Size = true, 10
		restore, err := transfer.ForRestore(s.draft(), s.project.Current(), catalog, &tugv1.RestoreDataRequest{})
		if err != nil || !slices.Equal(restore.Notices, want) {
			t.Errorf("with a newest backup of %d bytes: got %v, %v", size, restore, err)
		}
	}
}

func TestARestoreReplacesALostNode(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("b"), mounting("logs", "rows")))
	s.offline["b"], s.lost["b"] = true, true
	s.cluster.SetNode(s.node("b"))
	s.refuses("--node")(s.restoreRequest(&tugv1.RestoreDataRequest{}, "logs", "rows"))
	s.refuses("volume rm --forget logs")(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows"))
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "logs", "rows"))
	s.saw("swap in logs on c", "swap in rows on c", "start db.1 v1 on c", "release 2 succeeded")

	s.offline["b"], s.lost["b"] = false, false
	s.cluster.SetNode(s.node("b"))
	s.wait(time.Second)
	s.saw("retire logs on b", "retire rows on b", "stop db.1 v1 on b")
	s.hasData("logs on c, rows on c, old logs on b, old rows on b")
}

// Whatever files follow each other, a replica never mounts a volume on one node while its data is on another.
func TestMovedDataIsNeverSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newDataSim(t)
		s.afterRound = func() {
			for _, c := range s.project.State.Containers {
				// A release may place data anew while Docker refuses to start the container that was to write it.
				if s.project.Deploying() && c.Release != s.project.State.Release && c.Replica.ImageId == "refused" {
					continue
				}
				for _, m := range s.project.DefinitionOf(c).Container.Mounts {
					elsewhere := func(pin *tugv1.Pin) bool { return pin.Used && pin.Volume == m.Source && pin.Node != c.Replica.Node }
					if c.Phase != tugv1.Phase_PHASE_STOPPING && slices.ContainsFunc(s.project.State.Pins, elsewhere) {
						t.Fatalf("%v mounts %s, and the pins are %v:\n%s", c.Replica, m.Source, s.project.State.Pins, strings.Join(s.transcript, "\n"))
					}
				}
			}
		}
		for range 6 {
			var services []*tugv1.Service
			for _, name := range []string{"x", "y", "z"} {
				volumes := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"k", "l", "m"}), 0, 2, rapid.ID).Draw(t, "volumes")
				service := svc(name, rapid.SampledFrom([]string{"v1", "v1", "v1", "v2", "v2", "crash", "refused"}).Draw(t, "image"), mounting(volumes...))
				if node := rapid.SampledFrom(append([]string{"", ""}, simNodes...)).Draw(t, "node"); node != "" {
					on(node)(service)
				}
				services = append(services, service)
			}
			request, before := release.Request{Project: withVolumes(services...), MoveData: true}, s.project.State.Pins
			if len(before) > 0 && s.project.Current() != nil && rapid.Bool().Draw(t, "volume move") {
				request, _ = s.moveRequest(rapid.SampledFrom(before).Draw(t, "pin").Volume, rapid.SampledFrom(simNodes).Draw(t, "to"))
			}
			if s.begin(request) != nil {
				continue
			}
			s.settle()
			s.wait(10 * time.Minute)
			for _, pin := range before {
				stillThere := func(now *tugv1.Pin) bool { return now.Used && now.Volume == pin.Volume }
				if s.project.Deploying() || pin.Used && !slices.ContainsFunc(s.project.State.Pins, stillThere) {
					t.Fatalf("%s is lost, or the release never ends: %v", pin.Volume, s.project.State)
				}
			}
		}
	})
}

func TestTheDataOfTwoNodesNeverGoesToOnePlace(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a", "b"), mounting("rows")))
	refuses := s.refuses("a and b each have their own data in rows")
	refuses(release.Request{Project: withVolumes(svc("db", "v1", on("c"), mounting("rows"))), MoveData: true}, nil)
	refuses(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows@a", "rows@b"))
}

func TestARestoreOnOneOfSeveralNodesLeavesTheOthersAlone(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a", "b"), mounting("rows")))
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "a"}, "rows@a", "rows@b"))
	s.saw("stop db.1 v1 on a", "swap in rows on a", "start db.1 v1 on a", "release 2 succeeded")

	s.offline["b"], s.lost["b"] = true, true
	s.cluster.SetNode(s.node("b"))
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows@a", "rows@b"))
	s.saw("swap in rows on c", "start db.2 v1 on c", "release 3 succeeded")
}

func TestARestoreOfEverythingSkipsOnlyWhatHasNoBackup(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", mounting("keys", "logs", "rows")))
	catalog := catalogOf("logs", "rows")
	catalog[1].Remarks = &tugv1.BackupRemarks{VerifyProblem: "bad"}
	_, err := transfer.ForRestore(s.draft(), s.project.Current(), catalog, &tugv1.RestoreDataRequest{})
	s.refuses("every backup of rows has failed")(release.Request{Project: s.project.Current()}, err)
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{}, "logs", "rows"))
}

func TestAnExternalVolumeThatHasLeftTheFileIsLeftAlone(t *testing.T) {
	s := newDataSim(t)
	project := withVolumes(svc("db", "v1", mounting("rows")))
	project.Volumes[0].External = true
	s.release(release.Request{Project: project})
	s.deployMoving(svc("db", "v1"))
	s.refuses("rows is an external volume")(s.moveRequest("rows", "b"))
	s.refuses("rows is an external volume")(s.restoreRequest(&tugv1.RestoreDataRequest{Names: []string{"rows"}}, "rows"))
}

func TestAPlainRemovalCallsOffTheDeletionOfKeptCopies(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("a"), mounting("rows")))
	s.deployMoving(svc("db", "v1", on("b"), mounting("rows")))
	d := s.draft()
	release.Remove(d, true)
	release.Remove(d, false)
	s.keep(d)
	s.settle()
	s.hasData("rows on b, old rows on a")
}

func TestARestoreThatCrashesItsServiceNamesTheWayBack(t *testing.T) {
	s := newDataSim(t)
	project := withVolumes(svc("db", "v1", on("b"), mounting("rows")))
	project.AutoRollback = true
	s.release(release.Request{Project: project})
	s.crashing = "db"
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows"))
	s.saw("stop db.1 v1 on b", "swap in rows on c", "start db.1 v1 on c", "retire rows on b", "release 2 failed")
	kept, outcome := s.project.State.Kept[0].Spare.Id, strings.Join(s.project.Newest().Failure.Outcome, " ")
	if !strings.Contains(outcome, "`tugctl restore --from "+kept+"`") || strings.Contains(outcome, "rollback") {
		t.Errorf("the outcome is %q", outcome)
	}

	s.crashing = ""
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{From: kept}))
	s.hasData("rows on b, old rows on c")
}

func TestAStrangerDuringTheStopEndsItAtOnce(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", mounting("rows")))
	s.intruder = "the container peek"
	s.accepts(s.moveRequest("rows", "b"))
	s.saw("stop db.1 v1 on a", "release 2 failed", "start db.1 v1 on a")
	s.hasData("rows on a")
}

func TestARestoreReplacesALostNodeForTheOtherServicesToo(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("db", "v1", on("b"), mounting("rows")), svc("web", "v1", on("b")))
	s.offline["b"], s.lost["b"] = true, true
	s.cluster.SetNode(s.node("b"))
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows"))
	s.saw("swap in rows on c", "start db.1 v1 on c", "start web.1 v1 on c", "release 2 succeeded")
}

func TestARestoreReplacesARemovedNodeForTheOtherServicesToo(t *testing.T) {
	s := newDataSim(t)
	s.deployMoving(svc("cache", "v1", on("b"), mounting("keys")), svc("db", "v1", on("b"), mounting("rows")),
		svc("web", "v1", on("a", "b")), svc("worker", "v1", on("b", "c")))
	s.removed["b"] = true
	s.cluster.RemoveNode("b")
	s.wait(time.Second)
	s.refuses("volume rm --forget keys")(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows"))

	d := s.draft()
	if err := ForgetData(d, s.cluster, d.State.Pins[0]); err != nil {
		t.Fatal(err)
	}
	s.keep(d)
	s.settle()
	s.accepts(s.restoreRequest(&tugv1.RestoreDataRequest{Node: "c"}, "rows"))
	if state := s.project.Newest().State; state != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
		t.Errorf("the release is %v after %q", state, s.transcript)
	}
	s.hasData("keys on c, rows on c")
}
