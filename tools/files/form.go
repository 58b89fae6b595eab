package files

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
)

// A form is how a text file is saved, which a change must keep.
type form struct {
	mark string // the byte-order mark
	enc  encoding.Encoding
}

// formOf reads the form off a file's start. label names the encoding of a file without a mark.
func formOf(head []byte, label string) (form, error) {
	for _, f := range []form{
		{"\xef\xbb\xbf", encoding.Nop},
		{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
		{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	} {
		if bytes.HasPrefix(head, []byte(f.mark)) {
			return f, nil
		}
	}
	if label == "" {
		return form{enc: encoding.Nop}, nil
	}
	enc, err := htmlindex.Get(label)
	if err != nil {
		return form{}, fmt.Errorf("%q is not a known encoding: try windows-1252, shift_jis or gbk", label)
	}
	return form{enc: enc}, nil
}

// decode returns a whole file's text. With no encoding, bytes that are not UTF-8 stay as they are.
func (f form) decode(data []byte) string {
	text, _ := f.enc.NewDecoder().Bytes(data[len(f.mark):]) // a decoder replaces what it can't read
	return string(text)
}

func (f form) encode(text string) ([]byte, error) {
	data, err := f.enc.NewEncoder().String(text)
	if err != nil {
		return nil, fmt.Errorf("the new text has a character that %v lacks: use another", f.enc)
	}
	return []byte(f.mark + data), nil
}

// isBinary judges a file by its first bytes, after decoding. A stray NUL, as some exports leave, is not enough.
func isBinary(head []byte) bool {
	head = head[:min(len(head), 8000)]
	if bytes.IndexByte(head, 0) < 0 {
		return false
	}
	controls := 0
	for _, b := range head {
		if b < '\t' || b > '\r' && b < '\x1b' {
			controls++
		}
	}
	return controls*25 > len(head)
}

// lineEnding returns the ending of the line that holds text[at], or else of the line before.
func lineEnding(text string, at int) string {
	i := strings.IndexByte(text[at:], '\n') + at
	if i < at {
		i = strings.LastIndexByte(text, '\n')
	}
	switch {
	case i > 0 && text[i-1] == '\r':
		return "\r\n"
	case i < 0 && strings.Contains(text, "\r"):
		return "\r" // as old Mac spreadsheets save
	}
	return "\n"
}

// withEnding gives every line of text this ending.
func withEnding(text, ending string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", ending)
}
