package once_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/baton/baton"
	"github.com/baton/baton/once"
	"github.com/baton/baton/store/memstore"
)

type message struct {
	ID   string
	Body []byte
}

func (m message) Ack()                 { fmt.Println("acknowledged", m.ID) }
func (m message) Reject(reason error)  { fmt.Println("rejected", m.ID+":", reason) }
func (m message) RetryLater(why error) { fmt.Println("will retry", m.ID+":", why) }

func sendReceipt(_ context.Context, order []byte) error {
	fmt.Printf("sent a receipt for %s\n", order)
	return nil
}

func Example() {
	ctx := context.Background()
	locker, err := baton.New(memstore.New())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	guard, err := once.New(locker, once.Scope("receipts"), once.Keep(7*24*time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range []message{{"7", []byte("a phone")}, {"7", []byte("a phone")}, {"7", []byte("a kettle")}} {
		_, _, err := guard.Do(ctx, m.ID, m.Body, func(ctx context.Context) ([]byte, error) {
			return nil, sendReceipt(ctx, m.Body)
		})
		switch {
		case err == nil, errors.Is(err, once.ErrNotKept):
			m.Ack()
		case errors.Is(err, once.ErrInterrupted), errors.Is(err, once.ErrMismatch):
			m.Reject(err) // to a dead-letter queue, for a person
		default:
			m.RetryLater(err)
		}
	}
	// Output:
	// sent a receipt for a phone
	// acknowledged 7
	// acknowledged 7
	// rejected 7: once: the key was used with another payload
}
