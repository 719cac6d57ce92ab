// Probe runs the test app in a container, and adds what the overlay's tests
// need: a UDP echo on port 7, and on port 81
//
//	/heard      every datagram that the echo has had, one a line
//	/send?to=   send the body over UDP; with &reply=1, answer with the reply
//	/size?url=  the length of that URL's body
//	/raw        send the body as an IPv4 packet, header and all
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var heard sync.Map

func main() {
	conn, err := net.ListenPacket("udp", ":7")
	if err != nil {
		log.Fatal(err)
	}
	go echo(conn)
	go func() { log.Fatal(exec.Command("/app").Run()) }()
	handle("/heard", func(w io.Writer, _ *http.Request, _ []byte) error {
		for text := range heard.Range {
			fmt.Fprintln(w, text)
		}
		return nil
	})
	handle("/send", send)
	handle("/size", size)
	handle("/raw", sendRaw)
	log.Fatal(http.ListenAndServe(":81", nil))
}

func handle(path string, do func(w io.Writer, r *http.Request, body []byte) error) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = do(w, r, body)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
}

func echo(conn net.PacketConn) {
	buffer := make([]byte, 1<<16)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			log.Fatal(err)
		}
		heard.Store(string(buffer[:n]), true)
		_, _ = conn.WriteTo(buffer[:n], from)
	}
}

func send(w io.Writer, r *http.Request, body []byte) error {
	conn, err := net.Dial("udp", r.URL.Query().Get("to"))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(body); err != nil || !r.URL.Query().Has("reply") {
		return err
	}
	if err := conn.SetReadDeadline(time.Now().Add(5 * time.Second)); err != nil {
		return err
	}
	n, err := conn.Read(body)
	if err == nil {
		_, err = w.Write(body[:n])
	}
	return err
}

func size(w io.Writer, r *http.Request, _ []byte) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(r.URL.Query().Get("url"))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	fmt.Fprint(w, n)
	return err
}

func sendRaw(_ io.Writer, _ *http.Request, packet []byte) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_NODEFRAG, 1); err != nil {
		return err
	}
	return unix.Sendto(fd, packet, 0, &unix.SockaddrInet4{Addr: [4]byte(packet[16:20])})
}
