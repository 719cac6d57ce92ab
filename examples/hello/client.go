package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	visitors = 4
	// pause keeps each visitor from taking a whole core.
	pause = 10 * time.Millisecond
)

var client = http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: dial, MaxIdleConnsPerHost: visitors}}

// dial takes names under .localhost for loopback, as browsers and curl do.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, _ := net.SplitHostPort(address); strings.HasSuffix(host, ".localhost") {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func get(url string) (string, error) { return read(client.Get(url)) }

// post sends a body that cannot be rewound, so that the client never repeats a
// request that has failed.
func post(url string) (string, error) {
	return read(client.Post(url, "text/plain", io.MultiReader(strings.NewReader("hello"))))
}

func read(resp *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s: %s", resp.Request.URL, resp.Status, body)
	}
	return string(body), err
}

// A tally counts requests by their greeting or their error.
type tally struct {
	mu            sync.Mutex
	outcomes      map[string]int
	total, failed int
}

func (t *tally) add(body string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	outcome, _, _ := strings.Cut(body, " You are")
	if err != nil {
		outcome = "failed: " + strings.TrimSpace(err.Error())
		t.failed++
	}
	t.total++
	t.outcomes[outcome]++
}

// during keeps visitors requesting url for as long as a command runs. It fails if
// the command or any request does.
func during(url string, command []string) error {
	requests := tally{outcomes: map[string]int{}}
	ended := make(chan struct{})
	var group sync.WaitGroup
	for range visitors {
		group.Go(func() {
			for {
				requests.add(post(url))
				select {
				case <-ended:
					return
				case <-time.After(pause):
				}
			}
		})
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	err := cmd.Run()
	close(ended)
	group.Wait()

	fmt.Printf("%d requests meanwhile, %d failed:\n", requests.total, requests.failed)
	for _, outcome := range slices.Sorted(maps.Keys(requests.outcomes)) {
		fmt.Printf("%7d  %s\n", requests.outcomes[outcome], outcome)
	}
	if requests.failed > 0 {
		err = errors.Join(err, errors.New("requests were lost"))
	}
	return err
}
