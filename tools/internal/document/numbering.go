package document

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Word stores no numbers for clauses and list items, though the text refers to
// them. This file works them out.

const maxLevels = 9

type level struct {
	start        int
	format, text string // such as lowerLetter and "%1(%2)"
}

// A list is one use of a scheme. The uses of a scheme count on from each other.
type list struct {
	levels  [maxLevels]level
	counts  *[maxLevels]int // the next number of each level, less its start
	restart [maxLevels]bool
}

// A paragraph is what a paragraph or its style says of its place in the outline.
type paragraph struct{ name, parent, list, level string }

// An outline is a document's styles and lists, by id.
type outline struct {
	styles map[string]*paragraph
	lists  map[string]*list
}

func levelOf(text string) int {
	n, _ := strconv.Atoi(text)
	return min(max(n, 0), maxLevels-1)
}

// take notes what a node says of a paragraph or a style.
func (p *paragraph) take(n node) {
	switch n.name {
	case "name":
		p.name = n.attr("val")
	case "pStyle", "basedOn":
		p.parent = n.attr("val")
	case "numId":
		p.list = n.attr("val")
	case "ilvl":
		p.level = n.attr("val")
	}
}

func (a *archive) outline(ls links) (*outline, error) {
	o, schemes := &outline{map[string]*paragraph{}, map[string]*list{}}, map[string]*list{}
	style, l, at := &paragraph{}, &list{}, 0
	for _, kind := range []string{"styles", "numbering"} {
		if a.parts[ls.find(kind)] == nil {
			continue
		}
		err := a.scan(ls.find(kind), func(n node) error {
			value := n.attr("val")
			switch {
			case !n.start:
				return nil
			case n.name == "style":
				style = &paragraph{}
				o.styles[n.attr("styleId")] = style
				return a.keep(200 + len(n.attr("styleId")))
			case kind == "styles":
				style.take(n)
			case n.name == "abstractNum" || n.name == "num":
				l = &list{counts: new([maxLevels]int)}
				if n.name == "num" {
					o.lists[n.attr("numId")] = l
				} else {
					schemes[n.attr("abstractNumId")] = l
				}
				return a.keep(600 + len(n.attr("numId")) + len(n.attr("abstractNumId")))
			case n.name == "abstractNumId" && schemes[value] != nil:
				*l = *schemes[value]
			case n.name == "lvl" || n.name == "lvlOverride":
				at = levelOf(n.attr("ilvl"))
			case n.name == "start" || n.name == "startOverride":
				l.levels[at].start, _ = strconv.Atoi(value)
				l.restart[at] = l.restart[at] || n.name == "startOverride"
			case n.name == "numFmt":
				l.levels[at].format = value
			case n.name == "lvlText" && len(value) < 100:
				l.levels[at].text = value
			}
			return a.keep(len(value))
		})
		if err != nil {
			return nil, err
		}
	}
	return o, nil
}

// lead returns what stands before a paragraph, such as "## 2.1 ", and counts it.
func (o *outline) lead(p paragraph) (heading, label string) {
	name := p.parent
	for style, hops := o.styles[p.parent], 0; style != nil && hops < 20; style, hops = o.styles[style.parent], hops+1 {
		if p.list, p.level = cmp.Or(p.list, style.list), cmp.Or(p.level, style.level); hops == 0 {
			name = cmp.Or(style.name, name) // ids are translated, and names are not
		}
	}
	if rank, ok := strings.CutPrefix(strings.ToLower(name), "heading"); ok && levelOf(strings.TrimSpace(rank)) > 0 {
		heading = strings.Repeat("#", min(levelOf(strings.TrimSpace(rank)), 6)) + " "
	}
	if l := o.lists[p.list]; l != nil {
		label = l.next(levelOf(p.level))
	}
	return heading, label
}

func (l *list) next(at int) string {
	if l.restart[at] {
		l.counts[at], l.restart[at] = 0, false
	}
	l.counts[at]++
	clear(l.counts[at+1:])
	label := l.levels[at].text
	if format := l.levels[at].format; format == "bullet" || format == "" {
		return strings.Repeat("  ", at) + "- "
	}
	for i, level := range l.levels[:at+1] {
		l.counts[i] = max(l.counts[i], 1) // a level that was skipped
		label = strings.ReplaceAll(label, fmt.Sprint("%", i+1), numeral(level.start+l.counts[i]-1, level.format))
	}
	return strings.TrimLeft(label+" ", " ")
}

func numeral(n int, format string) (text string) {
	switch {
	case format == "none":
	case format == "decimalZero":
		text = fmt.Sprintf("%02d", n)
	case strings.HasSuffix(format, "Letter") && n > 0 && n < 500:
		text = strings.Repeat(string(rune('A'+(n-1)%26)), (n+25)/26)
	case strings.HasSuffix(format, "Roman") && n > 0 && n < 400:
		text = strings.Repeat("C", n/100) + strings.Split(",X,XX,XXX,XL,L,LX,LXX,LXXX,XC", ",")[n/10%10] + strings.Split(",I,II,III,IV,V,VI,VII,VIII,IX", ",")[n%10]
	default:
		text = strconv.Itoa(n)
	}
	if strings.HasPrefix(format, "lower") {
		return strings.ToLower(text)
	}
	return text
}
