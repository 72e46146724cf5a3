package main

import (
	"io"
	"os"
	"time"
)

// A journal is the file of --log. It stays open until the process ends.
type journal struct {
	file   io.Writer
	failed bool
}

type journalEntry struct {
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	Name  string    `json:"name"`
	Mode  string    `json:"mode"`
	Token int64     `json:"token"`
	Owner string    `json:"owner"`
	PID   int       `json:"pid"`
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

// record writes a line for each name. A log that fails does not stop the work.
func (r *runner) record(h *hold, event string, cause error) {
	if r.log == nil {
		return
	}
	names := r.names
	if len(names) == 0 && cause != nil {
		names = []string{""} // a handle that could not be attached
	}
	for _, name := range names {
		entry := journalEntry{Time: time.Now(), Event: event, Name: name, Mode: r.mode, Token: h.tokens[name], Owner: r.owner, PID: os.Getpid()}
		if cause != nil {
			entry.Error = messageOf(cause)
		}
		if err := printJSONLine(r.log.file, entry); err != nil && !r.log.failed {
			r.log.failed = true
			warn("--log: " + err.Error())
		}
	}
}
