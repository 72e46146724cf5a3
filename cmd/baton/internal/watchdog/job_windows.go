package watchdog

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A Watchdog runs one command in a job object, which Windows ends when the
// client dies. Nothing keeps the deadline while the client is suspended.
type Watchdog struct {
	job    windows.Handle
	exited chan struct{} // nil until the command runs
}

// Notify relays Ctrl-C and the closing of the console to c.
func Notify(c chan<- os.Signal) { signal.Notify(c, os.Interrupt, syscall.SIGTERM) }

// Start makes the job. There is no signal to ask for the end, so no grace,
// and nothing to keep open during one.
func Start(...syscall.Conn) (*Watchdog, error) {
	job, err := windows.CreateJobObject(nil, nil)
	w := &Watchdog{job: job}
	if err == nil {
		err = w.limit(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
	}
	if err != nil {
		return nil, fmt.Errorf("make a job object: %w", err)
	}
	return w, nil
}

func (w *Watchdog) limit(flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(w.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
	return err
}

// Schedule does nothing: the client calls Stop at the deadline.
func (*Watchdog) Schedule(Times) {}

// Begin starts the command. The channel gets its outcome.
func (w *Watchdog) Begin(c Command) <-chan Outcome {
	ended := make(chan Outcome, 1)
	cmd := &exec.Cmd{Path: c.Path, Args: c.Args, Env: c.Env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if err := w.launch(cmd); err != nil {
		ended <- Outcome{Err: err}
		return ended
	}
	w.exited = make(chan struct{})
	go func() {
		defer close(w.exited)
		_ = cmd.Wait()
		ended <- Outcome{Code: cmd.ProcessState.ExitCode()}
	}()
	return ended
}

func (w *Watchdog) launch(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	var joinErr error
	err := cmd.Process.WithHandle(func(process uintptr) {
		joinErr = windows.AssignProcessToJobObject(w.job, windows.Handle(process))
	})
	if err == nil {
		err = joinErr
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	return err
}

// Signal does nothing: the console tells every process that is attached to it.
func (*Watchdog) Signal(os.Signal) {}

// Stop ends the command and its descendants.
func (w *Watchdog) Stop() { _ = windows.TerminateJobObject(w.job, 1) }

// Close waits for the command, and leaves alone what still runs.
func (w *Watchdog) Close() {
	if w.exited != nil {
		<-w.exited
	}
	_ = w.limit(0)
	_ = windows.CloseHandle(w.job)
}
