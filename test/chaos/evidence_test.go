package chaos

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

//go:embed testdata/timeline.html
var timelineHTML string

// A bar is a hold or a fault on the timeline, in pixels.
type bar struct {
	ID, Class, Title string
	Left, Width      float64
}

type timelineRow struct {
	Label string
	Bars  []bar
}

// fail reports violations, if there are any, and keeps the evidence of a failed test.
func (r *run) fail(found []violation) {
	r.t.Helper()
	for _, v := range found[:min(len(found), 5)] {
		r.t.Error(v)
	}
	if r.t.Failed() {
		dir, err := os.MkdirTemp("", "baton-chaos-")
		check(r.t, err)
		check(r.t, r.saveEvidence(dir, r.snapshot(), found))
		r.t.Logf("%d violations; the seed, the history and timeline.html are in %s", len(found), dir)
	}
}

// saveEvidence leaves what it takes to study a run.
func (r *run) saveEvidence(dir string, h history, found []violation) error {
	record, recordErr := json.Marshal(h)
	log, logErr := os.ReadFile(r.log.Name())
	var page bytes.Buffer
	err := errors.Join(recordErr, logErr, template.Must(template.New("").Parse(timelineHTML)).Execute(&page, struct {
		Test       string
		Seed       uint64
		Violations []violation
		Rows       []timelineRow
	}{r.t.Name(), *seedFlag, found[:min(len(found), 20)], h.timeline(found)}))
	for name, content := range map[string][]byte{
		"seed": fmt.Appendln(nil, *seedFlag), "history.json": record, "workers.log": log, "timeline.html": page.Bytes(),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return err
}

// timeline has a row for the faults of each target, and for each host's holds of each name.
func (h history) timeline(found []violation) (rows []timelineRow) {
	origin := now()
	for _, held := range h.Holds {
		origin = min(origin, held.From)
	}
	pixels := func(d time.Duration) float64 { return float64(d.Milliseconds()) / 4 }
	bars := map[string][]bar{}
	add := func(row string, s span, id, class, title string) {
		title = fmt.Sprintf("%s, from %.3f to %.3f", title, s.From.Seconds(), s.To.Seconds())
		bars[row] = append(bars[row], bar{id, class, title, pixels(s.From - origin), pixels(s.To - s.From)})
	}
	guilty := map[string]bool{}
	for _, v := range found {
		for _, held := range v.Holds {
			guilty[held.ID] = true
		}
	}
	for _, f := range h.Faults {
		add("faults of "+f.Target, f.span, "", "fault", f.Kind)
	}
	for _, held := range h.Holds {
		class := held.Mode
		if guilty[held.ID] {
			class += " guilty"
		}
		add(held.Name+" at "+held.Host, held.Span, held.ID, class, fmt.Sprintf("%s, %s, token %d", held.Actor, held.Mode, held.Token))
	}
	for _, label := range slices.Sorted(maps.Keys(bars)) {
		rows = append(rows, timelineRow{label, bars[label]})
	}
	return rows
}
