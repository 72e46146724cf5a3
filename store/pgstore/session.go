package pgstore

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// mostValues keeps the statements with a literal for each call unprepared: they
	// differ too much, and their calls share the planning.
	mostValues = 12
	// mostPrepared bounds what baton leaves in a session.
	mostPrepared = 100

	slowTrip, slowFor = 100 * time.Millisecond, time.Minute
)

// A session is what is known of one connection.
type session struct {
	// direct tells a server from a pooler, which makes up the process ID that it
	// gives a client. Through a pooler, LISTEN and prepared statements seem to
	// work, but stay with a session that other clients get next.
	direct bool
	modern bool              // PostgreSQL 12 or later
	names  map[string]string // of the prepared statements, by their text
	// slowAt is when a round trip last took slowTrip. For a while, planning costs less than another.
	slowAt time.Time
}

func sessionOf(ctx context.Context, conn *pgx.Conn) (*session, error) {
	const key = "github.com/baton/baton"
	if s, ok := conn.PgConn().CustomData()[key].(*session); ok {
		return s, nil
	}
	s := &session{names: map[string]string{}}
	defer s.timeTrip(time.Now())
	var pid int64
	err := conn.QueryRow(ctx, "SELECT pg_backend_pid(), current_setting('server_version_num')::int >= 120000",
		pgx.QueryExecModeExec).Scan(&pid, &s.modern)
	if err != nil {
		return nil, err
	}
	s.direct = pid == int64(conn.PgConn().PID())
	conn.PgConn().CustomData()[key] = s
	return s, nil
}

func (s *session) timeTrip(began time.Time) {
	if time.Since(began) > slowTrip {
		s.slowAt = time.Now()
	}
}

// prepared returns an EXECUTE that does what the statement does, without the
// planning that is most of its cost. Unlike the extended protocol, that keeps a
// transaction in one message, which the server has whole before it takes a lock.
func (s *session) prepared(ctx context.Context, conn *pgx.Conn, statement string) (string, error) {
	text, values := parameters(statement)
	if len(values) == 0 {
		return statement, nil
	}
	name, ok := s.names[text]
	if !ok {
		if len(s.names) >= mostPrepared || time.Since(s.slowAt) < slowFor {
			return statement, nil
		}
		defer s.timeTrip(time.Now())
		name = fmt.Sprintf("baton_%.12x", sha256.Sum256([]byte(text)))
		if _, err := conn.Prepare(ctx, name, text); err != nil {
			return "", err
		}
		s.names[text] = name
	}
	return "EXECUTE " + name + "(" + strings.Join(values, ", ") + ")", nil
}

// parameters replaces each literal that has a cast with $1, $2 and so on. It returns
// no values for a statement that is not worth preparing.
func parameters(statement string) (text string, values []string) {
	var out strings.Builder
	out.Grow(min(len(statement), 1<<10))
	values = make([]string, 0, mostValues)
	for {
		before, after, found := strings.Cut(statement, "'::")
		if !found {
			out.WriteString(statement)
			return out.String(), values
		}
		start := strings.LastIndexByte(before, '\'')
		if start < 1 || len(values) == mostValues {
			return "", nil
		}
		isBytes := before[start-1] == 'E'
		if isBytes {
			start--
		}
		value := statement[start : len(before)+1]
		i := slices.Index(values, value)
		if i < 0 || !isBytes { // a name recurs, where numbers are equal only by chance
			i, values = len(values), append(values, value)
		}
		out.WriteString(before[:start])
		out.WriteString("$" + strconv.Itoa(i+1) + "::")
		statement = after
	}
}
