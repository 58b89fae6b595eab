package files

import (
	"bytes"
	"encoding/binary"
	"iter"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A pattern is a regular expression with a quick way to pass over the lines that
// can't match it. Package regexp alone is some tens of times slower than ripgrep.
type pattern struct {
	re   *regexp.Regexp
	prog *syntax.Prog
	// Every match holds one of the needles, if there are any.
	needles [][]byte
	fold    bool // the needles are in lower case, and the text must be
}

func compile(expr string, ignoreCase bool) (*pattern, error) {
	if ignoreCase {
		expr = "(?i)" + expr
	}
	re, err := regexp.Compile(expr)
	if err != nil {
		return nil, err
	}
	tree, _ := syntax.Parse(expr, syntax.Perl) // it has just compiled
	p := &pattern{re: re}
	p.prog, _ = syntax.Compile(tree.Simplify())
	needles := p.required(tree)
	if len(needles) > 1 && shortest(needles) < 3 {
		needles = nil // they would be everywhere
	}
	for _, text := range needles {
		needle := []byte(text)
		if p.fold {
			lower(needle)
		}
		p.needles = append(p.needles, fromRarest(needle))
	}
	return p, nil
}

// fromRarest drops the start of a needle up to its rarest byte, since bytes.Index
// stops wherever the first one occurs. Enough is kept to rule most lines out.
func fromRarest(needle []byte) []byte {
	const byFrequency, kept = "zqjxkvbywgfpmhudlcsnoirate ", 4
	rarest := 0
	for i := range len(needle) - kept + 1 {
		if strings.IndexByte(byFrequency, needle[i]) < strings.IndexByte(byFrequency, needle[rarest]) {
			rarest = i
		}
	}
	return needle[rarest:]
}

const maxNeedles = 8

func shortest(texts []string) int {
	if texts == nil {
		return 0
	}
	return len(slices.MinFunc(texts, func(a, b string) int { return len(a) - len(b) }))
}

// required returns texts of which every match holds one, or nil if it knows none.
func (p *pattern) required(re *syntax.Regexp) (needles []string) {
	switch re.Op {
	case syntax.OpLiteral:
		fold := re.Flags&syntax.FoldCase != 0
		p.fold = p.fold || fold
		for _, piece := range strings.FieldsFunc(string(re.Rune), func(r rune) bool {
			return r == utf8.RuneError || fold && r >= utf8.RuneSelf && unicode.SimpleFold(r) != r
		}) {
			if len(piece) > shortest(needles) {
				needles = []string{piece}
			}
		}
	case syntax.OpCapture, syntax.OpPlus, syntax.OpRepeat:
		if re.Op != syntax.OpRepeat || re.Min > 0 {
			return p.required(re.Sub[0])
		}
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			found := p.required(sub)
			if n := shortest(found); n > shortest(needles) || n > 0 && n == shortest(needles) && len(found) < len(needles) {
				needles = found
			}
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			found := p.required(sub)
			if needles = append(needles, found...); found == nil || len(needles) > maxNeedles {
				return nil
			}
		}
	}
	return needles
}

// lower puts ASCII letters in lower case, eight at a time.
func lower(text []byte) {
	const ones = 0x0101010101010101
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(text)
		ascii := word & (0x7f * ones)
		upper := (ascii + (0x80-'A')*ones) &^ (ascii + (0x7f-'Z')*ones) &^ word & (0x80 * ones)
		binary.LittleEndian.PutUint64(text, word|upper>>2)
	}
	for i, c := range text {
		if 'A' <= c && c <= 'Z' {
			text[i] = c | 0x20
		}
	}
}

// candidates yields the start and end of each line that holds a needle and passes the sieve.
func (s *scanner) candidates(text []byte) iter.Seq2[int, int] {
	needles, hay := s.needles, text
	if s.fold && (bytes.Contains(text, []byte("\u212a")) || bytes.Contains(text, []byte("\u017f"))) {
		needles = nil // these two are the only letters outside ASCII that fold into it
	} else if s.fold && needles != nil {
		s.folded = append(s.folded[:0], text...)
		hay = s.folded
		lower(hay)
	}
	return func(yield func(start, end int) bool) {
		var after [maxNeedles]int // one past where each needle next occurs
		for from := 0; from < len(text); {
			hit := len(text)
			if needles == nil {
				if i := s.sieve.find(text[from:]); i >= 0 {
					hit = from + i
				}
			}
			for i, needle := range needles {
				if after[i] <= from {
					if after[i] = bytes.Index(hay[from:], needle) + from + 1; after[i] == from {
						after[i] = len(text) + 1
					}
				}
				hit = min(hit, after[i]-1)
			}
			if hit == len(text) {
				return
			}
			start, end := bytes.LastIndexByte(text[:hit], '\n')+1, bytes.IndexByte(text[hit:], '\n')+hit
			if end < hit {
				end = len(text)
			}
			if (needles == nil || s.sieve.find(text[start:end]) >= 0) && !yield(start, end) {
				return
			}
			from = end + 1
		}
	}
}
