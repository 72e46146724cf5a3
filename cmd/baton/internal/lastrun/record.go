package lastrun

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/baton/baton/driver"
)

// A Span is the time of a run, by its host's clock. It begins when baton starts.
type Span struct{ Began, Ended time.Time }

// A Run is a command that has ended under its lock.
type Run struct {
	Span
	Owner string
	Exit  int
}

// A Record is what a store knows about the runs of one name.
type Record struct {
	Last    Run  // zero if none is known
	Success Span // of the latest run that exited with 0; zero if none is known

	// Undated says that there is a success whose times are not known, and that has not expired.
	Undated bool

	done  bool   // the success's short-lived value is there
	times []byte // the long-lived value, as it is stored
}

// Skips reports whether a run with "--once every" that began at the given time has
// nothing to do. The last twentieth lets a job that is started at that very interval
// be a little earlier than the last time.
func (r Record) Skips(began time.Time, every time.Duration) bool {
	switch {
	case r.Undated:
		return true
	case r.Success.Began.IsZero():
		return false
	}
	return began.Before(r.Success.Ended) || began.Sub(r.Success.Began) < every-every/20
}

const format = 1

var errDamaged = fmt.Errorf("%w: it is damaged, or not of format %d", driver.ErrRefused, format)

// A header begins the long-lived value, in big-endian order, and the owner follows it.
// Times are Unix microseconds, or zero.
type header struct {
	Format        uint8
	Success, Last [2]int64
	Exit          int64
}

func (r Record) encode() []byte {
	h := header{format, r.Success.encode(), r.Last.encode(), int64(r.Last.Exit)}
	value, _ := binary.Append(nil, binary.BigEndian, h) // its size is fixed
	return append(value, r.Last.Owner...)
}

func decode(value []byte) (Record, error) {
	if value == nil {
		return Record{}, nil
	}
	var h header
	size, err := binary.Decode(value, binary.BigEndian, &h)
	if err != nil || h.Format != format {
		return Record{}, errDamaged
	}
	last := Run{decodeSpan(h.Last), string(value[size:]), int(h.Exit)}
	return Record{Last: last, Success: decodeSpan(h.Success), times: value}, nil
}

func (s Span) encode() (micros [2]int64) {
	if s.Began.IsZero() {
		return micros
	}
	return [2]int64{s.Began.UnixMicro(), s.Ended.UnixMicro()}
}

func decodeSpan(micros [2]int64) Span {
	if micros[0] == 0 {
		return Span{}
	}
	return Span{time.UnixMicro(micros[0]), time.UnixMicro(micros[1])}
}

// stamp is the result of a success, and ties it to its times.
func (s Span) stamp() []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(s.Began.UnixMicro()))
}
