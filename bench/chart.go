//go:build linux

package bench

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws baton's cycles a second over those of the fastest peer as SVG: a bar for
// each workload that has a peer, and a line where they are level.
func chart(results []result) string {
	const width, labels, bars, line = 760, 150.0, 400.0, 20
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool {
		fastest := r.best(cyclesMetric)
		return fastest == nil || fastest.median(cyclesMetric) == 0
	})
	top := 1.0
	for _, r := range results {
		top = max(top, r.ratio(cyclesMetric))
	}
	x := func(ratio float64) float64 { return labels + bars*ratio/top }

	var body strings.Builder
	y := 2 * line
	for i, r := range results {
		if y += line; i > 0 && r.store != results[i-1].store {
			y += line / 2
		}
		ratio, colour := r.ratio(cyclesMetric), "#d9480f"
		if ratio < 1 {
			colour = "#9aa5b1"
		}
		fmt.Fprintf(&body, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, labels-8, y, html.EscapeString(r.title()))
		fmt.Fprintf(&body, `<rect x="%.0f" y="%d" width="%.1f" height="15" fill="%s"/>`, labels, y-12, x(ratio)-labels, colour)
		fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s %s</text>`+"\n", x(max(ratio, 1))+6, y, times(ratio), html.EscapeString(r.best(cyclesMetric).name))
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="%d" font-weight="bold">baton's cycles a second, against the fastest peer (the line)</text>
%s<path d="M%.1f %dV%d" stroke="black"/>
</svg>
`, width, y+line, line+4, body.String(), x(1), 2*line, y+line/2)
}
