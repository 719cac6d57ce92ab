package placement_test

import "testing"

func TestANamedSlotVolumeIsMountedAtItsNewPath(t *testing.T) {
	w := twoNodes()
	volume := w.mustDeploy(t, "shop", "db nodes=a own=data:/data").GetPins()[0].GetVolume()
	w.mustDeploy(t, "shop", "db nodes=a own=data:/srv")
	mounts := w.plans("shop", nil)["a"].GetContainers()[0].GetAnonymous()
	if len(mounts) != 1 || mounts[0].GetSource() != volume || mounts[0].GetTarget() != "/srv" {
		t.Errorf("got %v, want %s at /srv", mounts, volume)
	}
}
