package simulation

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/notify"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/seal"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/schedule"
	"github.com/tugctl/tug/placement"
)

const (
	oneDay = 24 * time.Hour
	// yearStep divides every due time of the year.
	yearStep = 30 * time.Minute
)

var newYear = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

// yearJob is a job, and a second opinion on when it is due.
type yearJob struct {
	name, image string
	schedule    *tugv1.JobSchedule
	// isDue gets what the clocks of the schedule's zone show.
	isDue func(shown time.Time) bool
}

// In 2027, the clocks of Paris skip 02:30 on day 87, and repeat it on day 304.
var yearJobs = []yearJob{
	{"nightly", "job:1", &tugv1.JobSchedule{Cron: "30 2 * * *", Timezone: "Europe/Paris"}, func(shown time.Time) bool {
		if shown.YearDay() == 87 {
			return shown.Format("15:04") == "03:00"
		}
		return shown.Format("15:04") == "02:30" && (shown.YearDay() != 304 || shown.IsDST())
	}},
	{"noon", "job:1", &tugv1.JobSchedule{Cron: "0 12 * * *", Timezone: "Asia/Kolkata", SkipMissed: true}, func(shown time.Time) bool {
		return shown.Format("15:04") == "12:00"
	}},
	// Each of its failures is an event.
	{"weekends", "badjob:1", &tugv1.JobSchedule{Cron: "0 * * * 6,0", Timezone: "Europe/Paris"}, func(shown time.Time) bool {
		return shown.Minute() == 0 && shown.Weekday()%6 == 0
	}},
}

// year runs the real leader and store under a wall clock that leaps from one due time to the next, since a year of
// the world's ticks would take hours.
type year struct {
	t      *testing.T
	key    *seal.Key
	etcd   *etcd
	node   *promptNode
	offset atomic.Int64
	// receiver gets the alerts, of which folder has the controller's copy.
	receiver countingReceiver
	folder   string
	// leader is nil during an outage, and stop ends it.
	leader *leader.Leader
	stop   func()
	terms  int
	// seen holds the IDs of the runs and records that have been audited.
	seen map[string]bool
	// owed holds each job's due times that have had neither a run nor a record yet.
	owed map[string][]time.Time
}

// countingReceiver accepts every alert, with no network.
type countingReceiver struct{ messages atomic.Int32 }

func (r *countingReceiver) RoundTrip(*http.Request) (*http.Response, error) {
	r.messages.Add(1)
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
}

func TestAYear(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		y := &year{
			t: t, etcd: &etcd{keys: map[string]*mvccpb.KeyValue{}}, node: newPromptNode(t), folder: t.TempDir(),
			seen: map[string]bool{}, owed: map[string][]time.Time{},
		}
		var err error
		y.key, err = seal.New(make([]byte, seal.KeySize))
		y.must(err)
		y.setClock(newYear)
		y.elect()
		defer func() { y.stop() }()
		_, err = y.leader.Backups.UpdateSettings(func(settings *tugv1.BackupSettings) (*tugv1.Event, error) {
			settings.RecoveryKey, settings.Destination = "key", &tugv1.Destination{Url: "s3:backups.example.com/tug"}
			return nil, nil //nolint:nilnil // There is no event.
		})
		y.must(err)
		y.deploy(0)
		y.live()
	})
}

func (y *year) live() {
	var saved *etcd
	var autumn map[string]stock
	for now := newYear.Add(yearStep); now.Year() == newYear.Year(); now = now.Add(yearStep) {
		y.pass(now)
		if now.Format("15:04") != "10:00" {
			continue
		}
		switch day := now.YearDay(); {
		case day == 30, day == 114, day == 233: // Each outage begins before or on a weekend.
			y.kill()
		case day == 32, day == 117, day == 243:
			y.elect()
			y.audit()
		case day == 150:
			saved = y.etcd.backup()
		case day == 155:
			y.kill()
		case day == 157:
			y.restore(saved, now.Add(-7*oneDay))
		case y.leader == nil:
		case day == 59, day == 290:
			y.setBack(now, 11*time.Hour)
		case day == 200:
			y.setBack(now, 3*oneDay)
		case day == 184:
			y.leapAhead(now)
		case day%7 == 2 && (day < 150 || day > 157):
			// That is a Saturday, so a time has just come due. The next leader's clock is a little behind.
			y.kill()
			y.setClock(now.Add(-time.Second))
			y.elect()
			y.wait(2 * time.Second)
		case day%7 == 5 && (day < 150 || day > 157):
			y.deploy(day)
			y.preview(day)
		}
		if y.leader != nil {
			y.expireBackups()
		}
		if now.YearDay() == 304 {
			autumn = y.takeStock()
		}
	}
	for kind, now := range y.takeStock() {
		// Retention keeps a backup more or less, as weeks and months overlap.
		if was := autumn[kind]; now.keys > was.keys+2 || now.bytes > was.bytes*5/4 {
			y.t.Errorf("since October, %s has grown from %+v to %+v", kind, was, now)
		}
	}
	if backups := len(y.node.backups); backups < 345 || backups > 365 {
		y.t.Errorf("%d daily backups were taken", backups)
	}
	// One job fails 2,400 times, which is one cause. The others miss runs in three outages.
	messages := y.receiver.messages.Load()
	if messages == 0 || messages > 1+3*2*2 {
		y.t.Errorf("%d alerts were sent", messages)
	}
	y.t.Logf("%d leaders, %d runs, %d backups and %d alerts; etcd holds %+v",
		y.terms, len(y.node.runs), len(y.node.backups), messages, y.takeStock())
}

