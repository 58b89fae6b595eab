package textfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein/internal/textfile"
)

func TestSavedFormsGiveTheSameText(t *testing.T) {
	for name, data := range map[string]string{
		"clean":     "é\nb",
		"BOM, CRLF": "\ufeffé\r\nb",
		"CR":        "é\rb",
		"UTF-16LE":  "\xff\xfe\xe9\x00\r\x00\n\x00b\x00",
		"UTF-16BE":  "\xfe\xff\x00\xe9\x00\n\x00b",
	} {
		if got, err := textfile.Decode([]byte(data)); got != "é\nb" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAnotherEncodingIsRefusedByFileAndLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.env")
	if _, err := textfile.Read(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if err := os.WriteFile(path, []byte("A=1\nB=caf\xe9\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := textfile.Read(path); !errors.Is(err, textfile.ErrEncoding) || !strings.Contains(err.Error(), "a.env: line 2") {
		t.Errorf("got %v", err)
	}
}
