package sqlstore

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/driver"
)

// placeSize is how many bytes of a result take one more place in a batch. So the
// renewals in a batch travel with no more than about 256 KiB of results.
const placeSize = 1 << 10

// Carries implements [driver.Carrier].
func (s *Store) Carries() bool { return true }

// places guesses the size of the result that a try will find from the latest ones.
func (s *Store) places(c *call) int {
	switch {
	case c.Cargo == nil:
		return 1
	case c.verb == enqueue:
		return 1 + int(s.resultSize.Load())/placeSize
	}
	return 1 + len(c.Cargo.Result)/placeSize
}

// stores reports whether the call has to store a value, whatever became of a claim.
func (c *call) stores() bool { return c.verb == swap || c.Cargo != nil && c.Cargo.Result != nil }

// apart leaves for a later transaction the calls whose cargo could not share a
// statement with an earlier one's. Those that go together have one name and its
// two keys in common, or none of the three. A swap shares its key with no call.
func apart(calls []*pending) (now, later []*pending) {
	if len(calls) < 2 || !slices.ContainsFunc(calls, func(p *pending) bool { return p.In.Cargo != nil }) {
		return calls, nil
	}
	byName, byKey := make(map[string]*call, len(calls)), make(map[string]*call, 2*len(calls))
	for _, p := range calls {
		if c := &p.In; c.Cargo != nil {
			clashes := func(o *call) bool {
				return o != nil && (o.verb == swap || c.verb == swap ||
					o.Name != c.Name || o.Cargo.ResultKey != c.Cargo.ResultKey || o.Cargo.MarkKey != c.Cargo.MarkKey)
			}
			if clashes(byName[c.Name]) || clashes(byKey[c.Cargo.ResultKey]) || clashes(byKey[c.Cargo.MarkKey]) {
				later = append(later, p)
				continue
			}
			byName[c.Name], byKey[c.Cargo.ResultKey], byKey[c.Cargo.MarkKey] = c, c, c
		}
		now = append(now, p)
	}
	return now, later
}

// A manifest is the cargo of one transaction, as the parts of its statements. The
// number of those does not grow with the calls.
type manifest struct {
	d *Dialect

	cleared []string   // keys whose values are removed if they have expired, or meet a condition
	unmarks []string   // keys whose values are removed in any case
	removes []string   // further conditions
	saves   [][]string // rows of baton_responses
	tries   [][]string // the first of each name
	marks   [][]string // rows of baton_responses, each with the key of its claim
	reads   []string   // keys

	seen map[step]bool // one statement may not change a row twice
}

type step struct {
	verb     verb
	name, id string
}

func (m *manifest) first(s step) bool {
	if m.seen == nil {
		m.seen = map[step]bool{}
	}
	was := m.seen[s]
	m.seen[s] = true
	return !was
}

func (m *manifest) removeIf(key string, value []byte) {
	m.removes = append(m.removes, "id = "+m.d.bytes(key)+" AND response = "+m.d.bytes(string(value)))
}

func (m *manifest) row(key string, value []byte, keep time.Duration) []string {
	return []string{m.d.bytes(key), m.d.span(keep), m.d.bytes(string(value))}
}

func (m *manifest) addRelease(c *call) {
	switch cargo := c.Cargo; {
	case cargo.Result == nil:
		m.cleared = append(m.cleared, cargo.MarkKey)
		m.removeIf(cargo.MarkKey, cargo.Mark)
	case m.first(step{verb: release, name: c.Name}):
		m.cleared, m.unmarks = append(m.cleared, cargo.ResultKey, cargo.MarkKey), append(m.unmarks, cargo.MarkKey)
		m.saves = append(m.saves, m.row(cargo.ResultKey, cargo.Result, cargo.Keep))
	}
}

func (m *manifest) addSwap(c *call) {
	key, value := c.Cargo.MarkKey, c.Cargo.Mark
	m.cleared, m.reads = append(m.cleared, key), append(m.reads, key)
	if c.old != nil && !bytes.Equal(c.old, value) {
		m.removeIf(key, c.old)
	}
	if value != nil {
		m.saves = append(m.saves, m.row(key, value, c.Cargo.Keep))
	}
}

// addTry reports whether the claim is tried. Only the first of a name is: whatever
// becomes of that, the others cannot be added.
func (m *manifest) addTry(c *call) (tried bool) {
	d, cargo := m.d, c.Cargo
	name, id := d.bytes(c.Name), d.id(c.ID)
	if c.expired {
		m.cleared = append(m.cleared, cargo.ResultKey, cargo.MarkKey)
	}
	if m.first(step{enqueue, c.Name, c.ID}) {
		m.marks = append(m.marks, append(m.row(cargo.MarkKey, cargo.Mark, cargo.Keep), name, id))
	}
	if tried = m.first(step{verb: enqueue, name: c.Name}); tried {
		m.tries = append(m.tries, []string{name, id, d.bytes(c.Owner), d.span(c.TTL), d.bytes(cargo.ResultKey)})
		m.reads = append(m.reads, cargo.ResultKey, cargo.MarkKey)
	}
	return tried
}

