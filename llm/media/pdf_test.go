package media_test

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"strings"
	"testing"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/media"
)

// pdf returns the outline of a PDF, with its pages in the open or in an object stream.
func pdf(pages int, packed bool) []byte {
	objects := fmt.Sprintf("<</Type /Pages /Count %d>>\n", pages) + strings.Repeat("<</Type/Page/Parent 1 0 R>>\n", pages)
	if packed {
		var out bytes.Buffer
		w := zlib.NewWriter(&out)
		fmt.Fprint(w, objects)
		_ = w.Close()
		objects = "<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n" + out.String() + "\nendstream"
	}
	return []byte("%PDF-1.7\n" + objects + "\n<</Type/Outlines/Count 500>>\n%%EOF\n")
}

func TestPDFPassesWithinLimits(t *testing.T) {
	for _, packed := range []bool{false, true} {
		data := pdf(100, packed)
		if item := convert(t, data, llm.Info{})[0]; item.Type != "application/pdf" || !bytes.Equal(item.Data, data) {
			t.Errorf("got %d bytes of %s", len(item.Data), item.Type)
		}
		wantRefusal(t, pdf(101, packed), llm.Info{}, media.ErrTooLarge, "101 pages")
		wantRefusal(t, pdf(0, packed), llm.Info{}, media.ErrBroken, "no pages")
		wantRefusal(t, data[:len(data)-9], llm.Info{}, media.ErrBroken, "cut short")
	}
	wantRefusal(t, pdf(1_300_000, true), llm.Info{}, media.ErrTooLarge, "unpacks to over 32 MB")
	wantRefusal(t, append(pdf(1, false), "trailer <</Encrypt 9 0 R>>"...), llm.Info{}, media.ErrUnsupported, "encrypted")
	wantRefusal(t, append(pdf(1, false), make([]byte, 15e6)...), llm.Info{}, media.ErrTooLarge, "14 MB")
	wantRefusal(t, pdf(1, false), taking("image/png"), media.ErrUnsupported, "does not take application/pdf")
}
