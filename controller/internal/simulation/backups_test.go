package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// The steps of a backup, as BackupProgress.doing has them.
const (
	backupWaiting   = "waits for another backup on the node"
	backupPaused    = "paused"
	backupUploading = "uploading"
)

// snapshot is a backup in the repository.
type snapshot struct {
	mark *tugv1.Backup
	log  *write
	// damaged means that it can be neither restored nor verified.
	damaged bool
}

// backupRun is an agent's work on one BackupOrder.
type backupRun struct {
	progress *tugv1.BackupProgress
	nextAt   time.Time
	// takenAt is the instant of logs, which are by the item's name.
	takenAt time.Time
	logs    map[string]*write
}

// repositoryProblem says why a machine cannot use the repository, or returns "". It needs a controller for the keys.
func (a *agents) repositoryProblem(m *machine) string {
	if m.isolated() || m.link == nil || time.Now().Before(m.noRepositoryUntil) {
		return "the destination does not answer"
	}
	return ""
}

func (m *machine) isBackingUp() bool {
	for _, s := range m.projects {
		for _, run := range s.backups {
			if !run.progress.Ended && run.progress.Doing != backupWaiting {
				return true
			}
		}
	}
	return false
}

// followBackups takes the orders of the saved plan one step further, and cancels those that have left it.
func (a *agents) followBackups(m *machine, s *nodeProject) {
	orders := s.plan.GetData().GetBackups()
	maps.DeleteFunc(s.backups, func(key string, _ *backupRun) bool {
		return !slices.ContainsFunc(orders, func(order *tugv1.BackupOrder) bool { return order.Key == key })
	})
	for _, order := range orders {
		if s.backups[order.Key] == nil {
			s.backups[order.Key] = &backupRun{progress: &tugv1.BackupProgress{Key: order.Key, Doing: backupWaiting}}
		}
		switch run := s.backups[order.Key]; {
		case run.progress.Ended || time.Now().Before(run.nextAt):
		case run.progress.Doing == backupWaiting && !m.isBackingUp():
			a.beginBackup(m, order, run)
		case run.progress.Doing == backupPaused:
			run.progress.Doing, run.nextAt = backupUploading, a.random.within(3*time.Second).Add(2*tick)
		// It waits for a controller, which has the keys.
		case run.progress.Doing == backupUploading && (m.link != nil || m.isolated()):
			a.endBackup(m, s.project, order, run)
		}
	}
}

func (a *agents) beginBackup(m *machine, order *tugv1.BackupOrder, run *backupRun) {
	a.note("%s begins the backup order %s", m.name, order.Key)
	if run.progress.Doing, run.nextAt = backupPaused, a.random.within(time.Second).Add(2*tick); len(order.Verify) > 0 {
		run.progress.Doing = backupUploading
	}
	run.takenAt, run.logs = time.Now(), map[string]*write{}
	for _, item := range order.Items {
		if v := m.volumes[item.Place.GetVolume()]; v != nil {
			run.logs[item.Name] = v.log
		}
	}
}

func (a *agents) endBackup(m *machine, project string, order *tugv1.BackupOrder, run *backupRun) {
	problem := a.repositoryProblem(m)
	a.trace.add(problem, "%s ends the backup order %s", m.name, order.Key)
	run.progress.Doing, run.progress.Ended = "", true
	if len(order.Verify) > 0 {
		run.progress.VerifyProblem, run.progress.Inconclusive = problem, problem != ""
		if found := a.repository[order.Verify[0].Snapshot]; problem == "" && (found == nil || found.damaged) {
			a.counts["backups that failed their verification"]++
			run.progress.VerifyProblem = "the snapshot is damaged"
		}
		return
	}
	for _, item := range order.Items {
		backup := &tugv1.Backup{
			Project: project, Id: order.Id, Name: item.Name, Node: m.name, Place: item.Place, TakenAt: timestamppb.New(run.takenAt),
		}
		switch log, found := run.logs[item.Name]; {
		case !found:
			backup.Remarks = &tugv1.BackupRemarks{Problem: "the volume is missing"}
		case problem != "":
			backup.Remarks = &tugv1.BackupRemarks{Problem: problem}
		default:
			a.counts["backups taken"]++
			backup.Method, backup.Path = tugv1.BackupMethod_BACKUP_METHOD_INSTANT, "/data"
			backup.Snapshot, backup.Size = fmt.Sprintf("%064x", a.counts["backups taken"]), uint64(log.length())
			a.repository[backup.Snapshot] = &snapshot{proto.CloneOf(backup), log, time.Now().Before(a.damagesUntil)}
		}
		run.progress.Backups = append(run.progress.Backups, backup)
	}
}
