package pgstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/baton/baton/internal/engine/sqlstore"
)

var errUnconfirmed = errors.New("the commit was cancelled while it waited for a synchronous standby")

// exchange sends statements as one message, and reads the answer itself. A commit
// whose wait for a standby is cancelled succeeds with only a warning, which pgx
// shows to nobody but the pool's owner.
func exchange(ctx context.Context, conn *pgconn.PgConn, script string, each sqlstore.Each) error {
	interrupt := func() { _ = conn.Conn().SetDeadline(time.Now()) }
	stop := context.AfterFunc(ctx, interrupt)
	conn.Frontend().SendQuery(&pgproto3.Query{String: script})
	broken := conn.Frontend().Flush()
	var failure error
	for ready := false; broken == nil && !ready; {
		var message pgproto3.BackendMessage
		message, broken = conn.ReceiveMessage(context.Background())
		switch m := message.(type) {
		case *pgproto3.DataRow:
			if failure == nil {
				failure = deliver(m.Values, each)
			}
		case *pgproto3.NoticeResponse:
			if m.File == "syncrep.c" { // its text depends on the server's language
				failure = errUnconfirmed
			}
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.ReadyForQuery:
			ready = true
		}
	}
	if !stop() || broken != nil {
		// A write that fails makes pgx cancel the request and close the
		// connection. Closing alone would leave the server waiting for its standby.
		interrupt()
		_ = conn.Exec(context.Background(), "").Close()
	}
	if broken != nil {
		return cmp.Or(ctx.Err(), broken)
	}
	return failure
}

// deliver passes on a row in text format.
func deliver(values [][]byte, each sqlstore.Each) error {
	if each == nil {
		return nil
	}
	return each(func(dest ...any) (err error) {
		if len(dest) != len(values) {
			return fmt.Errorf("a row has %d columns in place of %d", len(values), len(dest))
		}
		for i := 0; i < len(dest) && err == nil; i++ {
			switch into := dest[i].(type) {
			case *string:
				*into = string(values[i])
			case *bool:
				*into = string(values[i]) == "t"
			case *int64:
				*into, err = strconv.ParseInt(string(values[i]), 10, 64)
			case *[]byte:
				*into, err = decodeBytes(values[i])
			default:
				err = fmt.Errorf("a column cannot be read into %T", into)
			}
		}
		return err
	})
}

// decodeBytes reads both values of bytea_output, where pgx reads only "hex".
func decodeBytes(text []byte) (value []byte, err error) {
	if digits, ok := bytes.CutPrefix(text, []byte(`\x`)); ok {
		return hex.AppendDecode(nil, digits)
	}
	for rest := string(text); rest != ""; {
		var b rune
		if b, _, rest, err = strconv.UnquoteChar(rest, 0); err != nil { // \\ and \ooo, as in Go
			return nil, err
		}
		value = append(value, byte(b))
	}
	return value, nil
}
