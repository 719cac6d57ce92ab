package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// serve answers HTTP/1.1 and h2c on each port of $PORTS, a list split by commas or spaces. When
// ctx ends it stops listening, finishes the open requests and returns nil.
func serve(ctx context.Context) error {
	readyAfter, err := time.ParseDuration(cmp.Or(os.Getenv("READY_AFTER"), "0s"))
	if err != nil {
		return fmt.Errorf("READY_AFTER: %w", err)
	}
	server := &http.Server{Handler: newHandler(time.Now().Add(readyAfter)), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)

	ports := strings.Fields(strings.ReplaceAll(cmp.Or(os.Getenv("PORTS"), "80"), ",", " "))
	failed := make(chan error, len(ports))
	for _, port := range ports {
		listener, err := net.Listen("tcp", ":"+port)
		if err != nil {
			return err
		}
		go func() { failed <- server.Serve(listener) }()
	}
	fmt.Printf("app started: name=%s version=%s ports=%s\n", os.Getenv("NAME"), os.Getenv("VERSION"), strings.Join(ports, ","))

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		fmt.Println("app stopping")
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}
