// App is the program that tests run in containers. It needs nothing but the
// standard library, so its static binary is a whole image.
//
//	app                      serve HTTP on each port of $PORTS (default 80)
//	app exit CODE [LINE...]  print the lines and exit with CODE
//	app probe URL            exit 0 if URL answers 2xx
//	app get URL              the same, and print the body
//	app append FILE TEXT     add TEXT to FILE as a line
//	app submit FROM FILE URL add the content of FROM to FILE as a line, and put FILE to URL
//	app cat [FILE]           copy FILE or standard input out, and say how much on standard error
//	app tally DIR...         count in files of these folders, in a way that shows whether a copy is of one instant
//	app strain FILE URL      hold memory, write FILE, and then spin and fetch URL
//	app terminal             print the terminal's size at each change, and echo lines until "exit"
//	app sleep                do nothing until SIGTERM
//
// With any other arguments it serves too, so that it can stand in for a real
// image in a Compose file that sets a command. See newHandler for the endpoints.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatalf("app: %v", err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return serve(ctx)
	}
	switch command, args := args[0], args[1:]; command {
	case "exit":
		return exit(args)
	case "probe":
		return get(ctx, io.Discard, args)
	case "get":
		return get(ctx, os.Stdout, args)
	case "append":
		return appendLine(args)
	case "submit":
		return submit(ctx, args)
	case "cat":
		return cat(args)
	case "tally":
		return tally(ctx, args)
	case "strain":
		return strain(ctx, args)
	case "terminal":
		return terminal()
	case "sleep":
		fmt.Println("app sleeping")
		<-ctx.Done()
		return nil
	default:
		return serve(ctx)
	}
}

// exit returns only if its arguments are wrong.
func exit(args []string) error {
	if len(args) == 0 {
		return errors.New("usage: exit CODE [LINE...]")
	}
	code, err := strconv.Atoi(args[0])
	if err != nil {
		return fmt.Errorf("exit code: %w", err)
	}
	for _, line := range args[1:] {
		fmt.Println(line)
	}
	os.Exit(code)
	return nil
}

func get(ctx context.Context, out io.Writer, args []string) error {
	if len(args) != 1 {
		return errors.New("usage: get|probe URL")
	}
	status, body, err := fetch(ctx, args[0])
	if err != nil {
		return err
	}
	if _, err := out.Write(body); err != nil {
		return err
	}
	if status/100 != 2 {
		return fmt.Errorf("%s answered %d", args[0], status)
	}
	return nil
}

func appendLine(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: append FILE TEXT")
	}
	f, err := os.OpenFile(args[0], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, args[1])
	return errors.Join(err, f.Close())
}
