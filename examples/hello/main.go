// Hello is both services of the example, and a client for machines without curl.
//
//	hello web                    greet each visitor with a number from $COUNTER_URL
//	hello counter FILE           count requests, keeping the count in FILE
//	hello get URL                print what URL answers
//	hello during URL COMMAND...  request URL while COMMAND runs, and count the failures
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "web":
		return serve(greet)
	case len(args) == 2 && args[0] == "counter":
		return serve((&counter{file: args[1]}).next)
	case len(args) == 2 && args[0] == "get":
		body, err := get(args[1])
		fmt.Print(body)
		return err
	case len(args) > 2 && args[0] == "during":
		return during(args[1], args[2:])
	default:
		return errors.New("usage: hello web | counter FILE | get URL | during URL COMMAND")
	}
}

func greet() (string, error) {
	count, err := get(os.Getenv("COUNTER_URL"))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s! You are visitor number %s.\n", os.Getenv("GREETING"), count), nil
}

type counter struct {
	mu   sync.Mutex
	file string
}

func (c *counter) next() (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	saved, err := os.ReadFile(c.file)
	if errors.Is(err, fs.ErrNotExist) {
		saved = []byte("0")
	} else if err != nil {
		return "", err
	}
	n, err := strconv.Atoi(string(saved))
	if err != nil {
		return "", err
	}
	count := strconv.Itoa(n + 1)
	// Rename, so that a kill cannot leave half a file.
	if err := os.WriteFile(c.file+".new", []byte(count), 0o644); err != nil {
		return "", err
	}
	return count, os.Rename(c.file+".new", c.file)
}

// serve answers requests for / and /up until SIGTERM, then finishes the open ones.
func serve(answer func() (string, error)) error {
	http.HandleFunc("GET /up", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("/{$}", func(w http.ResponseWriter, r *http.Request) {
		log.Printf("request from %s", r.RemoteAddr)
		body, err := answer()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, body)
	})
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	log.Printf("serving on %s", server.Addr)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}
