// Scribe writes numbered records through mmap, and never flushes them. Each number has its own place and content.
//
//	scribe SIZE PATTERN      serve on port 8080, with records of SIZE bytes scattered over the files that match
//
//	POST /?from=A&to=B       write the records from A up to B
//	GET  /?from=0&to=B       check that the files hold what the records up to B have left there
//
// It maps the files at the first request that finds any.
package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// stride is a prime, so records fill every slot before any is written twice.
const stride = 1_000_003

type scribe struct {
	size    int
	pattern string

	mu    sync.Mutex
	slots [][]byte
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: scribe SIZE PATTERN")
	}
	size, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	s := &scribe{size: size, pattern: os.Args[2]}
	stopped := make(chan os.Signal, 1)
	signal.Notify(stopped, syscall.SIGTERM)
	go func() { log.Fatal(http.ListenAndServe(":8080", s)) }()
	<-stopped
	s.mu.Lock()
}

func (s *scribe) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, badFrom := strconv.Atoi(r.FormValue("from"))
	to, badTo := strconv.Atoi(r.FormValue("to"))
	if err := errors.Join(badFrom, badTo, s.mapFiles()); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	record := make([]byte, s.size)
	for n := max(from, to-len(s.slots)); n < to; n++ {
		var seed [32]byte
		binary.BigEndian.PutUint64(seed[:], uint64(n))
		_, _ = rand.NewChaCha8(seed).Read(record)
		if slot := s.slots[n*stride%len(s.slots)]; r.Method == http.MethodPost {
			copy(slot, record)
		} else if !bytes.Equal(slot, record) {
			http.Error(w, fmt.Sprintf("record %d of %d is lost", n, to), http.StatusConflict)
			return
		}
	}
}

func (s *scribe) mapFiles() error {
	if len(s.slots) > 0 {
		return nil
	}
	names, err := filepath.Glob(s.pattern)
	if len(names) == 0 {
		return errors.Join(err, fmt.Errorf("no file matches %s", s.pattern))
	}
	for _, name := range names {
		memory, err := mapFile(name)
		if err != nil {
			log.Fatal(err)
		}
		s.slots = slices.AppendSeq(s.slots, slices.Chunk(memory[:len(memory)/s.size*s.size], s.size))
	}
	return nil
}

func mapFile(name string) ([]byte, error) {
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
}
