package main

import (
	"os"
	"os/signal"
	"runtime"

	"golang.org/x/sys/unix"
)

// init keeps the first thread for main, so that no other goroutine starts a child from it.
func init() { runtime.LockOSThread() }

// reapOrphansDuring runs work, which must end the process. Meanwhile it collects the
// orphans that this process adopts, as process 1 of a container or as a subreaper.
// Only main may call it.
//
// Linux gives an orphan to the first thread, while a child that the program starts
// belongs to the thread that started it. So a wait for this thread's children alone
// cannot take an exit status that os/exec or the watchdog's client is waiting for.
func reapOrphansDuring(work func()) {
	died := make(chan os.Signal, 1)
	signal.Notify(died, unix.SIGCHLD)
	go work()
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil); pid <= 0 {
			<-died
		}
	}
}
