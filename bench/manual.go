//go:build linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// section is a store's part of the manual: a table of baton beside the best peer at
// each measure, and the notes. It is empty if nothing ran on the store.
func (s *suite) section(store string) string {
	var header []string
	var rows [][]string
	for _, r := range s.results {
		if r.store != store {
			continue
		}
		own, fastest := r.series[0], r.best(cyclesMetric)
		if fastest == nil {
			header = []string{"Workload", "Cycles/s", "p99 wait"}
			rows = append(rows, []string{r.name, own.cell(cyclesMetric), duration(own.median(p99Metric))})
			continue
		}
		header = []string{"Workload", "baton, cycles/s", "Fastest peer", "Ratio", "baton, p99 wait", "Lowest of the peers"}
		rows = append(rows, []string{
			r.name, own.cell(cyclesMetric), fastest.cell(cyclesMetric) + ", " + fastest.name, times(r.ratio(cyclesMetric)),
			duration(own.median(p99Metric)), duration(r.best(p99Metric).median(p99Metric)),
		})
	}
	var text string
	if rows != nil {
		text = table(header, rows) + "\n"
	}
	for _, sentence := range s.notes[store] {
		text += "- " + sentence + "\n"
	}
	return text
}

// updateManual replaces the figures of the stores that ran. The chart, the setting, the
// orders and the pools are of several stores, so only a run of all of those replaces them.
func (s *suite) updateManual(dir string) error {
	parts := map[string]string{}
	for _, store := range everyStore {
		if section := s.section(store); section != "" {
			parts[store] = section
		}
	}
	if len(s.orderRows) == 2*len(orderStores) && len(s.overloadRows) == len(orderStores) {
		parts["orders"] = s.ordersSection()
	}
	if len(s.poolRows) == 2*len(poolStores) {
		parts["pools"] = table(poolHeader, s.poolRows)
	}
	if s.stores == "" && s.workloads == "" {
		parts["setting"] = s.setting()
		if err := os.WriteFile(filepath.Join(dir, "chart.svg"), []byte(chart(s.results)), 0o644); err != nil {
			return err
		}
	}
	path := filepath.Join(dir, "performance.md")
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(content)
	for name, text := range parts {
		begin, end := "<!-- make bench: "+name+" -->", "<!-- end -->"
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			return fmt.Errorf("%s has no %s with an %s after it", path, begin, end)
		}
		page = before + begin + "\n\n" + strings.TrimSpace(text) + "\n\n" + end + after
	}
	return os.WriteFile(path, []byte(page), 0o644)
}
