package wire

import (
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/rein/rein/llm"
)

// CacheMark is the field that asks Claude to cache everything up to a block.
const CacheMark = `,"cache_control":{"type":"ephemeral"}`

// A piece is part of an encoded message: JSON text, and then perhaps a string
// that it shares with the message. Its bytes never change.
type piece struct {
	data string
	shared
	role llm.Role
	step int32 // the first message of the step that it came from
	mark int32 // where in data a cache mark may go, or 0
}

// A shared is a long string that is escaped as it is sent, so that a history is
// in memory once. Knowing where the escapes are makes that little more than a copy.
type shared struct {
	text string
	// Each gap counts plain bytes. Unless it is maxGap, one to escape follows them.
	gaps string
	size int // once escaped
}

const (
	minShared = 256
	maxGap    = 255
)

// escapes holds the JSON form of each byte that needs one.
var escapes = func() (table [256]string) {
	for c := range byte(utf8.RuneSelf) {
		if quoted, _ := jsontext.AppendQuote(nil, []byte{c}); len(quoted) > 3 {
			table[c] = string(quoted[1 : len(quoted)-1])
		}
	}
	return table
}()

// share indexes s, unless a copy would do as well. It works in buf's spare room.
func share(s string, buf []byte) (shared, bool) {
	if len(s) < minShared || !utf8.ValidString(s) {
		return shared{}, false
	}
	gaps, size, from := buf[len(buf):], len(s), 0
	for i := range len(s) {
		if escape := escapes[s[i]]; escape != "" {
			for ; i-from >= maxGap; from += maxGap {
				gaps = append(gaps, maxGap)
			}
			gaps, size, from = append(gaps, byte(i-from)), size+len(escape)-1, i+1
		}
	}
	if len(gaps) > len(s)/4 {
		return shared{}, false
	}
	return shared{s, string(gaps), size}, true
}

// fill escapes into p for as long as any gap is sure to fit.
func (s *shared) fill(p []byte) (n int) {
	const room = maxGap + len(`\u0000`)
	text, gaps, at, i := s.text, s.gaps, 0, 0
	for ; i < len(gaps) && n+room <= len(p); i++ {
		to, gap := (*[room]byte)(p[n:n+room]), int(gaps[i])
		if gap <= 64 && at+64 <= len(text) { // copies of 16 bytes need no call
			from := text[at : at+64]
			copy(to[:16], from[:16])
			copy(to[16:32], from[16:32])
			copy(to[32:48], from[32:48])
			copy(to[48:64], from[48:64])
		} else {
			copy(to[:], text[at:at+gap])
		}
		if n, at = n+gap, at+gap; gap < maxGap {
			escape := escapes[text[at]]
			if to[gap], to[gap+1] = '\\', escape[1]; len(escape) > 2 {
				copy(to[gap:], escape)
			}
			n, at = n+len(escape), at+1
		}
	}
	s.text, s.gaps = text[at:], gaps[i:]
	return n
}

// next takes one run of plain bytes, and the escape after it.
func (s *shared) next() (plain, escape string) {
	if s.gaps == "" {
		plain, s.text = s.text, ""
		return plain, ""
	}
	gap := int(s.gaps[0])
	if plain, s.text, s.gaps = s.text[:gap], s.text[gap:], s.gaps[1:]; gap < maxGap {
		escape, s.text = escapes[s.text[0]], s.text[1:]
	}
	return plain, escape
}

// pieces appends what has been written, cut at each shared string.
func (w *Writer) pieces(list []piece, role llm.Role, step int) []piece {
	data, from := string(w.Buf), 0
	for _, cut := range append(w.cuts, cut{at: len(data)}) {
		p := piece{data: data[from:cut.at], shared: cut.shared, role: role, step: int32(step)}
		if from < w.mark && w.mark <= cut.at {
			p.mark = int32(w.mark - from)
		}
		list, from = append(list, p), cut.at
	}
	return list
}

// A body reads a head, pieces and a tail in a row. A copy of a new one reads
// them again.
type body struct {
	rest   string    // of the text being read, at first the head
	queue  [2]string // what follows it
	shared shared    // and what follows that
	pieces []piece
	tail   string
	marked [2]int // the pieces that get a cache mark, or -1
	next   int
}

// newBody marks the end of this request, and the end of the one before. The
// second mark finds the cache however many blocks were added, which Claude's
// look-back of 20 blocks would not.
func newBody(head string, pieces []piece, tail string) body {
	b := body{rest: head, pieces: pieces, tail: tail, marked: [2]int{-1, -1}}
	found := 0
	for i := len(pieces) - 1; i >= 0 && found < 2; i-- {
		if pieces[i].role == llm.Assistant && b.marked[found] >= 0 {
			found++
		} else if pieces[i].mark > 0 && b.marked[found] < 0 {
			b.marked[found] = i
		}
	}
	return b
}

func (b *body) size() int64 {
	n := len(b.rest) + len(b.tail)
	for i := range b.pieces {
		n += len(b.pieces[i].data) + b.pieces[i].size
	}
	for _, i := range b.marked {
		if i >= 0 {
			n += len(CacheMark)
		}
	}
	return int64(n)
}

func (b *body) Read(p []byte) (n int, err error) {
	for n < len(p) {
		switch {
		case b.rest != "":
			copied := copy(p[n:], b.rest)
			b.rest, n = b.rest[copied:], n+copied
		case b.queue[0] != "":
			b.rest, b.queue = b.queue[0], [2]string{b.queue[1]}
		case b.shared.text != "":
			n += b.shared.fill(p[n:])
			b.rest, b.queue[0] = b.shared.next()
		case b.next < len(b.pieces):
			piece := &b.pieces[b.next]
			b.rest, b.shared = piece.data, piece.shared
			if b.next == b.marked[0] || b.next == b.marked[1] {
				b.rest, b.queue = piece.data[:piece.mark], [2]string{CacheMark, piece.data[piece.mark:]}
			}
			b.next++
		case b.tail != "":
			b.rest, b.tail = b.tail, ""
		default:
			return n, io.EOF
		}
	}
	return n, nil
}

func (*body) Close() error { return nil }
