package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	oneEffect    rule = "one effect"
	notProcessed rule = "not processed"
	trulyDone    rule = "done"
)

// A step is where a clerk is killed, or for the last one paused for longer than its lease.
type step string

const (
	noStep         step = ""
	beforeLock     step = "before the lock"
	afterMark      step = "after the mark"
	inEffect       step = "in the effect"
	beforeSave     step = "before the save"
	duringSave     step = "during the save"
	beforeAnswer   step = "before the answer"
	pausedInEffect step = "paused in the effect"
)

var steps = []step{beforeLock, afterMark, inEffect, beforeSave, duringSave, beforeAnswer, pausedInEffect}

func (at step) in(f face) string { return fmt.Sprint(f, ": ", at) }

// An answer is what a client is told.
type answer string

const (
	unanswered  answer = "unanswered"  // claims nothing
	refused     answer = "refused"     // this delivery took no effect, and never will
	declined    answer = "declined"    // neither did this delivery, nor any before it was sent
	interrupted answer = "interrupted" // the key may have taken effect
	done        answer = "done"        // the key has taken effect
	unexpected  answer = "unexpected"
)

func (a answer) final() bool { return a == done || a == interrupted || a == unexpected }

type delivery struct {
	span
	id, host  string
	answer    answer
	text      string // the receipt of one that is done, if it has one
	stoppedAt step
	effects   []time.Duration
}

// An order is all that happened to one key.
type order struct {
	face       face
	deliveries []delivery
}

// A book records the orders of a run. It is outside the store, and outlives every clerk.
type book struct {
	mu     sync.Mutex
	orders map[string]order
}

func newBook() *book { return &book{orders: map[string]order{}} }

func (b *book) send(f face, key, host string) (id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	earlier := b.orders[key].deliveries
	id = key + "/" + strconv.Itoa(len(earlier))
	b.orders[key] = order{f, append(earlier, delivery{span: span{From: now()}, id: id, host: host, answer: unanswered})}
	return id
}

func (b *book) update(key, id string, change func(*delivery)) delivery {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := b.orders[key].deliveries
	d := &all[slices.IndexFunc(all, func(d delivery) bool { return d.id == id })]
	change(d)
	return *d
}

func (b *book) takeEffect(key, id string) {
	b.update(key, id, func(d *delivery) { d.effects = append(d.effects, now()) })
}

func (b *book) stop(key, id string, at step) {
	b.update(key, id, func(d *delivery) { d.stoppedAt = at })
}

func (b *book) receive(key, id string, a answer, text string) delivery {
	return b.update(key, id, func(d *delivery) { d.To, d.answer, d.text = now(), a, text })
}

func (b *book) snapshot() map[string]order {
	b.mu.Lock()
	defer b.mu.Unlock()
	orders := maps.Clone(b.orders)
	for key, o := range orders {
		orders[key] = order{o.face, slices.Clone(o.deliveries)}
	}
	return orders
}

func (b *book) violations() (found []violation) {
	orders := b.snapshot()
	for _, key := range slices.Sorted(maps.Keys(orders)) {
		for _, broken := range orders[key].brokenRules() {
			found = append(found, violation{Rule: broken, Detail: key + orders[key].story()})
		}
	}
	return found
}

func (o order) effects() (times []time.Duration) {
	for _, d := range o.deliveries {
		times = append(times, d.effects...)
	}
	return times
}

func (o order) brokenRules() (broken []rule) {
	effects := o.effects()
	if len(effects) > 1 {
		broken = append(broken, oneEffect)
	}
	for _, d := range o.deliveries {
		switch {
		case (d.answer == refused || d.answer == declined) && len(d.effects) > 0,
			d.answer == declined && len(effects) > 0 && slices.Min(effects) < d.From:
			broken = append(broken, notProcessed)
		case d.answer == done && !slices.ContainsFunc(o.deliveries, d.confirms):
			broken = append(broken, trulyDone)
		case d.answer == unexpected:
			broken = append(broken, contract)
		}
	}
	slices.Sort(broken)
	return slices.Compact(broken)
}

// confirms reports whether d's answer can be about an effect of the other delivery.
func (d delivery) confirms(other delivery) bool {
	return len(other.effects) > 0 && other.effects[0] <= d.To && (d.text == "" || d.text == other.id)
}

