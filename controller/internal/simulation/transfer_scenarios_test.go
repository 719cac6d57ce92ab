package simulation

import (
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestARestoreThatLosesItsOldNodeMustBeAskedForAgain(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		first := s.restoreData("", destination)
		s.cutOff(source)
		s.waitUntil(releaseFailed(first))
		s.expect(not(exists("db", destination)))

		s.waitUntil(releaseSucceeded(s.restoreData("", destination)))
		s.heal(source)
		s.waitUntil(servesFromOneCopy)
		s.expect(readyOn("db", destination), listsKeptCopies(1))
	})
}

func TestARestoredControllerRetiresACopyThatWasRestoredElsewhere(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		s.w.takeBackup()
		s.cutOff(source)
		s.waitUntil(nodeLost(source))
		s.waitUntil(releaseSucceeded(s.restoreData("", destination)))

		// Both nodes now run db, and the state has it on the old one.
		s.w.restore()
		s.w.endFaults()
		s.waitUntil(servesFromOneCopy)
		s.expect(readyOn("db", destination), listsKeptCopies(1))
	})
}

func TestARestoredControllerListsTheCopiesThatWereKeptSince(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		s.w.takeBackup()
		for _, to := range []string{destination, source, spareNode} {
			s.waitUntil(releaseSucceeded(s.move(to)))
		}
		s.w.removeKept(s.w.leader, shop, s.w.stored.project(shop).state.Kept[0])
		s.waitUntil(listsKeptCopies(2))

		s.w.restore()
		s.w.endFaults()
		s.waitUntil(servesFromOneCopy)
		s.waitUntil(listsKeptCopies(2))
		s.expect(readyOn("db", spareNode))
	})
}

func TestAnOldNodeThatReturnsAfterTheConfirmationStartsNoOldCopy(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		s.w.takeBackup()
		s.move(destination)
		s.strikeWhen(transferIn(tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED), func(s *scenario) { s.cutOff(source) })
		s.waitUntil(readyOn("db", destination))
		s.cutOff(destination)

		s.w.restore()
		s.wait(30 * time.Second)
		s.w.confirm(s.w.leader)
		s.heal(source)
		s.wait(20 * time.Second)
		s.heal(destination)
		s.waitUntil(servesFromOneCopy)
		s.expect(readyOn("db", destination))
	})
}

func TestAReturnToAKeptCopyKeepsTheNewerOne(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		old := s.w.machine(source).volumes[volumeOf(shop)]
		s.waitUntil(releaseSucceeded(s.move(destination)))
		s.waitUntil(releaseSucceeded(s.restoreData(s.w.stored.project(shop).state.Kept[0].Spare.Id, "")))
		s.expect(servesFromOneCopy, listsKeptCopies(1), condition{"the old copy is in use", func(w *world) bool {
			return w.machine(source).volumes[volumeOf(shop)] == old
		}})
	})
}

func TestEveryDueTimeStartsOneBackupAcrossLeaders(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		for range 4 {
			s.strikeWhen(backupIs(backupPaused), func(s *scenario) { s.killLeader(time.Second) })
			s.wait(20 * time.Second)
			s.w.keepRepositories(s.w.leader)
		}
		s.expect(condition{"five backups were taken, and two are left", func(w *world) bool {
			return w.counts["backups taken"] == 5 && len(w.repository) == 2
		}})
	})
}

// First found by seed 745.
func TestAReinstalledNodeDeletesAStagedCopyThatNoPlanNames(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		move := s.move(destination)
		s.strikeWhen(hasPartialCopy(destination), func(s *scenario) { s.w.reinstall(s.w.machine(destination), false) })
		s.waitUntil(releaseFailed(move))
		s.removeNode(destination)
		s.waitUntil(nodeOnline(destination))
		s.waitUntil(not(hasPartialCopy(destination)))
	})
}

// First found by seed 152.
func TestABackupOfARestoredStateStillCatchesUp(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		s.w.takeBackup()
		s.waitUntil(releaseSucceeded(s.move(destination)))
		s.w.restore()
		s.wait(20 * time.Second)
		s.w.takeBackup()
		s.w.restore()
		s.w.endFaults()
		s.waitUntil(servesFromOneCopy)
		s.expect(listsKeptCopies(1))
	})
}

// First found by seed 88.
func TestARestoredControllerAsksForNoCopyThatIsGone(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		s.w.takeBackup()
		s.move(destination)
		s.strikeWhen(transferIn(tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED), func(s *scenario) { s.reboot(destination) })
		s.w.remove(s.w.leader, shop, true)
		s.wait(10 * time.Second)
		s.deploy(s.file(service("db", "app:1", withVolume, onNodes(destination))))
		s.deploy(s.file(service("db", "app:1", withVolume)))
		s.move(spareNode)
		s.waitUntil(not(exists("db", destination)))

		s.w.restore()
		s.w.endFaults()
		s.waitUntil(servesFromOneCopy)
	})
}

func TestARestoreGivesTheBackupThatWasAskedFor(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		s.w.backUp(s.w.leader, shop)
		s.wait(10 * time.Second)
		for _, b := range s.w.marks(shop) {
			s.waitUntil(releaseSucceeded(s.restoreData(b.Id, "")))
		}
		s.expect(servesFromOneCopy, listsKeptCopies(2))
	})
}

func TestOnlyADeployThatAsksMovesData(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.deployWithData()
		file := s.file(service("db", "app:1", withVolume, onNodes(destination)), web("app:1", needsDB))
		s.w.deployWithin(s.w.leader, file, releaseTimeout)
		s.wait(20 * time.Second)
		s.expect(readyOn("db", source))

		s.waitUntil(releaseSucceeded(s.accepted(s.w.deployMoving(s.w.leader, file))))
		s.expect(servesFromOneCopy, readyOn("db", destination))
	})
}
