package backups

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/loss"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// officialPresets has the preset of each official image. Each preset is named after an image.
var officialPresets = map[string]string{"postgres": "postgres", "mysql": "mysql", "mariadb": "mysql"}

func isPreset(name string) bool { return name != "" && officialPresets[name] == name }

// presetOf returns the preset that dumps a service, or "".
func presetOf(s *tugv1.Service) string {
	switch chosen := s.Backup.GetPreset(); {
	case isPreset(chosen):
		return chosen
	case chosen != "" || len(s.Backup.GetCommand()) > 0:
		return ""
	}
	image := s.GetContainer().GetImage()
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil || strings.HasPrefix(image, model.BuiltPrefix) {
		return ""
	}
	// A mirror has an official image under "library", or at its top.
	folder, name := path.Split(reference.Path(named))
	if folder != "" && path.Base(folder) != "library" {
		return ""
	}
	return officialPresets[name]
}

// addDumps gives each unit the dump that stands for it, and adds a unit for each dump that stands for none.
func (inv *inventory) addDumps(p *state.Project, defaults *tugv1.BackupPolicy) {
	slots, dumpedAlone := slotsByNode(p), map[string]bool{}
	for _, node := range slices.Sorted(maps.Keys(slots)) {
		for _, s := range slots[node] {
			// A stopped database cannot be dumped, and its files are at rest.
			if !s.serves() || p.Stopped(s.service.Name) {
				continue
			}
			dump := &tugv1.Dump{Service: s.service.Name, Slot: s.number, Preset: presetOf(s.service)}
			if dump.Preset == "" && len(s.service.Backup.GetCommand()) == 0 {
				continue
			}
			covered, doubt := inv.coveredBy(s, dump.Preset)
			if dump.Preset != "" && len(inv.databaseFiles(s, dump.Preset)) > 1 {
				continue // A preset gives way to the file copy if anything is mounted inside its data directory.
			}
			wanted := len(covered) > 0 && covered[0].choice == backedUp
			if wanted && doubt == "" {
				for _, u := range covered {
					u.dump, u.policy, u.choice = dump, covered[0].policy, backedUp
					dump.Covers = append(dump.Covers, u.Name)
				}
				continue
			}
			inFile := s.service.Backup.GetPreset() != "" || dump.Preset == ""
			if dumpedAlone[s.service.Name] || declines(s.service.Backup) || !wanted && !inFile {
				continue
			}
			dumpedAlone[s.service.Name] = true
			d := Datum{Name: s.service.Name, Node: node, Services: []string{s.service.Name}, mounts: []mount{{slot: s}}}
			inv.units = append(inv.units, &unit{Datum: d, policy: policyOf(d, defaults), dump: dump})
			if doubt != "" {
				inv.doubts = append(inv.doubts, fmt.Sprintf(
					"the dump of %s stands for none of its data, so the data is copied too, and a restore uses that copy: %s", d.Name, doubt))
			}
		}
	}
}

// coveredBy returns the data that a slot's dump would stand for, the main piece first. A restore replaces that data
// with the dump alone, so if it may hold anything else, doubt says why and how to settle it.
func (inv *inventory) coveredBy(s slot, preset string) (covered []*unit, doubt string) {
	covered = inv.databaseFiles(s, preset)
	if len(covered) == 0 && (preset == "" || isPreset(s.service.Backup.GetPreset())) {
		for _, u := range inv.units {
			isOwn := func(m mount) bool { return m.id() == s.id() && !m.shipped }
			if u.Place != nil && u.choice == backedUp && u.volume.GetBackup() == nil && slices.ContainsFunc(u.writers(), isOwn) {
				covered = append(covered, u)
			}
		}
		if len(covered) > 1 {
			return covered, fmt.Sprintf("it writes to %s; make a named volume with its own x-tug.backup of all that the dump does not hold",
				list(namesOf(covered)))
		}
	}
	if len(covered) > 0 && preset == "" && len(s.service.Backup.GetRestore()) == 0 {
		return covered, "nothing could load the dump; set x-tug.backup.restore"
	}
	for _, u := range covered {
		for _, m := range u.writers() {
			switch {
			case m.id() != s.id():
				return covered, fmt.Sprintf("%s writes to %s too; give the database a volume of its own, or mount it read-only there",
					m.service.Name, u.Name)
			case m.partial || m.shipped:
				return covered, fmt.Sprintf("%s holds other files too; give the database a volume of its own", u.Name)
			}
		}
	}
	return covered, ""
}

