package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
)

// submit adds one file's content to another as a line, and then puts the whole of that to a URL.
func submit(ctx context.Context, args []string) error {
	if len(args) != 3 {
		return errors.New("usage: submit FROM FILE URL")
	}
	line, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	if err := appendLine([]string{args[1], string(line)}); err != nil {
		return err
	}
	content, err := os.ReadFile(args[1])
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, args[2], bytes.NewReader(content))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	fmt.Println("submitted:", response.Status)
	return response.Body.Close()
}
