package files

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// A sieve finds the lines that may match a regular expression, at one table look-up
// a byte. It is a DFA, built as it is needed, that errs only towards yes: it takes
// every assertion but ^ to hold, and all characters outside ASCII to be alike.
type sieve struct {
	prog   *syntax.Prog
	next   []int32    // at a state plus a byte; a state is a multiple of 256
	sets   [][]uint32 // the instructions that each state waits at
	states map[string]int32
	start  int32
}

const (
	unknown   = -1
	mayMatch  = -2
	maxStates = 2000
)

func newSieve(prog *syntax.Prog) *sieve {
	s := &sieve{prog: prog, states: map[string]int32{}}
	s.start = s.state(nil, true)
	return s
}

// state returns the state of some threads, and of a new one that starts here.
func (s *sieve) state(threads []uint32, lineStart bool) int32 {
	var set []uint32
	seen := make([]bool, len(s.prog.Inst))
	for threads = append(threads, uint32(s.prog.Start)); len(threads) > 0; threads = threads[1:] {
		pc := threads[0]
		if seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := &s.prog.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return mayMatch
		case syntax.InstAlt, syntax.InstAltMatch:
			threads = append(threads, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			threads = append(threads, inst.Out)
		case syntax.InstEmptyWidth:
			if lineStart || syntax.EmptyOp(inst.Arg)&(syntax.EmptyBeginLine|syntax.EmptyBeginText) == 0 {
				threads = append(threads, inst.Out)
			}
		case syntax.InstFail:
		default:
			set = append(set, pc)
		}
	}
	slices.Sort(set)
	key := fmt.Sprint(set)
	if state, ok := s.states[key]; ok {
		return state
	} else if len(s.sets) == maxStates || len(set) > maxStates {
		return mayMatch
	}
	s.states[key] = int32(len(s.next))
	s.sets, s.next = append(s.sets, set), append(s.next, slices.Repeat([]int32{unknown}, 256)...)
	return s.states[key]
}

func (s *sieve) step(from int32, b byte) int32 {
	if b == '\n' {
		return s.start
	}
	var threads []uint32
	for _, pc := range s.sets[from/256] {
		inst := &s.prog.Inst[pc]
		if b < utf8.RuneSelf && inst.MatchRune(rune(b)) {
			threads = append(threads, inst.Out)
		} else if b >= utf8.RuneSelf && (slices.ContainsFunc(inst.Rune, func(r rune) bool { return r >= utf8.RuneSelf }) || syntax.Flags(inst.Arg)&syntax.FoldCase != 0) {
			threads = append(threads, inst.Out, pc) // the character may end here, or go on
		}
	}
	return s.state(threads, false)
}

// find returns a place in the first of some lines that may match, or -1.
func (s *sieve) find(lines []byte) int {
	state, next := s.start, s.next
	if state == mayMatch {
		return 0
	}
	for i, b := range lines {
		at := int(state) + int(b)
		if state = next[at]; state >= 0 {
			continue
		} else if state == unknown {
			state = s.step(int32(at&^255), b)
			next = s.next
			next[at] = state
		}
		if state == mayMatch {
			return i
		}
	}
	return -1
}
