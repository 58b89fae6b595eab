package document

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The kinds of number format that change what a number means. Zeros alone pad it, as for
// a postcode, and a kind that starts with a space is a currency to put after it.
const (
	date     = "date"
	duration = "duration"
	percent  = "percent"
	millis   = "+ms" // after a date or a duration that shows parts of a second
)

func builtinKind(id string) string {
	switch n, _ := strconv.Atoi(id); {
	case n == 9 || n == 10:
		return percent
	case n == 47:
		return duration + millis
	case n >= 18 && n <= 21 || n == 45 || n == 46:
		return duration
	case n >= 14 && n <= 22 || n >= 27 && n <= 36 || n >= 50 && n <= 58:
		return date
	}
	return ""
}

var (
	literals = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]hms][^\]]*\]|\[magenta\]|general`)
	})
	currency = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\[\$([^\]-]{0,8})[^\]]*\]|" ?([A-Z]{3}|[A-Z]{0,2}\p{Sc}|%) ?"|_.|(\p{Sc})|\\(%)`)
	})
)

func formatKind(code string) string {
	if code != "" && len(code) < 32 && strings.Trim(code, "0") == "" {
		return code
	}
	var unit, fine string
	for _, match := range currency().FindAllStringSubmatch(code, 8) {
		unit = cmp.Or(unit, match[1], match[2], match[3], match[4])
	}
	if code = literals().ReplaceAllString(strings.ToLower(code), ""); strings.Contains(code, "s.0") {
		fine = millis
	}
	switch {
	case strings.ContainsAny(code, "yd"):
		return date + fine
	case strings.ContainsAny(code, "hs"):
		return duration + fine
	case strings.Contains(code, "m"):
		return date
	case strings.Contains(code, "%"):
		return percent
	case unit != "":
		return " " + unit
	}
	return ""
}

func (b *book) number(n float64, format string) string {
	const lastDay = 2958465 // of the year 9999
	seconds, part := int64(math.Round(n*86400)), ""
	format, fine := strings.CutSuffix(format, millis)
	if ms := int64(math.Round(n * 86400_000)); fine {
		seconds, part = ms/1000, strings.TrimRight(fmt.Sprintf(".%03d", ms%1000), ".0")
	}
	switch {
	case format == duration && n >= 0 && n < 10_000:
		return fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60) + part
	case (format == date || format == duration) && n >= 0 && n <= lastDay:
		epoch := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
		if b.from1904 {
			epoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
		} else if n < 60 { // Excel counts 29 February 1900
			epoch = epoch.AddDate(0, 0, 1)
		}
		return strings.TrimSuffix(time.Unix(epoch.Unix()+seconds, 0).UTC().Format(time.DateTime)+part, " 00:00:00")
	case format == percent:
		return b.number(n*100, "") + "%"
	case strings.HasPrefix(format, " "):
		return b.number(n, "") + format
	case strings.HasPrefix(format, "0") && n == math.Trunc(n):
		return fmt.Sprintf("%0*.0f", len(format), n)
	}
	if n != math.Trunc(n) { // a spreadsheet has 15 digits, and the rest is noise
		n, _ = strconv.ParseFloat(strconv.FormatFloat(n, 'g', 15, 64), 64)
	}
	if size := math.Abs(n); size >= 1e21 || size < 1e-9 {
		return strconv.FormatFloat(n, 'g', -1, 64)
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}
