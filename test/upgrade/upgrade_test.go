package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const plainFile = `
services:
  plain:
    image: app:1
    environment: {KEY: "${KEY}"}
    x-tug: {placement: {nodes: [host2]}}
`

func TestAnUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) { upgradeFrom(t, commit) })
	}
}

func upgradeFrom(t *testing.T, commit string) {
	f := startFleet(t, commit)
	shop := newShop(t, f.Cluster)
	shop.deploy("v1")
	shop.writeData()
	shop.deploy("v2")
	startBlog(f)
	startSwarmFiles(f)
	checkSharedNetwork := startSharedNetwork(f)
	backup := filepath.Join(f.Nodes[0].Dir, "old.backup")
	f.Run("controller", "backup", "-o", backup)
	runs := f.Runs("shop")
	stopLoad := f.Load(shopURL, f.Nodes[:2]...)

	t.Log("Two controllers are upgraded, and with the first its host's agent, as under `tugd controller --agent`.")
	f.upgradeController(f.controllers[0])
	f.upgradeAgent(f.Nodes[0])
	f.upgradeController(f.controllers[1])
	anOldLeaderKeepsWhatANewOneStored(f)

	t.Log("The last controller is upgraded, and then the other agents.")
	f.upgradeController(f.controllers[2])
	f.Eventually("the refusal to pass from the controllers to the agents", func() error {
		if refusal := tryNewRule(f); !strings.Contains(refusal.Stderr, "the agent of host2 is tugd "+f.oldVersion+", which cannot overwrite") {
			return fmt.Errorf("%s", refusal)
		}
		return nil
	})
	f.upgradeAgent(f.Nodes[1])
	f.upgradeAgent(f.Nodes[2])
	shop.serves("v2")
	f.Restarted("shop", runs)
	must(t, tryNewRule(f).Err())
	checkBlog(f)
	checkSwarmFiles(f)
	checkSharedNetwork()

	t.Log("The same file restarts nothing, from either tugctl.")
	shop.deploy("v2")
	f.Restarted("shop", runs)
	f.withNew(func() { shop.deploy("v2") })
	f.Restarted("shop", runs)
	f.Says(f.Run("rollback", "-p", "shop", "--dry-run").String(), "a rollback to release 1")

	t.Log("An agent can go back, since the old one reads the folder that the new one wrote.")
	f.downgradeAgent(f.Nodes[2])
	if output := f.Nodes[2].Agent.Output(); strings.Contains(output, "damaged") {
		t.Errorf("the old agent says:\n%s", output)
	}
	f.upgradeAgent(f.Nodes[2])
	f.Restarted("shop", runs)

	t.Log("The old tugctl deploys, and the new one rolls back to a release of the old programs.")
	shop.deploy("v3")
	shop.serves("v3")
	runs = f.Restarted("shop", runs, "web")
	f.withNew(func() { f.Run("rollback", "-p", "shop", "1") })
	shop.serves("v1")
	runs = f.Restarted("shop", runs, "web")
	stopLoad()

	t.Log("The old ingresses have served all along, and are named until they are replaced.")
	leaveTheOldIngresses(f)
	f.Eventually("the new ingress to serve", func() error { return shop.check("v1") })

	t.Log("The old backup restores, with the image and the files of its release.")
	restore(f, backup)
	f.Eventually("the backup's release to serve", func() error { return shop.check("v2") })
	shop.serves("v2")
	if now := f.Runs("shop"); now["db"] != runs["db"] {
		t.Errorf("the restore took db from %s to %s", runs["db"], now["db"])
	}
}

func anOldLeaderKeepsWhatANewOneStored(f *fleet) {
	f.t.Helper()
	f.handLeadTo(true)
	f.withNew(func() {
		must(f.t, f.TryWith("first", "secret", "set", "-p", "plain", "KEY").Err())
		f.Deploy("plain", plainFile)
		must(f.t, f.TryWith("second", "secret", "set", "-p", "plain", "KEY").Err())
	})
	runs := f.Runs("plain")
	f.Fails(tryNewRule(f), "cannot overwrite", "upgrade host3 first")
	refusesStandaloneJob(f)

	f.handLeadTo(false)
	f.Fails(tryNewRule(f), "the leader is tugd "+f.oldVersion+", which cannot overwrite")
	refusesStandaloneJob(f)
	f.withNew(func() { f.Deploy("plain", plainFile) })
	f.Restarted("plain", runs)
	f.Says(f.Run("exec", "-p", "plain", "plain", "/app", "get", "http://127.0.0.1/env?name=KEY").Stdout, "second")
}

// tryNewRule asks for something that the first release's controllers and agents would ignore.
func tryNewRule(f *fleet) (result cluster.Result) {
	f.t.Helper()
	f.withNew(func() { result = f.TryDeploy("plain", plainFile, "--overwrite") })
	return result
}

// restore replaces all the controllers with one of this checkout, from a backup.
func restore(f *fleet, backup string) {
	f.t.Helper()
	for _, ctl := range f.controllers {
		ctl.Process.Kill()
	}
	must(f.t, os.RemoveAll(f.ControllerDir))
	f.ProgramDir = ""
	restoring := f.Tugd(f.Nodes[0], "restore", backup, "--data-dir", f.ControllerDir)
	if restoring.ExitCode() != 0 {
		f.t.Fatal(restoring.Output())
	}
	f.StartController()
	for _, n := range f.Nodes {
		f.AwaitNode(n, true)
	}
	f.Eventually("the restore to be confirmed", func() error { return f.Try("controller", "confirm").Err() })
}
