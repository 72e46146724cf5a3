package worker

import (
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/baton/baton"
)

// increment reads the register, and write writes it, also if the lock is lost by
// then: only the token protects it.
func (a *actor) increment(lock *baton.Lock, name string) (write func()) {
	op := Increment{Span: Span{From: Now()}, ID: a.newID(), Actor: a.name, Name: name, Token: lock.Token(), Outcome: Unknown}
	var ok bool
	op.Read, ok = access(a.Registers, name, op.Token, "")
	return func() {
		if ok {
			a.tell(Report{Increment: &op})
			_, ok = access(a.Registers, name, op.Token, strconv.Itoa(op.Read+1))
		}
		switch op.To = Now(); {
		case ok:
			op.Outcome = Accepted
		case lock.Err() != nil:
			op.Outcome = Refused
		default:
			op.Outcome = RefusedInHold
		}
		a.tell(Report{Increment: &op})
	}
}

// access reads a register, after writing it unless value is empty.
func access(url, name string, token int64, value string) (read int, ok bool) {
	resp, err := http.Post(fmt.Sprintf("%s/%s?token=%d&value=%s", url, name, token, value), "", nil)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		panic(err)
	}
	read, _ = strconv.Atoi(string(body))
	return read, resp.StatusCode == http.StatusOK
}
