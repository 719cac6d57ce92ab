package store

import (
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAFingerprintLeavesOutOnlyWhatARestoreCanDoWithout(t *testing.T) {
	of := func(key, value string) string {
		fingerprint, err := Fingerprint([]*tugv1.BackupRecord{{Key: key, Value: []byte(value)}})
		if err != nil {
			t.Fatal(err)
		}
		return fingerprint
	}
	for _, c := range []struct {
		key, changed string
		counts       bool
	}{
		{stateKey("shop"), `{"pins": [{"volume": "data"}]}`, true},
		{secretsPrefix + "shop/key", `{"version": 2}`, true},
		{numberedKey("shop", kindRelease, 1), `{"release": {}}`, true},
		{stateKey("shop"), `{"dataSerial": 7, "backups": {}}`, false},
		{reportKey("shop", kindState), `{"project": "shop"}`, false},
		{dataBackupsPrefix + "shop/1", `{"backup": {}}`, false},
	} {
		if differs := of(c.key, "{}") != of(c.key, c.changed); differs != c.counts {
			t.Errorf("%s = %s changes it: %t", c.key, c.changed, differs)
		}
	}
}
