package batch

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/internal/screen"
)

// The report's size does not depend on the batch's.
const (
	maxShown     = 500 // attempts
	maxShownText = 600 // bytes of each text
	maxCauses    = 30
)

//go:embed report.html
var reportTemplate string

type page struct {
	Title                string
	Tasks, Repeat, Total int
	Scored               bool
	Cost                 *float64
	Models               []*column
	Outcomes             []Outcome
	Causes               []*cause
	Rows                 []*row
	// TimeAxis and SpendAxis are the ends of the plots' scales. Spend is in dollars if Priced, and else in tokens.
	TimeAxis  time.Duration
	SpendAxis float64
	Priced    bool
	Settings  [][2]string
}

// A column is one model, as the report draws it.
type column struct {
	*Standing
	Number    int
	Low, High float64
	Times     [5]time.Duration // the 5th, 25th, 50th, 75th and 95th percentiles
	Missing   int
	Spend     float64 // for each attempt
}

// A cause is one way in which a model's attempts went wrong.
type cause struct {
	Model, Kind, Example string
	Outcome              Outcome
	Count                int
}

type row struct {
	ID, Prompt, Expected string
	Cells                [][]*shown // by model
}

type shown struct {
	Repeat                         int
	Outcome                        Outcome
	Score                          *float64
	Answer, Problem, Figures, Path string
}

func short(text string) string {
	return screen.Escape(clip.Middle(strings.TrimSpace(text), maxShownText, nil))
}

// trouble names what went wrong in an attempt, if anything did.
func trouble(res *Result) (kind, detail string) {
	switch {
	case res.Error != nil:
		return fmt.Sprintf("%s (%s)", res.Error.Kind, res.Error.Origin), res.Error.Message
	case res.Check != nil && res.Outcome != Passed:
		return "check", cmp.Or(res.Check.Error, strings.TrimSpace(res.Check.Output), fmt.Sprint("exit status ", res.Check.Status))
	case res.Outcome == Failed:
		return "answer", "It is not the expected one."
	}
	return "", ""
}

// report reads the results back, so that it covers earlier runs too.
func (r *runner) report() (*Summary, error) {
	sum := &Summary{Report: filepath.Join(r.Dir, reportName)}
	p := &page{
		Title: filepath.Base(r.Dir), Repeat: r.Repeat, Total: len(r.plan.slots), Tasks: len(r.plan.slots) / r.Repeat / len(r.lanes),
		Outcomes: []Outcome{Passed, Completed, Failed, Unfinished, Infrastructure, Cut},
	}
	columns := map[string]*column{}
	for i, l := range r.lanes {
		c := &column{Number: i + 1, Standing: &Standing{Name: l.Name, Total: p.Tasks * r.Repeat, Outcomes: map[Outcome]int{}}}
		columns[l.Name], p.Models, sum.Models = c, append(p.Models, c), append(sum.Models, c.Standing)
	}
	troubled := map[key]bool{}
	for res, err := range ReadResults(r.Dir) {
		if err != nil {
			return sum, err
		} else if c := columns[res.Model]; c != nil {
			c.add(res)
		}
		p.Scored = p.Scored || res.Score != nil
		if kind, detail := trouble(res); kind != "" {
			troubled[digest(res.ID)] = true
			p.addCause(res, kind, detail)
		}
	}
	for i, c := range p.Models {
		c.settle(p.Scored, r.Repeat)
		if c.Open() > 0 {
			c.Stopped = r.stopped(r.lanes[i])
		}
	}
	p.scale()
	slices.SortStableFunc(p.Causes, func(a, b *cause) int { return b.Count - a.Count })
	all := settings(r.Agent, "", r.Labels, r.plan.sources)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var value strings.Builder
		if text, ok := all[name].(string); ok {
			value.WriteString(text)
		} else if err := writeLine(&value, all[name]); err != nil {
			return sum, err
		}
		p.Settings = append(p.Settings, [2]string{name, short(value.String())})
	}
	if err := r.fillRows(p, columns, troubled); err != nil {
		return sum, err
	}
	var html bytes.Buffer
	if err := template.Must(template.New("").Funcs(reportFuncs()).Parse(reportTemplate)).Execute(&html, p); err != nil {
		return sum, err
	}
	return sum, replace(r.Dir, reportName, &html)
}

func (p *page) addCause(res *Result, kind, detail string) {
	i := slices.IndexFunc(p.Causes, func(c *cause) bool { return c.Model == res.Model && c.Kind == kind && c.Outcome == res.Outcome })
	if i >= 0 {
		p.Causes[i].Count++
	} else if len(p.Causes) < maxCauses {
		p.Causes = append(p.Causes, &cause{res.Model, kind, screen.Line(detail, 200), res.Outcome, 1})
	}
}

