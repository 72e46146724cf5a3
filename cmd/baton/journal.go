package main

import (
	"io"
	"os"
	"sync"
	"time"
)

// A journal is the file of --log. It stays open until the process ends.
type journal struct {
	file   io.Writer
	failed sync.Once
}

type journalEntry struct {
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	Name  string    `json:"name"`
	Mode  string    `json:"mode"`
	Token int64     `json:"token"`
	Owner string    `json:"owner"`
	PID   int       `json:"pid"`
	Exit  *int      `json:"exit,omitempty"`
	Error string    `json:"error,omitempty"`
}

func openJournal(path string) (*journal, error) {
	if path == "-" {
		return &journal{file: os.Stderr}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return nil, usagef("--log: %w", err)
	}
	return &journal{file: file}, nil
}

// writeLine is safe for concurrent use. A log that fails does not stop the work.
func writeLine[T any](j *journal, entry T) {
	if err := printJSONLine(j.file, entry); err != nil {
		j.failed.Do(func() { warn("--log: " + err.Error()) })
	}
}

// record writes a line for each name.
func (r *runner) record(h *hold, event string, cause error) {
	if r.log == nil {
		return
	}
	names := r.names
	if len(names) == 0 && cause != nil {
		names = []string{""} // a handle that could not be attached
	}
	for _, name := range names {
		entry := journalEntry{Time: time.Now(), Event: event, Name: name, Mode: r.mode, Token: h.tokens[name], Owner: r.owner, PID: os.Getpid(), Exit: h.exit}
		if cause != nil {
			entry.Error = messageOf(cause)
		}
		writeLine(r.log, entry)
	}
}
