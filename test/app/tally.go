package main

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// tally counts for ever. It puts each number into the files "written" and then "mapped" of each folder in turn, the
// second through mmap. So at any one instant the numbers never rise from file to file, and differ by at most one.
func tally(ctx context.Context, folders []string) error {
	const size = 8
	var stores []func([]byte) error
	for _, folder := range folders {
		written, err := os.Create(filepath.Join(folder, "written"))
		if err != nil {
			return err
		}
		defer written.Close()
		mapped, err := os.Create(filepath.Join(folder, "mapped"))
		if err != nil {
			return err
		}
		defer mapped.Close()
		if err := mapped.Truncate(size); err != nil {
			return err
		}
		memory, err := syscall.Mmap(int(mapped.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
		if err != nil {
			return err
		}
		stores = append(stores,
			func(number []byte) error { _, err := written.WriteAt(number, 0); return err },
			func(number []byte) error { copy(memory, number); return nil })
	}
	for n := uint64(1); ctx.Err() == nil; n++ {
		for _, store := range stores {
			if err := store(binary.LittleEndian.AppendUint64(nil, n)); err != nil {
				return err
			}
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}
