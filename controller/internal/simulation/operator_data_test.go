package simulation

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// askForData makes a call that may move or restore data. Each release that it stores must do only what wanted
// accepts, and then has the operator's consent, whether or not the call was answered.
func (o *operatorClient) askForData(c *controller, what string, wanted func(*tugv1.DataChange) bool, f func() error) error {
	before := map[string]*tugv1.Release{}
	for _, name := range projectNames {
		before[name] = o.stored.project(name).newest()
	}
	err := o.operatorCall(c, what, f)
	for _, name := range projectNames {
		made := o.stored.project(name).newest()
		if made.GetNumber() <= before[name].GetNumber() {
			continue
		}
		for _, change := range made.Data {
			if !wanted(change) {
				o.fail(ruleUnasked, "%s makes a release with %v", what, change)
			}
			o.counts["data: moves and restores accepted"]++
			o.check.copies.allow(name, change)
		}
	}
	return err
}

func (o *operatorClient) dataRequest() release.Request {
	return release.Request{Author: operator, Timeout: cmp.Or(o.dataTimeout, 20*time.Second+o.random.upTo(30*time.Second))}
}

// move returns nil if the call was refused or not answered. So does restoreData.
func (o *operatorClient) move(c *controller, project string, to *machine) (response *tugv1.DeployResponse) {
	request := &tugv1.MoveVolumeRequest{Project: project, Name: volumeOf(project), To: to.name}
	wanted := func(change *tugv1.DataChange) bool { return isMove(change) && change.To == to.name }
	if o.askForData(c, "volume move "+request.Name+" "+to.name, wanted, func() (err error) {
		response, err = c.Transfers.Move(request, o.dataRequest())
		return err
	}) != nil {
		return nil
	}
	o.acknowledgeStored(project, response)
	return response
}

func (o *operatorClient) acknowledgeStored(project string, response *tugv1.DeployResponse) {
	o.check.promises.acknowledge(o.stored.project(project).definitions[response.Release.Number], response)
}

func (o *operatorClient) moveOff(c *controller, m *machine) {
	wanted := func(change *tugv1.DataChange) bool { return isMove(change) && change.From == m.name }
	_ = o.askForData(c, "node drain --move-data "+m.name, wanted, func() error {
		_, err := c.Transfers.MoveOff(m.name, o.dataRequest())
		return err
	})
}

// deployMoving is `deploy --move-data`.
func (o *operatorClient) deployMoving(c *controller, file *tugv1.Project) (response *tugv1.DeployResponse) {
	request := o.dataRequest()
	request.Project, request.MoveData = proto.CloneOf(file), true
	if o.askForData(c, "deploy --move-data "+file.Name+": "+describeFile(file), isMove, func() (err error) {
		response, err = c.Releases.Deploy(request, o.optionsFor(file))
		return err
	}) != nil {
		return nil
	}
	o.check.promises.acknowledge(file, response)
	return response
}

// restoreData takes the ID of a backup or of a kept copy, and a node. Either may be empty.
func (o *operatorClient) restoreData(c *controller, project, from, node string) (response *tugv1.DeployResponse) {
	wanted := func(change *tugv1.DataChange) bool {
		source := cmp.Or(change.Kept, change.Backup.GetId())
		inPlace := change.Kept != "" || change.To == change.From
		return source != "" && (from == "" && change.Kept == "" || source == from) && (node == "" && inPlace || change.To == node)
	}
	if o.askForData(c, fmt.Sprintf("restore -p %s --from %q --node %q", project, from, node), wanted, func() (err error) {
		response, err = c.Transfers.Restore(&tugv1.RestoreDataRequest{Project: project, From: from, Node: node}, o.dataRequest())
		return err
	}) != nil {
		return nil
	}
	o.acknowledgeStored(project, response)
	return response
}

func (o *operatorClient) removeKept(c *controller, project string, kept *tugv1.KeptCopy) {
	request := &tugv1.RemoveVolumeRequest{Project: project, Name: kept.Name + "@" + kept.Spare.Id, Node: kept.Node}
	err := o.operatorCall(c, "volume rm "+request.Name+" --node "+kept.Node, func() error {
		_, err := c.Volumes.Remove(operator, request)
		return err
	})
	if !refused(err) {
		o.check.copies.allowDeletion(o.machine(kept.Node), idOf(project, kept.Spare))
	}
}

// runWithData is `tugctl run db`.
func (w *world) runWithData(c *controller, project string, lasts time.Duration) {
	var node string
	if w.operatorCall(c, "run db -p "+project, func() error {
		planned, err := c.OneOffs.Plan(project, "db", 0)
		node = planned.Node
		return err
	}) == nil {
		w.agents.startOneOff(w.machine(node), project, lasts)
	}
}

// initBackups gives the cluster a destination.
func (o *operatorClient) initBackups(c *controller) {
	_ = o.operatorCall(c, "backup init", func() error {
		_, err := c.Backups.UpdateSettings(func(settings *tugv1.BackupSettings) (*tugv1.Event, error) {
			settings.RecoveryKey, settings.Destination = "key", &tugv1.Destination{Url: "s3:backups.example.com/tug"}
			return nil, nil //nolint:nilnil // There is no event.
		})
		return err
	})
}

// backUp is `tugctl backup run`.
func (o *operatorClient) backUp(c *controller, project string) {
	o.check.backups.asking = true
	_ = o.operatorCall(c, "backup run -p "+project, func() error {
		_, err := c.Backups.Run(operator, &tugv1.RunBackupRequest{Project: project})
		return err
	})
	o.check.backups.asking = false
}

// backupsOf returns a project's records, the newest first.
func (o *operatorClient) backupsOf(c *controller, project string) (records []*tugv1.Backup) {
	o.control.call(func() { records, _ = c.Backups.List(project) }) // It lists none after an error.
	return records
}
