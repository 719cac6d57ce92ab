// Ledger keeps a log in /data, beside enough other files for a copy to take a while. At each start it checks those
// files, and adds its verdict to the log: "start: whole", or "start: " and what is wrong.
//
//	POST /fill  writes the other files
//	POST /log   appends the body as a line, syncs it, and answers with the log's inode, which tells copies apart
//	GET  /log   the whole log
//
// It goes on taking writes for a second after SIGTERM, so that a fault can meet it while it stops.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	logPath = "/data/ledger.log"
	files   = 1000
)

func ballast(n int) (path string, content []byte) {
	return fmt.Sprint("/data/ballast-", n), bytes.Repeat(fmt.Appendf(nil, "%15d\n", n), 2048)
}

func fill() error {
	for n := range files {
		path, content := ballast(n)
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func verdict() string {
	for n := range files {
		path, want := ballast(n)
		if content, err := os.ReadFile(path); err != nil {
			return err.Error()
		} else if !bytes.Equal(content, want) {
			return path + " differs"
		}
	}
	return "whole"
}

func appendLine(line string) (inode uint64, err error) {
	f, err := os.OpenFile(logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return 0, err
	}
	var stat syscall.Stat_t
	_, err = f.WriteString(line + "\n")
	err = errors.Join(err, f.Sync(), syscall.Fstat(int(f.Fd()), &stat), f.Close())
	return stat.Ino, err
}

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if _, err := appendLine("start: " + verdict()); err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /fill", func(w http.ResponseWriter, _ *http.Request) {
		if err := fill(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	http.HandleFunc("POST /log", func(w http.ResponseWriter, r *http.Request) {
		var inode uint64
		line, err := io.ReadAll(r.Body)
		if err == nil {
			inode, err = appendLine(string(line))
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, inode)
	})
	http.HandleFunc("GET /log", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, logPath) })
	go func() { log.Fatal(http.ListenAndServe(":80", nil)) }()
	<-stop
	time.Sleep(time.Second)
}
