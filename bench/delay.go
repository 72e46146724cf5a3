//go:build linux

package bench

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// delayReplies returns an address that leads to a server, with each reply held back.
func delayReplies(t testing.TB, server string, delay time.Duration) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, server, delay)
		}
	}()
	return listener.Addr().String()
}

// relay ends when either side closes. The client learns of a failure by that too.
func relay(client net.Conn, addr string, delay time.Duration) {
	defer func() { _ = client.Close() }()
	alarm, err := newAlarm()
	if err != nil {
		return
	}
	defer func() { _ = alarm.file.Close() }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()

	type reply struct {
		data []byte
		due  time.Time
	}
	replies := make(chan reply, 256) // so that delays overlap instead of adding up
	go func() {
		defer close(replies)
		buffer := make([]byte, 64<<10)
		for {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			replies <- reply{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for r := range replies {
		if alarm.sleep(time.Until(r.due)) != nil {
			_ = client.Close()
		}
		_, _ = client.Write(r.data)
	}
}

// An alarm is a kernel timer. Go's own round up to a millisecond in an idle process.
type alarm struct {
	fd   int
	file *os.File
}

func newAlarm() (alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	return alarm{fd, os.NewFile(uintptr(fd), "alarm")}, err
}

func (a alarm) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	_, err := a.file.Read(make([]byte, 8))
	return err
}
