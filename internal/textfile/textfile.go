// Package textfile turns the bytes of a user's file into text. A file is UTF-8,
// or UTF-16 if it starts with a byte-order mark. Nothing else is guessed at.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBytes is the size of the largest file that [Read] takes.
const maxBytes = 16 << 20

// ErrEncoding reports bytes that are not text in a known encoding.
var ErrEncoding = errors.New("it is not UTF-8 text: save it as UTF-8")

// Decode returns data as text, with no byte-order mark and with LF for CRLF or CR.
func Decode(data []byte) (string, error) {
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return "", fmt.Errorf("line %d: %w", strings.Count(string(text), "\n")+1, ErrEncoding)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), nil
}

// Read decodes a file of at most 16 MB. Its errors name the file.
func Read(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return "", err
	} else if len(data) > maxBytes {
		return "", fmt.Errorf("%s is over %d MB", path, maxBytes>>20)
	}
	text, err := Decode(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// NewReader decodes a stream, by its byte-order mark or else with enc. Line
// endings stay, and with [encoding.Nop] so do bytes that are not UTF-8.
func NewReader(r io.Reader, enc encoding.Encoding) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(enc.NewDecoder()))
}
