package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"unsafe"
)

func cat(args []string) (err error) {
	in := os.Stdin
	if len(args) > 0 {
		if in, err = os.Open(args[0]); err != nil {
			return err
		}
	}
	n, err := io.Copy(os.Stdout, in)
	fmt.Fprintf(os.Stderr, "copied %d bytes\n", n)
	return err
}

func terminal() error {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, syscall.SIGWINCH)
	go func() {
		for ; ; <-changed {
			var size struct{ rows, columns, _, _ uint16 }
			_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, os.Stdin.Fd(), syscall.TIOCGWINSZ, uintptr(unsafe.Pointer(&size)))
			fmt.Printf("size %dx%d (errno %d)\n", size.rows, size.columns, errno)
		}
	}()
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() && lines.Text() != "exit" {
		fmt.Printf("read %q\n", lines.Text())
	}
	return lines.Err()
}
