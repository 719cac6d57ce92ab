package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const (
	handedOver = `
services:
  web:
    image: app:1
    x-tug:
      placement: {nodes: [host2]}
      ingress: {host: site.localhost, port: 80}
`
	ingressHealthURL = "http://any.example.com/.tug/health"
)

func TestTheOnlyIngressIsUpgradedDrainedAndShutDown(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 2, 1)
	n := c.Nodes[0]
	c.Deploy("site", handedOver)
	runs := c.Runs("site")
	const url = "http://site.localhost/"
	afresh := func(url string) (cluster.Answer, error) {
		browser := c.Browser(n, nil).With("X-Forwarded-For", "192.0.2.7")
		defer browser.Close()
		return browser.Do(http.MethodGet, url, "")
	}
	awaitAnswer := func(url, text string) {
		t.Helper()
		c.Eventually(url+" to say "+text, func() error {
			if answer, err := afresh(url); err != nil || !strings.Contains(answer.Text, text) {
				return fmt.Errorf("got %q (%w)", answer.Text, err)
			}
			return nil
		})
	}
	secure := c.Browser(n, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"http/1.1"}}) //nolint:gosec // Trust is tested elsewhere.
	requests := append(c.Browser(n, nil).AppRequests(url), secure.AppRequests("https://site.localhost/")...)
	stopLoad := c.Repeat(append(requests, func() error { _, err := afresh(url); return err })...)
	restartAgent := func() {
		n.Agent.Stop()
		c.StartAgent(n)
	}

	t.Log("Another build takes over, and the old process ends by itself.")
	pidFile := filepath.Join(n.AgentDir, "ingress", "pid")
	old := strings.TrimSpace(read(t, pidFile))
	c.ProgramDir = t.TempDir()
	otherBuild := filepath.Join(c.ProgramDir, "tugd")
	must(t, exec.Command("cp", cluster.TugdPath(t), otherBuild).Run())
	restartAgent()
	c.Eventually("the other build to be the only ingress", func() error {
		program, err := os.Readlink("/proc/" + strings.TrimSpace(read(t, pidFile)) + "/exe")
		if _, ended := os.Readlink("/proc/" + old + "/exe"); program != otherBuild || ended == nil {
			return fmt.Errorf("it is %s (%w), and the old process has ended: %t", program, err, ended != nil)
		}
		return nil
	})

	t.Log("So does one with other flags.")
	n.Flags = append(n.Flags, "--trusted-proxy", c.Nodes[1].Address.String()+"/32")
	restartAgent()
	c.ProgramDir = ""
	awaitAnswer(url, "192.0.2.7")

	t.Log("A drain waits for the load balancer, and outlasts the agent.")
	awaitAnswer(ingressHealthURL, "ok")
	drain := c.Background("node", "drain", n.Name)
	c.AwaitText(drain.Output, "load balancers to see that the health path of host1 fails")
	for range 3 {
		awaitAnswer(ingressHealthURL, "draining")
	}
	if drain.ExitCode() != 0 {
		t.Fatal(drain.Output())
	}
	// This agent is of the first build again, and will find its machine shutting down.
	n.Agent.Stop()
	programs := t.TempDir()
	must(t, os.WriteFile(filepath.Join(programs, "systemctl"), []byte("#!/bin/sh\necho stopping\nexit 1\n"), 0o755))
	n.Agent = n.Spawn(t, "env", append([]string{
		"PATH=" + programs + ":" + os.Getenv("PATH"), cluster.TugdPath(t), "agent", "--data-dir", n.AgentDir, "--address", n.Address.String(),
	}, n.Flags...)...)
	c.AwaitText(n.Agent.Output, "has taken over")
	c.AwaitText(n.Agent.Output, "connected to a controller")
	awaitAnswer(ingressHealthURL, "draining")
	c.Run("node", "resume", n.Name)
	awaitAnswer(ingressHealthURL, "ok")
	stopLoad()
	c.Restarted("site", runs)

	t.Log("At a shutdown, the load balancer hears of it while the ingress still serves.")
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(n.Agent.Stop)
	for range 3 {
		awaitAnswer(url, "192.0.2.7")
		awaitAnswer(ingressHealthURL, "about to stop")
	}
	stopping.Wait()
	if _, err := afresh(url); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("after the shutdown, a request ends in %v", err)
	}
}
