// Package clip bounds text by keeping its head and tail. Cuts fall between
// runes, and the result is valid UTF-8.
package clip

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Clean replaces what a provider or a database would refuse: invalid UTF-8 and NUL.
func Clean(s string) string {
	if !utf8.ValidString(s) {
		s = strings.ToValidUTF8(s, "\uFFFD")
	}
	return strings.ReplaceAll(s, "\x00", "\uFFFD")
}

// Head returns the longest prefix of s that has at most n bytes.
func Head(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for back := 0; n > 0 && back < utf8.UTFMax && !utf8.RuneStart(s[n]); back++ {
		n--
	}
	return s[:n]
}

// Tail returns the longest suffix of s that has at most n bytes.
func Tail(s string, n int) string {
	s = s[max(0, len(s)-n):]
	for skip := 1; s != "" && skip < utf8.UTFMax && !utf8.RuneStart(s[0]); skip++ {
		s = s[1:]
	}
	return s
}

// Middle cuts the middle out of s, if it is longer than limit, and says so in
// its place. hint, if not nil, gets the offset of the cut and says how to read it.
func Middle(s string, limit int, hint func(offset int) string) string {
	if len(s) <= limit {
		return s
	}
	const noteBytes = 200
	half := max(limit-noteBytes, limit/2) / 2
	head, tail := Head(s, half), Tail(s, half)
	advice := ""
	if hint != nil {
		advice = " " + hint(len(head))
	}
	return join(head, tail, int64(len(s)-len(head)-len(tail)), advice)
}

func join(head, tail string, cut int64, advice string) string {
	return fmt.Sprintf("%s\n[… %d bytes cut.%s]\n%s", head, cut, advice, tail)
}

// A Buffer is a writer that keeps the head and tail of what it is given, in
// memory bounded by Limit. It is not safe for concurrent use.
type Buffer struct {
	Limit int
	head  []byte
	tail  []byte
	total int64
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.total += int64(len(p))
	half := b.Limit / 2
	n := min(len(p), half-len(b.head))
	b.head = append(b.head, p[:n]...)
	b.tail = append(b.tail, p[max(n, len(p)-half):]...)
	if len(b.tail) > 2*half {
		b.tail = b.tail[:copy(b.tail, b.tail[len(b.tail)-half:])]
	}
	return len(p), nil
}

// Total returns how many bytes were written.
func (b *Buffer) Total() int64 { return b.total }

func (b *Buffer) String() string {
	half := b.Limit / 2
	if b.total <= int64(2*half) {
		return Clean(string(b.head) + string(b.tail))
	}
	head, tail := Head(string(b.head), half-1), Tail(string(b.tail), half)
	return Clean(join(head, tail, b.total-int64(len(head)+len(tail)), " They were not kept: send large output to a file."))
}
