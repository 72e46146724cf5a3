package chaos

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/baton/baton/driver"
)

// This file has both ends of a delivery: the client, and the upstream where it takes
// effect. Between them they know each step that a clerk has reached, and stop it there.

const (
	deliveryHeader = "Delivery"
	largeSuffix    = "-large"
	declinedText   = "out of stock"
)

// An errand is what is to happen to one delivery.
type errand struct {
	id, key  string
	clerk    *clerk
	stopAt   step
	work     time.Duration // that the effect takes
	declines bool          // the upstream does nothing, and says so
}

var orderClient = &http.Client{Timeout: hangLimit / 3, Transport: &http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: hangLimit}}

// crash delivers a key until a clerk has been stopped at this step, or can no longer be.
func (s *shop) crash(ctx context.Context, f face, key string, at step, seed uint64) {
	s.redeliver(ctx, f, key, at, seed, func(d delivery) bool { return d.stoppedAt != noStep || d.answer.final() })
}

// settle delivers a key until it gets a final answer.
func (s *shop) settle(ctx context.Context, f face, key string, seed uint64) bool {
	return s.redeliver(ctx, f, key, noStep, ^seed, func(d delivery) bool { return d.answer.final() })
}

// redeliver goes to another clerk each time. It backs off, or the connections that an outage
// makes the clerks open would swamp the links.
func (s *shop) redeliver(ctx context.Context, f face, key string, at step, seed uint64, enough func(delivery) bool) bool {
	rng := rand.New(rand.NewPCG(seed, 0))
	for turn, rest := rng.IntN(len(s.hosts)), takeHold; ; turn, rest = turn+1, min(2*rest, lease*3/2) {
		e := &errand{key: key, clerk: s.clerks[f][turn%len(s.hosts)], stopAt: at,
			work: time.Duration(rng.Int64N(int64(30 * time.Millisecond))), declines: at == noStep && rng.IntN(6) == 0}
		if enough(s.deliver(ctx, f, e)) {
			return true
		}
		if !sleep(ctx, rest) {
			return false
		}
	}
}

func (s *shop) deliver(ctx context.Context, f face, e *errand) delivery {
	e.id = s.book.send(f, e.key, e.clerk.host.name)
	s.errands.Store(e.id, e)
	got, text := s.exchange(ctx, e)
	return s.book.receive(e.key, e.id, got, text)
}

func (s *shop) exchange(ctx context.Context, e *errand) (answer, string) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+e.clerk.addr+"/orders", strings.NewReader(e.key))
	if err != nil {
		return unexpected, err.Error()
	}
	req.Header = http.Header{"Idempotency-Key": {e.key}, "Authorization": {"Bearer shopper"}, deliveryHeader: {e.id}}
	if e.stopAt == beforeLock { // the clerk asks for the body, which it needs before the lock
		req.Header.Set("Expect", "100-continue")
		req.Body = io.NopCloser(readerFunc(func([]byte) (int, error) {
			s.killAt(e)
			return 0, io.ErrUnexpectedEOF
		}))
	}
	res, err := orderClient.Do(req)
	if err != nil {
		return unanswered, ""
	}
	defer func() { _ = res.Body.Close() }()
	if e.stopAt == beforeAnswer && res.StatusCode == http.StatusCreated { // an answer begins only after the save
		s.killAt(e)
		return unanswered, ""
	}
	body, err := io.ReadAll(res.Body)
	if err != nil {
		return unanswered, ""
	}
	return classify(res.StatusCode, strings.TrimSpace(string(body)))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (s *shop) killAt(e *errand) {
	s.book.stop(e.key, e.id, e.stopAt)
	e.clerk.kill()
}

// classify reads an answer as its client would. The text of one that is done is its receipt.
func classify(status int, text string) (answer, string) {
	says := func(words string) bool { return strings.Contains(text, words) }
	switch {
	case status == http.StatusCreated:
		return done, text
	case status == http.StatusGone && says("already processed"):
		return done, ""
	case status == http.StatusBadGateway && says("may have"), status == http.StatusGatewayTimeout && says("may have"):
		return interrupted, ""
	case status == http.StatusServiceUnavailable && says(declinedText), status == http.StatusBadGateway && says("not processed"):
		return declined, ""
	case status == http.StatusConflict, status == http.StatusServiceUnavailable && says("not processed"):
		return refused, ""
	case status == http.StatusServiceUnavailable && says(errCutShort.Error()):
		return unanswered, ""
	}
	return unexpected, fmt.Sprint(status, " ", text)
}

// ServeHTTP is the upstream. It checks for no duplicates, and its receipt is the ID of the delivery.
func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	found, ok := s.errands.Load(r.Header.Get(deliveryHeader))
	if !ok {
		s.mishap("the upstream got a request that no client sent")
		return
	}
	e := found.(*errand)
	switch {
	case e.declines:
		http.Error(w, declinedText, http.StatusServiceUnavailable)
		return
	case e.stopAt == afterMark:
		s.killAt(e)
		panic(http.ErrAbortHandler)
	}
	s.book.takeEffect(e.key, e.id)
	time.Sleep(e.work)
	reply := func() {
		receipt := e.id
		if strings.HasSuffix(e.key, largeSuffix) {
			receipt += strings.Repeat(" ", driver.MaxCargo)
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(receipt)))
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, receipt)
		_ = http.NewResponseController(w).Flush()
	}
	switch e.stopAt {
	case inEffect:
		s.killAt(e)
		reply()
	case beforeSave:
		defer e.clerk.keepFromStore()()
		reply()
		time.Sleep(takeHold / 4)
		s.killAt(e)
	case duringSave:
		reply()
		time.Sleep(e.work / 20)
		s.killAt(e)
	case pausedInEffect:
		s.book.stop(e.key, e.id, e.stopAt)
		e.clerk.signal(syscall.SIGSTOP)
		time.Sleep(lease * 3 / 2)
		reply()
		e.clerk.signal(syscall.SIGCONT)
	default:
		reply()
	}
}