// pass moves the clock on to a time, and checks that what is due then runs.
func (y *year) pass(now time.Time) {
	y.setClock(now)
	anyDue := now.Format("15:04") == "04:00"
	for _, job := range yearJobs {
		zone, err := schedule.Zone(job.schedule.Timezone)
		if y.must(err); job.isDue(now.In(zone)) {
			y.owed[job.name], anyDue = append(y.owed[job.name], now), true
		}
	}
	if anyDue && y.leader != nil {
		y.wait(tick)
		y.audit()
		if len(y.owed) > 0 {
			y.t.Fatalf("at %v, these times have had neither a run nor a record: %v", now, y.owed)
		}
	}
}

// audit strikes the new runs and records off what is owed. A run or a record that nothing is owed for is a failure.
func (y *year) audit() {
	for _, job := range y.jobs() {
		for i := len(job.Runs) - 1; i >= 0; i-- {
			run, due := job.Runs[i], job.Runs[i].Due.AsTime()
			if y.seen[run.Id] {
				continue
			}
			y.seen[run.Id] = true
			owed, count := y.owed[job.Name], max(int(run.Missed), 1)
			switch {
			case len(owed) < count || !owed[0].Equal(due):
				y.t.Fatalf("at %v, %s has the run %v, and is owed %v", y.now(), job.Name, run, owed)
			case run.Missed > 0 && y.now().Sub(owed[count-1]) < time.Minute:
				y.t.Fatalf("%s has missed %v, with a leader and a node at hand", job.Name, owed[count-1])
			case y.node.runs[run.Id] == (run.Missed > 0):
				y.t.Fatalf("the node does not agree with the record %v", run)
			}
			if y.owed[job.Name] = owed[count:]; len(owed) == count {
				delete(y.owed, job.Name)
			}
		}
	}
	for id := range y.node.fresh {
		if delete(y.node.fresh, id); !y.seen[id] {
			y.t.Fatalf("at %v, the run %s was started and is not recorded", y.now(), id)
		}
	}
}

func (y *year) jobs() []*tugv1.JobStatus {
	jobs, err := y.leader.Jobs.List(shop, "")
	y.must(err)
	return jobs
}

// setBack lives through some hours a second time.
func (y *year) setBack(now time.Time, by time.Duration) {
	for at := now.Add(-by); !at.After(now); at = at.Add(yearStep) {
		y.setClock(at)
		y.wait(tick)
		y.audit()
	}
}

// leapAhead sets the clock five years ahead and back again. The year's later times must run all the same.
func (y *year) leapAhead(now time.Time) {
	y.setClock(now.AddDate(5, 0, 0))
	y.wait(time.Second)
	for _, job := range y.jobs() {
		for _, run := range job.Runs {
			y.seen[run.Id] = y.seen[run.Id] || run.Missed > 0 || run.Due.AsTime().Year() > now.Year()
		}
	}
	y.setClock(now.Add(time.Minute))
	y.wait(time.Second)
	y.audit()
}

// restore checks that the times since the backup are not caught up: those that ran, and those of the outage.
func (y *year) restore(saved *etcd, takenAt time.Time) {
	y.etcd = saved
	ctx, cancel := context.WithCancel(y.t.Context())
	defer cancel()
	y.must(store.MarkRestored(ctx, (&connection{etcd: y.etcd}).client(ctx), takenAt))
	clear(y.owed)
	y.elect()
	y.must(y.leader.Restore.Confirm(operator))
	y.wait(time.Second)
	y.audit()
}

func (y *year) deploy(version int) {
	file := &tugv1.Project{
		Name: shop, NetworkMode: tugv1.NetworkMode_NETWORK_MODE_OVERLAY, Networks: []*tugv1.Network{{Name: "tug_" + shop, Key: "default"}},
		Volumes: []*tugv1.Volume{{Name: volumeOf(shop), Key: "data"}}, Backup: &tugv1.BackupPolicy{Schedule: "0 4 * * *", Verify: "never"},
		Services: []*tugv1.Service{service("db", fmt.Sprint("app:", version), withVolume)},
	}
	for _, job := range yearJobs {
		s := service(job.name, fmt.Sprint(job.image, version))
		s.Kind, s.Triggers = tugv1.ServiceKind_SERVICE_KIND_JOB, &tugv1.Triggers{Schedules: []*tugv1.JobSchedule{job.schedule}}
		file.Services = append(file.Services, s)
	}
	file.StandaloneJobs = model.HasStandaloneJob(file)
	_, err := y.leader.Releases.Deploy(release.Request{Project: file, Author: operator, Timeout: time.Minute}, admission.Options{})
	y.must(err)
	y.wait(15 * time.Second)
	statuses, _, err := y.leader.Projects.List()
	if y.must(err); statuses[0].Release.State != tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED {
		y.t.Fatalf("at %v, the release has not succeeded: %v", y.now(), statuses[0])
	}
}

