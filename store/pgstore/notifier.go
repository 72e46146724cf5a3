package pgstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/baton/baton/internal/engine/sqlstore"
)

const (
	// wakesPerPayload keeps a payload of "id:token id:token" under 8000 bytes.
	wakesPerPayload = 128
	// setUpTimeout bounds the steps before and after listening.
	setUpTimeout = 5 * time.Second
)

// Publish is a request of its own, after the commit. NOTIFY takes a lock on the
// whole server, which it would otherwise keep while the commit is flushed.
func (d *database) Publish(ctx context.Context, wakes []sqlstore.Wake) error {
	var script strings.Builder
	for chunk := range slices.Chunk(wakes, wakesPerPayload) {
		script.WriteString("NOTIFY baton, '")
		for _, k := range chunk {
			fmt.Fprintf(&script, "%s:%d ", k.ID, k.Token)
		}
		script.WriteString("';")
	}
	_, err := d.pool.Exec(ctx, script.String(), pgx.QueryExecModeSimpleProtocol)
	return err
}

// Listen leaves the pool its connections, which a holder may not get again.
func (d *database) Listen(ctx context.Context, ready func(), heard func(sqlstore.Wake)) error {
	setUp, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	conn, err := d.connect(setUp)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), setUpTimeout)
		defer cancel()
		_ = conn.Close(ctx)
	}()
	if s, err := sessionOf(setUp, conn); err != nil || !s.direct {
		return err
	}
	if _, err := conn.Exec(setUp, "LISTEN baton", pgx.QueryExecModeSimpleProtocol); err != nil {
		return err
	}
	ready()
	for {
		n, err := conn.WaitForNotification(ctx)
		if err != nil || n == nil { // nil if the user's own handler takes them
			return err
		}
		for field := range strings.FieldsSeq(n.Payload) {
			id, digits, _ := strings.Cut(field, ":")
			if token, err := strconv.ParseInt(digits, 10, 64); err == nil {
				heard(sqlstore.Wake{ID: id, Token: token})
			}
		}
	}
}