// story leaves out the deliveries that came to nothing.
func (o order) story() string {
	var text strings.Builder
	for _, d := range o.deliveries {
		if d.stoppedAt != noStep || len(d.effects) > 0 || d.answer != unanswered && d.answer != refused {
			fmt.Fprintf(&text, "\n\t%s to %s, from %.3f to %.3f: %s %q", d.id, d.host, d.From.Seconds(), d.To.Seconds(), d.answer, d.text)
			for _, at := range d.effects {
				fmt.Fprintf(&text, "; took effect at %.3f", at.Seconds())
			}
			if d.stoppedAt != noStep {
				fmt.Fprintf(&text, "; stopped %s", d.stoppedAt)
			}
		}
	}
	return text.String()
}

// ending is the last final answer, or unanswered.
func (o order) ending() answer {
	for _, d := range slices.Backward(o.deliveries) {
		if d.answer.final() {
			return d.answer
		}
	}
	return unanswered
}

// shows reports whether the order ended as it does when its clerk is stopped at this step,
// and nothing else goes wrong.
func (o order) shows(at step) bool {
	ending, effects := o.ending(), len(o.effects())
	switch at {
	case beforeLock, beforeAnswer:
		return ending == done
	case afterMark:
		return ending == interrupted && effects == 0
	case inEffect, beforeSave:
		return ending == interrupted && effects == 1
	}
	return ending.final()
}

// untried lists the steps of each face that no order shows yet.
func (b *book) untried() (missing []string) {
	shown := map[string]bool{}
	for _, o := range b.snapshot() {
		for _, d := range o.deliveries {
			if d.stoppedAt != noStep && o.shows(d.stoppedAt) {
				shown[d.stoppedAt.in(o.face)] = true
			}
		}
	}
	for _, f := range faces {
		for _, at := range steps {
			if !shown[at.in(f)] {
				missing = append(missing, at.in(f))
			}
		}
	}
	return missing
}

// summary has the middle cells of a row under ordersHeading.
func (b *book) summary() string {
	var kills, deliveries, notRun, inDoubt int
	orders := b.snapshot()
	for _, o := range orders {
		if deliveries += len(o.deliveries); o.ending() == interrupted {
			inDoubt++
		}
		for _, d := range o.deliveries {
			if d.stoppedAt != noStep && d.stoppedAt != pausedInEffect {
				kills++
			}
			if d.answer == refused || d.answer == declined {
				notRun++
			}
		}
	}
	return fmt.Sprintf("%d | %d | %d | %d | %d", kills, len(orders), deliveries, notRun, inDoubt)
}

func TestCheckerNamesTheRuleThatAnOrderBroke(t *testing.T) {
	sent := func(id string, from time.Duration, a answer, receipt string, effects ...time.Duration) delivery {
		return delivery{span: span{From: from, To: from + 2}, id: id, answer: a, text: receipt, effects: effects}
	}
	first := sent("a", 10, unanswered, "", 11)
	for name, test := range map[string]struct {
		deliveries []delivery
		want       []rule
	}{
		"replayed":                      {[]delivery{first, sent("b", 20, done, "a"), sent("c", 30, done, "")}, nil},
		"interrupted":                   {[]delivery{first, sent("b", 20, refused, ""), sent("c", 30, interrupted, "")}, nil},
		"declined, then done":           {[]delivery{sent("z", 0, declined, ""), first}, nil},
		"run again":                     {[]delivery{first, sent("b", 20, done, "b", 21)}, []rule{oneEffect}},
		"forwarded twice":               {[]delivery{sent("a", 0, done, "a", 1, 2)}, []rule{oneEffect}},
		"refused, and run all the same": {[]delivery{sent("a", 0, refused, "", 9)}, []rule{notProcessed}},
		"declined after an effect":      {[]delivery{first, sent("b", 20, declined, "")}, []rule{notProcessed}},
		"done with no effect":           {[]delivery{sent("a", 0, done, "")}, []rule{trulyDone}},
		"done before the effect":        {[]delivery{sent("z", 0, done, "a"), first}, []rule{trulyDone}},
		"another key's receipt":         {[]delivery{first, sent("b", 20, done, "x")}, []rule{trulyDone}},
		"an answer that none may get":   {[]delivery{sent("a", 0, unexpected, "422")}, []rule{contract}},
	} {
		if got := (order{deliveries: test.deliveries}).brokenRules(); !slices.Equal(got, test.want) {
			t.Errorf("%s: broke %q, want %q", name, got, test.want)
		}
	}
}
