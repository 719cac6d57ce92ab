package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const withVariables = `
services:
  web:
    image: app:1
    environment: {DSN: "db://shop:${PASSWORD}@db", MODE: "${MODE:-debug}"}
    env_file: [{path: app.env, required: false}]
  worker:
    image: app:1
    command: ["${PASSWORD}"]
    restart: always
    depends_on: [web]
    x-tug: {health: {port: 80, path: /}}
`

func TestNoVariableTakesAnotherValueInSilence(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1)
	says := func(result cluster.Result, code int, things ...string) {
		t.Helper()
		output := result.String()
		if result.ExitCode != code || strings.Contains(output, "hunter") {
			t.Errorf("want exit code %d and no value, but %s", code, output)
		}
		for _, thing := range things {
			if !strings.Contains(output, thing) {
				t.Errorf("want %q, but %s", thing, output)
			}
		}
	}
	runsWith := func(password string) {
		t.Helper()
		inspect := `docker inspect -f '{{.Config.Env}}' $(docker ps -q)`
		env, err := c.Nodes[0].Command(t.Context(), "sh", "-c", inspect).Output()
		must(t, err)
		if !strings.Contains(string(env), "DSN=db://shop:"+password+"@db") {
			t.Errorf("want the password %s in %s", password, env)
		}
	}
	c.Write("site", ".env", "PASSWORD=hunter-revoked\nMODE=live\n")
	envFile := c.Write("site", "app.env", "API_KEY=hunter-key\n")
	c.Deploy("site", withVariables)

	// CI has neither file.
	must(t, os.Remove(envFile))
	c.Write("site", ".env", "PASSWORD=\n")
	says(c.TryDeploy("site", withVariables, "--dry-run"), 1, "API_KEY", "app.env", "--allow-unset API_KEY,MODE,PASSWORD")
	says(c.TryDeploy("site", withVariables, "--dry-run", "--allow-unset", "API_KEY,MODE,PASSWORD"), 0,
		"environment.API_KEY (removed), environment.DSN, environment.MODE\n")
	c.Write("site", "app.env", "API_KEY=hunter-key\n")
	c.Write("site", ".env", "PASSWORD=hunter-edited\nMODE=live\n")

	says(c.TryWith("hunter-new", "secret", "set", "-p", "site", "PASSWORD"), 0)
	says(c.Try("restart", "-p", "site", "--dry-run"), 0, "not run with the stored value of PASSWORD")
	says(c.TryDeploy("site", withVariables), 0, "PASSWORD: the stored secret wins over .env")
	says(c.Try("rollback", "-p", "site", "1"), 1, "PASSWORD", "--old-values")
	runsWith("hunter-new")

	// This value reaches web, and then makes the worker fail.
	says(c.TryWith("exit", "secret", "set", "-p", "site", "PASSWORD"), 1, "release 3 of site failed")
	says(c.Try("scale", "-p", "site", "web=2"), 1, "different values of PASSWORD", "tugctl secret rollback")
	says(c.Try("secret", "rollback", "-p", "site", "PASSWORD"), 0, "version 1", "is serving")
	runsWith("hunter-new")

	says(c.Try("rollback", "-p", "site", "1", "--old-values"), 0)
	runsWith("hunter-revoked")
	says(c.Try("secret", "ls", "-p", "site"), 0, "not run with the stored value of PASSWORD")
}