// statements removes and stores values, tries the claims, marks those that hold,
// and reads. A value that has expired is in a try's way until it is removed, as a
// lapsed claim is, so no two statements can disagree about it.
//
// The subqueries are scalar, or a planner might read a whole table for them. For the
// same reason, the index on expires is ruled out.
func (m *manifest) statements() (statements []string) {
	d := m.d
	if len(m.cleared) > 0 {
		conditions := m.removes
		if len(m.unmarks) > 0 {
			conditions = append(conditions, d.in("id", m.unmarks))
		}
		conditions = append(conditions, "expires + 0 < "+d.Now)
		statements = append(statements, d.DeleteResponses+" WHERE "+d.in("id", m.cleared)+" AND ("+strings.Join(conditions, " OR ")+")")
	}
	if len(m.saves) > 0 {
		statements = append(statements, d.save(m.saves, "true"))
	}
	if len(m.tries) > 0 {
		// The queue is empty or has the claim, so there is no token to pass and no need of the Guard.
		statements = append(statements, d.insertInto()+"SELECT column1, column2, 0, 0, column3, "+d.Now+", "+d.Now+" + column4 FROM "+d.table(m.tries)+
			" WHERE (SELECT 1 FROM "+d.claims()+d.ByKey+" WHERE name = column1 LIMIT 1) IS NULL"+
			" AND (SELECT 1 FROM "+d.responses()+" WHERE id = column5) IS NULL"+
			" OR (SELECT 1 FROM "+d.claims()+d.ByKey+" WHERE name = column1 AND id = column2) IS NOT NULL "+d.RenewExisting,
			d.save(m.marks, "(SELECT released = 0 AND "+d.live()+" FROM "+d.claims()+d.ByKey+" WHERE name = column4 AND id = column5)"))
	}
	if len(m.reads) > 0 {
		statements = append(statements, "SELECT id, '', length(response), 0, 0, 0, CASE WHEN length(response) <= "+strconv.Itoa(driver.MaxCargo)+
			" THEN response END, 0, expires, "+d.Now+", 0, "+strconv.Itoa(int(valuePart))+" FROM "+d.responses()+" WHERE "+d.in("id", m.reads)+unlimited)
	}
	return statements
}

func (d *Dialect) save(rows [][]string, condition string) string {
	return "INSERT INTO " + d.responses() + " (id, expires, response) SELECT column1, " + d.Now + " + column2, column3 FROM " + d.table(rows) +
		" WHERE " + condition + " " + d.RenewEqual
}

// A value is a row of baton_responses.
type value struct {
	size  int
	bytes []byte // empty if there are more than MaxCargo, and never nil
	live  bool
}

// swapped answers a swap, unless its key has changed in the meantime.
func (r *result) swapped(c *call) (st driver.Status, decided bool) {
	switch now, there := r.values[c.Cargo.MarkKey]; {
	case !there:
		return st, c.Cargo.Mark == nil
	case c.Cargo.Mark != nil && bytes.Equal(now.bytes, c.Cargo.Mark):
		return st, true
	default:
		st.Found = &driver.Found{Mark: now.bytes}
		return st, c.old == nil || !bytes.Equal(now.bytes, c.old)
	}
}

// found adds what a try's cargo has found to the queue's answer. A try that is not
// decided is sent again, and then removes the expired values first.
//
// A result counts even beside the try's own claim, since a run that has lost its lock
// stores a large one without the bucket. The claim is then released, or lapses.
func (r *result) found(c *call, st driver.Status) (_ driver.Status, decided bool) {
	if result, there := r.values[c.Cargo.ResultKey]; there {
		st = driver.Status{State: driver.Busy, Found: &driver.Found{Size: result.size}}
		if result.size <= driver.MaxCargo {
			st.Found.Result = bytes.Clone(result.bytes)
		}
		return st, result.live
	}
	if st.State != driver.Holding {
		return st, len(r.views[c.Name].rows) > 0 // or the result that was in its way has gone
	}
	mark, there := r.values[c.Cargo.MarkKey]
	if there && bytes.Equal(mark.bytes, c.Cargo.Mark) {
		return st, true
	}
	st.Found = &driver.Found{Mark: mark.bytes}
	return st, mark.live
}

// noteResult keeps the size that places goes by.
func (s *Store) noteResult(found *driver.Found) {
	size := s.resultSize.Load() * 7 / 8
	if found != nil {
		size = max(size, int64(len(found.Result)))
	}
	s.resultSize.Store(size)
}