// preview deploys a preview, and waits for it to remove itself. Its time counts as leaders run, not by the wall clock.
func (y *year) preview(number int) {
	name := fmt.Sprint(shop, "-pr-", number)
	file := &tugv1.Project{
		Name: name, NetworkMode: tugv1.NetworkMode_NETWORK_MODE_OVERLAY, Networks: []*tugv1.Network{{Name: "tug_" + name, Key: "default"}},
		Volumes: []*tugv1.Volume{{Name: volumeOf(name), Key: "data"}}, Services: []*tugv1.Service{service("db", "app:1", withVolume)},
	}
	spec := file.Services[0].Container
	spec.Networks[0].Network, spec.Mounts[0].Source = file.Networks[0].Name, volumeOf(name)
	request := release.Request{Project: file, Author: operator, Timeout: time.Minute, Life: &preview.Terms{TTL: time.Minute}}
	_, err := y.leader.Releases.Deploy(request, admission.Options{})
	y.must(err)
	y.wait(90 * time.Second)
	if statuses, _, err := y.leader.Projects.List(); err != nil || len(statuses) != 1 {
		y.t.Fatalf("at %v, the preview is still there: %v, %v", y.now(), statuses, err)
	}
}

// expireBackups does the work of the leader's keeper.
func (y *year) expireBackups() {
	expired, err := y.leader.Backups.Expired(shop)
	y.must(err)
	y.must(y.leader.Backups.Drop(shop, expired))
}

func (y *year) now() time.Time { return time.Now().Add(time.Duration(y.offset.Load())).UTC() }

func (y *year) setClock(to time.Time) { y.offset.Store(int64(time.Until(to))) }

func (y *year) elect() {
	ctx, cancel := context.WithCancel(y.t.Context())
	log := slog.New(slog.DiscardHandler)
	s, err := store.Open(ctx, (&connection{etcd: y.etcd}).client(ctx), y.key)
	y.must(err)
	y.terms++
	term, err := s.Campaign(ctx, &tugv1.LeaderRecord{Id: fmt.Sprint("leader ", y.terms)})
	y.must(err)
	snapshot, err := term.Load(ctx)
	y.must(err)
	certificates, err := certs.New(ctx, term, certs.Settings{LocalOnly: true}, log)
	y.must(err)
	cluster := placement.NewCluster([]netip.Prefix{netip.MustParsePrefix("10.208.0.0/12")})
	l := leader.New(term, snapshot, certificates, cluster, leader.Settings{Now: y.now, Log: log})
	notifier, err := notify.New(ctx, notify.Config{
		Store: term, Look: l.Health.Cluster, Generation: term.Generation, IDPrefix: fmt.Sprint(y.terms), Log: log,
		Transport: &y.receiver, Copy: &notify.Copy{Path: filepath.Join(y.folder, "alerts"), Key: y.key},
	})
	y.must(err)
	receiver := &tugv1.AlertReceiver{Name: "team", Url: "https://alerts.example.com", Format: tugv1.AlertFormat_ALERT_FORMAT_JSON}
	y.must(notifier.SetReceiver(ctx, receiver))
	var running sync.WaitGroup
	running.Go(func() { _ = l.Run(ctx) }) // It ends only when it is stopped, or else the next call fails.
	running.Go(func() { notifier.Run(ctx) })
	y.leader, y.stop = l, sync.OnceFunc(func() {
		cancel()
		running.Wait()
		term.Resign()
	})
	synctest.Wait()
	y.node.connect(l)
	y.wait(time.Second)
}

func (y *year) kill() {
	y.stop()
	y.leader = nil
}

// wait lets the leader and the node come to rest after each tick.
func (y *year) wait(d time.Duration) {
	for range d / tick {
		time.Sleep(tick)
		for synctest.Wait(); y.node.act(y.leader, y.now()); {
			synctest.Wait()
		}
	}
	_, misuse := y.etcd.takeCommits()
	y.must(misuse)
}

// stock is how much etcd holds of one kind of key.
type stock struct{ keys, bytes int }

// takeStock leaves out the events of operators, which have a limit of their own that a year's deploys do not reach.
func (y *year) takeStock() map[string]stock {
	all := map[string]stock{}
	for key, kv := range y.etcd.backup().keys {
		parts := strings.Split(strings.TrimPrefix(key, "/tug/v1/"), "/")
		kind := parts[0]
		if kind == "projects" {
			kind += "/" + parts[2]
		}
		if kind != "events" || !bytes.Contains(kv.Value, []byte(`"`+operator+`"`)) {
			all[kind] = stock{all[kind].keys + 1, all[kind].bytes + len(kv.Value)}
		}
	}
	return all
}

func (y *year) must(err error) {
	y.t.Helper()
	if err != nil {
		y.t.Fatalf("at %v: %v", y.now(), err)
	}
}
