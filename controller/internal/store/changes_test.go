package store

import (
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestABackupOfTheStateNeverCallsForAnother(t *testing.T) {
	for key, want := range map[string]bool{
		backupKey(&tugv1.Backup{Id: "a"}):                  false,
		backupSettingsKey:                                  false,
		eventsPrefix + "1":                                 false,
		stateKey("releases"):                               false,
		reportKey("shop", "app1"):                          false,
		backupKey(&tugv1.Backup{Id: "a", Project: "shop"}): true,
		numberedKey("shop", kindRelease, 1):                true,
		secretsPrefix + "shop/KEY":                         true,
		certificatesPrefix + "example.com":                 true,
	} {
		if isLasting(key) != want {
			t.Errorf("%s calls for a backup: %v", key, !want)
		}
	}
}
