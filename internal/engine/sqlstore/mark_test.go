package sqlstore

import "testing"

func TestWhenTheWaitBegins(t *testing.T) {
	const now, started, earlier = 9000, 7000, 500
	here := mark{token: 100, waitFrom: earlier, run: "1", tables: "t", place: "p"}
	for name, c := range map[string]struct {
		change func(*serverState)
		seen   int64
		needed bool
		from   int64
	}{
		"nothing has changed":           {func(*serverState) {}, 100, false, earlier},
		"one server has two addresses":  {func(st *serverState) { st.place = "q" }, 100, false, earlier},
		"first use":                     {func(st *serverState) { st.stored = mark{} }, 0, true, 0},
		"first use of a former replica": {func(st *serverState) { st.stored, st.promoted = mark{}, true }, 0, true, now},
		"the mark has gone":             {func(st *serverState) { st.stored = mark{} }, 100, true, now},
		"back on a server that has not heard of its successor": {func(*serverState) {}, 99_000_000, true, now},
		"the tables were restored":                             {func(st *serverState) { st.tables = "u" }, 0, true, now},
		"a restart":                                            {func(st *serverState) { st.run = "2" }, 100, true, started},
		"a restart does not cut a wait short":                  {func(st *serverState) { st.run, st.started = "2", 1 }, 100, true, earlier},
		"another server":                                       {func(st *serverState) { st.run, st.place = "2", "q" }, 0, true, now},
		"a server that hides its place":                        {func(st *serverState) { st.run, st.place, st.stored.place = "2", "", "" }, 0, true, now},
	} {
		st := serverState{stored: here, run: "1", tables: "t", place: "p", started: started, now: now}
		c.change(&st)
		m, needed := st.next(c.seen)
		if needed != c.needed || m.waitFrom != c.from || needed && (m.token < now*1000 || m.token <= c.seen) {
			t.Errorf("%s: got %+v, %v; want a wait from %d, %v", name, m, needed, c.from, c.needed)
		}
	}
}