// scale works out what the plots need.
func (p *page) scale() {
	p.Priced = !slices.ContainsFunc(p.Models, func(c *column) bool { return c.unpriced })
	var dollars float64
	for _, c := range p.Models {
		c.Low, c.High = c.interval()
		for i, q := range []float64{0.05, 0.25, 0.5, 0.75, 0.95} {
			c.Times[i] = c.quantile(q)
		}
		c.Missing = c.Open() - c.Outcomes[Infrastructure] - c.Outcomes[Cut]
		c.Spend = c.dollars
		if !p.Priced {
			c.Spend = float64(c.Usage.Input + c.Usage.Output)
		}
		c.Spend /= float64(max(1, c.Total-c.Missing))
		dollars, p.TimeAxis, p.SpendAxis = dollars+c.dollars, max(p.TimeAxis, c.Times[4]), max(p.SpendAxis, c.Spend)
	}
	if p.Priced {
		p.Cost = &dollars
	}
	unit := time.Second
	if p.TimeAxis > 2*time.Minute {
		unit = time.Minute
	}
	p.TimeAxis = time.Duration(roundUp(float64(p.TimeAxis)/float64(unit)) * float64(unit))
	p.SpendAxis = roundUp(p.SpendAxis * 1.05)
}

// roundUp returns a round number, whose half is round too, to end a scale.
func roundUp(n float64) float64 {
	if n <= 0 {
		return 1
	}
	power := math.Pow(10, math.Floor(math.Log10(n)))
	steps := []float64{1, 2, 3, 4, 6, 8, 10}
	i, _ := slices.BinarySearch(steps, n/power)
	return power * steps[min(i, len(steps)-1)]
}

// fillRows picks the tasks to show, with those that had trouble first, and gives them their attempts.
func (r *runner) fillRows(p *page, columns map[string]*column, troubled map[key]bool) error {
	most := max(1, maxShown/r.Repeat/len(r.lanes))
	rows := map[string]*row{}
	for _, wanted := range []bool{true, false} {
		for e, err := range r.plan.entries() {
			if err != nil {
				return err
			} else if len(rows) == most {
				break
			} else if t := e.Task; troubled[digest(t.ID)] == wanted {
				rows[t.ID] = &row{screen.Line(t.ID, 100), short(t.Prompt), short(t.Expected), make([][]*shown, len(r.lanes))}
				p.Rows = append(p.Rows, rows[t.ID])
			}
		}
	}
	for res, err := range ReadResults(r.Dir) {
		if err != nil {
			return err
		} else if rows[res.ID] == nil || columns[res.Model] == nil {
			continue
		}
		_, problem := trouble(res)
		cell := &rows[res.ID].Cells[columns[res.Model].Number-1]
		*cell = append(*cell, &shown{res.Repeat, res.Outcome, res.Score, short(res.Answer), short(problem), screen.Summary(&res.Result), res.Folder})
		slices.SortFunc(*cell, func(a, b *shown) int { return a.Repeat - b.Repeat })
	}
	return nil
}

func reportFuncs() template.FuncMap {
	number := func(v any) float64 {
		switch v := v.(type) {
		case int:
			return float64(v)
		case time.Duration:
			return float64(v)
		case *float64:
			return *v
		}
		return v.(float64)
	}
	return template.FuncMap{
		"count": screen.Count, "duration": screen.Duration,
		"comma":    func(v any) string { return humanize.Comma(int64(number(v))) },
		"percent":  func(v any) string { return humanize.FtoaWithDigits(math.Round(number(v)*1000)/10, 1) + "%" },
		"half":     func(v float64) float64 { return v / 2 },
		"halfTime": func(d time.Duration) time.Duration { return d / 2 },
		"dollars": func(v any) string {
			n := number(v)
			return fmt.Sprintf("$%.*f", min(6, max(2, 1-int(math.Floor(math.Log10(cmp.Or(n, 1)))))), n)
		},
		// at and span are shares of a scale, in percent.
		"at": func(v, whole any) string { return fmt.Sprintf("%.2f", 100*number(v)/number(whole)) },
		"span": func(from, to, whole any) string {
			return fmt.Sprintf("%.2f", 100*(number(to)-number(from))/number(whole))
		},
		"colour": func(n int) int { return (n - 1) % 8 },
		"mark": func(o Outcome) string {
			return map[Outcome]string{Passed: "✓", Completed: "✓", Failed: "✕", Unfinished: "–", Infrastructure: "!", Cut: "…"}[o]
		},
	}
}
