package controller

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAReceiverIsSealedAndSurvivesARestore(t *testing.T) {
	t.Parallel()
	paths := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { paths <- r.URL.Path }))
	defer server.Close()
	cfg, etcd := externalEtcd(t)
	old := start(t, cfg)
	alerts := tugv1.NewAlertServiceClient(dial(t, old.admin))
	receiver := &tugv1.AlertReceiver{Name: "ops", Url: server.URL + "/hunter2", Format: tugv1.AlertFormat_ALERT_FORMAT_JSON}
	_, err := alerts.ListAlerts(t.Context(), &tugv1.ListAlertsRequest{Project: "typo"})
	wantCode(t, "a project that does not exist", err, codes.NotFound)
	_, err = alerts.SetAlertReceiver(t.Context(), &tugv1.SetAlertReceiverRequest{Receiver: receiver})
	must(t, err)

	listed, err := alerts.ListAlertReceivers(t.Context(), &tugv1.ListAlertReceiversRequest{})
	must(t, err)
	stored, err := etcd.Get(t.Context(), "/tug/v1/alerts/receivers/ops")
	must(t, err)
	copied, err := os.ReadFile(filepath.Join(cfg.DataDir, alertsFile))
	must(t, err)
	events := eventLines(t, dial(t, old.admin))
	if all := fmt.Sprint(listed, string(stored.Kvs[0].Value), string(copied), events); strings.Contains(all, "hunter2") {
		t.Error("the URL can be read")
	}
	backup, _ := old.backup(t)
	old.stop()

	restored := Config{DataDir: t.TempDir()}
	_, err = Restore(t.Context(), restored, bytes.NewReader(backup))
	must(t, err)
	alerts = tugv1.NewAlertServiceClient(dial(t, start(t, restored).admin))
	tested, err := alerts.TestAlertReceivers(t.Context(), &tugv1.TestAlertReceiversRequest{Name: "ops"})
	must(t, err)
	if len(paths) != 1 || <-paths != "/hunter2" {
		t.Errorf("after a restore, a test gives %v", tested)
	}
}
