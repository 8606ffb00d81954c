package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"math"
	"slices"
)

//go:embed plot.svg.tmpl
var plotText string

var plotTemplate = template.Must(template.New("plot").Funcs(template.FuncMap{"x": plotX, "figure": figure, "bar": bar}).Parse(plotText))

// plotX places a ratio on a logarithmic axis from 1/4 to 64.
func plotX(ratio float64) int { return 310 + int(60*math.Log2(min(max(ratio, 0.25), 64))) }

// span is a bar, which starts at a ratio of 1.
type span struct{ From, To, Width int }

func bar(ratio float64) span {
	from, to := min(plotX(1), plotX(ratio)), max(plotX(1), plotX(ratio))
	return span{from, to, to - from}
}

// plot draws the ratios of the headline rows as SVG.
func plot(results []result) ([]byte, error) {
	const lineHeight = 20
	type line struct {
		Y       int
		Heading string
		Result  result
	}
	chart := struct {
		Lines  []line
		Ticks  []float64
		Height int
	}{Ticks: []float64{0.25, 0.5, 1, 2, 4, 8, 16, 32, 64}, Height: 3 * lineHeight}
	add := func(l line) {
		l.Y = chart.Height
		chart.Lines, chart.Height = append(chart.Lines, l), chart.Height+lineHeight
	}
	for _, group := range byPlace(slices.DeleteFunc(slices.Clone(results), func(r result) bool { _, headline := targets[r.Name]; return !headline })) {
		add(line{Heading: group[0].Place()})
		for _, r := range group {
			add(line{Result: r})
		}
	}
	var svg bytes.Buffer
	err := plotTemplate.Execute(&svg, chart)
	return svg.Bytes(), err
}