// databaseFiles returns the data that holds the directory of a slot's database, and then the data inside that directory.
// It is empty if the slot runs no known database, or keeps its files in no data.
func (inv *inventory) databaseFiles(s slot, preset string) []*unit {
	dir := loss.DatabaseDir(s.service, preset)
	if dir == "" {
		return nil
	}
	var around *unit
	var inside []*unit
	innermost := ""
	for _, u := range inv.units {
		for _, m := range u.mounts {
			switch {
			case u.Place == nil || m.readOnly || m.id() != s.id():
			case model.Within(dir, m.target):
				if len(m.target) > len(innermost) {
					around, innermost = u, m.target
				}
			case model.Within(m.target, dir) && !slices.Contains(inside, u):
				inside = append(inside, u)
			}
		}
	}
	if around == nil {
		return nil
	}
	return append([]*unit{around}, slices.DeleteFunc(inside, func(u *unit) bool { return u == around })...)
}

func namesOf(units []*unit) (names []string) {
	for _, u := range units {
		names = append(names, u.Name)
	}
	return names
}

// DumpFor returns how the project as it runs now loads a dump, or why it cannot. The error is errdefs.Refused.
func DumpFor(p *state.Project, b *tugv1.Backup) (*tugv1.Dump, error) {
	inv := inventoryOf(p)
	var found *unit
	for _, u := range inv.units {
		if u.Name == b.Name && (u.Place == nil) == (b.Place == nil) && (found == nil || u.Node == b.Node) {
			found = u
		}
	}
	if found == nil {
		return nil, errdefs.Refused.Errorf("the project no longer has %s; deploy a file that has it first", b.Name)
	}
	dump, err := inv.loaderOf(found, b)
	if err != nil {
		return nil, err
	}
	return withCommands(p, dump), nil
}

// loaderOf returns the dump, without its commands, that loads a backup into a unit. The service may have been renamed.
func (inv *inventory) loaderOf(u *unit, b *tugv1.Backup) (*tugv1.Dump, error) {
	refuse := func(format string, args ...any) (*tugv1.Dump, error) {
		return nil, errdefs.Refused.Errorf("the backup %s of %s is a dump of %s, %s", b.Id, b.Name, b.Service, fmt.Sprintf(format, args...))
	}
	if b.Place == nil {
		return refuse("and stands for no data that a restore could replace; read it with restic and `tugctl backup password`")
	}
	writers := u.writers()
	at := slices.IndexFunc(writers, func(m mount) bool { return m.service.Name == b.Service })
	if at < 0 && u.dump != nil {
		at = slices.IndexFunc(writers, func(m mount) bool { return m.service.Name == u.dump.Service })
	}
	if at < 0 {
		return refuse("and no such service writes to that data now; deploy the service with it first")
	}
	s := writers[at].slot
	switch preset := presetOf(s.service); {
	case s.number == 0:
		return refuse("and %s has no replica to load it; scale the service to 1 first", s.service.Name)
	case b.Preset == "" && len(s.service.Backup.GetRestore()) == 0:
		return refuse("and %s has no x-tug.backup.restore to load it with; add one and deploy", s.service.Name)
	case b.Preset != "" && preset != "" && preset != b.Preset:
		return refuse("made by the %s preset, and %s now runs %s; deploy the earlier database first", b.Preset, s.service.Name, preset)
	}
	// Whatever the file says of backups now, the dump needs all of the database's files and nothing of anyone else's.
	covered := inv.databaseFiles(s, b.Preset)
	if len(covered) == 0 {
		covered = []*unit{u}
	}
	if !slices.Contains(covered, u) {
		return refuse("and %s now keeps its database in %s; mount %s there again first", s.service.Name, covered[0].Name, u.Name)
	}
	return &tugv1.Dump{Service: s.service.Name, Slot: s.number, Preset: b.Preset, Covers: namesOf(covered)}, nil
}

// withCommands returns a dump with its service's commands, which the project's state must not hold.
func withCommands(p *state.Project, dump *tugv1.Dump) *tugv1.Dump {
	full := &tugv1.Dump{Service: dump.Service, Slot: dump.Slot, Preset: dump.Preset, Covers: dump.Covers}
	for _, t := range p.State.Targets {
		if dump.Preset == "" && t.Replica.Service == dump.Service && t.Replica.Slot == dump.Slot {
			policy := p.DefinitionOf(t).GetBackup()
			full.Command, full.Restore = policy.GetCommand(), policy.GetRestore()
		}
	}
	return full
}
