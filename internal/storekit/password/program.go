package password

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"
)

const (
	programTimeout = 8 * time.Second // less than an attempt to open the store may take
	maxOutput      = 64 << 10        // several times a cloud's longest token
	shellNotFound  = 127
)

var (
	life, endLife = context.WithCancel(context.Background())
	running       sync.RWMutex // each program holds it for reading
	starting      sync.Mutex
)

// HoldOff keeps programs from starting until resume is called. It is for a caller that
// opens descriptors for a child of its own, which they would inherit too.
func HoldOff() (resume func()) {
	starting.Lock()
	return starting.Unlock
}

// Stop kills the programs that are running, which would outlive a process that exits.
func Stop() {
	endLife()
	running.Lock()
	defer running.Unlock()
}

// Output runs a program that prints a secret. Its error completes a sentence about the
// program, and quotes neither its arguments nor its output or messages.
func Output(program func(context.Context) *exec.Cmd) (string, error) {
	running.RLock()
	defer running.RUnlock()
	ctx, stop := context.WithTimeout(life, programTimeout)
	defer stop()
	out := &cappedOutput{full: stop}
	cmd := program(ctx)
	isolate(cmd)
	// An agent that the program has left running may keep the output open.
	cmd.Stdout, cmd.WaitDelay = out, 250*time.Millisecond
	resume := HoldOff()
	err := cmd.Start()
	if resume(); err == nil {
		err = cmd.Wait()
	}
	text := strings.TrimRight(strings.TrimPrefix(out.text.String(), "\ufeff"), "\r\n")
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case out.text.Len() > maxOutput:
		return "", fmt.Errorf("printed more than %d KiB", maxOutput>>10)
	case err != nil && ctx.Err() != nil:
		return "", fmt.Errorf("did not end within %v", programTimeout)
	case errors.Is(err, exec.ErrNotFound), exited && exit.ExitCode() == shellNotFound:
		return "", errors.New("was not found")
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return "", fmt.Errorf("failed (%w); run it yourself to see its messages", err)
	case strings.TrimSpace(text) == "":
		return "", errors.New("printed nothing")
	}
	return text, nil
}

// A cappedOutput calls full once it has more than maxOutput.
type cappedOutput struct {
	text strings.Builder
	full func()
}

func (o *cappedOutput) Write(p []byte) (int, error) {
	if o.text.Write(p); o.text.Len() > maxOutput {
		o.full()
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}
