//go:build linux

package bench

import (
	"fmt"
	"html"
	"strings"
)

// chart draws the median cycles a second of one store's workloads as SVG: a panel
// with its own scale for each, and a whisker from the slowest run to the fastest.
func chart(results []result) string {
	const width, labels, bars, line = 760, 210.0, 470.0, 22
	colours := map[role]string{subject: "#d9480f", peer: "#5c7c99", forScale: "#c3c9cf"}
	var body strings.Builder
	y := 0
	for _, r := range results {
		if r.store != results[0].store {
			break
		}
		y += line * 3 / 2
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s (cycles a second)</text>`+"\n", y, html.EscapeString(r.title()+": "+r.about))
		top := 1.0
		for _, s := range r.series {
			top = max(top, s.quantile(cyclesMetric, 1))
		}
		for _, s := range r.series {
			y += line
			x := func(q float64) float64 { return labels + bars*s.quantile(cyclesMetric, q)/top }
			fmt.Fprintf(&body, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, labels-8, y, html.EscapeString(s.name))
			fmt.Fprintf(&body, `<rect x="%.0f" y="%d" width="%.1f" height="16" fill="%s"/>`, labels, y-12, x(0.5)-labels, colours[s.role])
			fmt.Fprintf(&body, `<path d="M%.1f %dH%.1f" stroke="black"/>`, x(0), y-4, x(1))
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", x(1)+6, y, whole(s.median(cyclesMetric)))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n"+
		`<rect width="100%%" height="100%%" fill="white"/>`+"\n%s</svg>\n", width, y+line, body.String())
}
