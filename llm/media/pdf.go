package media

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"sync"

	"github.com/rein/rein/internal/picture"
	"github.com/rein/rein/llm"
)

const (
	maxPages    = 100
	maxUnpacked = 32 << 20
)

// checkPDF looks for what vendors refuse, without the weight of a PDF reader.
func checkPDF(data []byte, info llm.Info) error {
	if !picture.Takes(info, "application/pdf") {
		return picture.NotTaken(info, "application/pdf")
	}
	if err := picture.CheckSize(int64(len(data)), picture.MaxInline); err != nil {
		return err
	}
	var survey pdfSurvey
	survey.scan(data)
	if !survey.scanPacked(data) {
		return fmt.Errorf("%w: the PDF's structure unpacks to over %d MB: print it to a new PDF", ErrTooLarge, maxUnpacked>>20)
	}
	// Old versions of a page and the counts of bookmarks can each raise one figure, but not the other.
	switch pages := min(survey.pages, survey.count); {
	case survey.encrypted:
		return fmt.Errorf("%w: the PDF is encrypted: save a copy without protection", ErrUnsupported)
	case !bytes.Contains(data, []byte("%%EOF")) || survey.pages == 0 && !survey.partial:
		return fmt.Errorf("%w: the PDF is cut short or has no pages", ErrBroken)
	case pages > maxPages:
		return fmt.Errorf("%w: the PDF has %d pages, and the limit is %d: send a part of it", ErrTooLarge, pages, maxPages)
	}
	return nil
}

type pdfSurvey struct {
	pages     int // page objects
	count     int // the largest /Count
	encrypted bool
	partial   bool // some objects could not be unpacked
}

var pdfMarks = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/(?:Type\s*/Page\b|Count\s+(\d+)(\s+\d+\s+R)?|Encrypt\s*(?:<<|\d+\s+\d+\s+R))`)
})

func (s *pdfSurvey) scan(data []byte) {
	for _, mark := range pdfMarks().FindAllSubmatch(data, 100_000) {
		switch mark[0][1] {
		case 'T':
			s.pages++
		case 'E':
			s.encrypted = true
		case 'C':
			if n, _ := strconv.Atoi(string(mark[1])); mark[2] == nil {
				s.count = max(s.count, n)
			}
		}
	}
}

// scanPacked scans the object streams, in which most PDFs keep their pages.
// It reports whether they are within the limit.
func (s *pdfSurvey) scanPacked(data []byte) bool {
	for budget := int64(maxUnpacked); ; {
		_, rest, found := bytes.Cut(data, []byte("/ObjStm"))
		if !found {
			return true
		}
		_, data, _ = bytes.Cut(rest, []byte("stream"))
		data = bytes.TrimLeft(data, " \r\n")
		packed := bytes.NewReader(data)
		var objects []byte
		r, err := zlib.NewReader(packed)
		if err == nil {
			objects, err = io.ReadAll(io.LimitReader(r, budget))
		}
		if budget -= int64(len(objects)) + 1024; budget <= 0 { // an empty stream has its cost too
			return false
		}
		s.partial = s.partial || err != nil
		s.scan(objects)
		data = data[len(data)-packed.Len():]
	}
}
