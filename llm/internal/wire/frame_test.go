package wire

import (
	"reflect"
	"strings"
	"testing"
)

type framed struct {
	Kind  string `json:"kind"`
	Count Hole   `json:"n"`
	Items []struct {
		Delta Loose `json:"delta"`
	} `json:"items"`
	Pad    Hole `json:"pad"`
	parsed bool // and not yet seen by the test
}

func (v *framed) Holes(holes []*Hole) ([]*Hole, bool) {
	for i := range v.Items {
		holes = append(holes, &v.Items[i].Delta.Hole)
	}
	v.parsed = true
	return append(holes, &v.Pad, &v.Count), v.Kind != "once"
}

func (v *framed) values() []string {
	values := []string{v.Kind, v.Count.Text, v.Pad.Text}
	for _, item := range v.Items {
		values = append(values, item.Delta.Text, string(item.Delta.Raw))
	}
	return values
}

// refills decodes lines as a stream does, checks each against a parse of its own,
// and counts those that needed none.
func refills(t *testing.T, lines string) (n int) {
	var frames Frames[framed, *framed]
	for line := range strings.SplitSeq(lines, "\n") {
		var want framed
		wantErr := Unmarshal([]byte(line), &want)
		got, err := frames.Decode([]byte(line))
		if (err == nil) != (wantErr == nil) || !reflect.DeepEqual(got.values(), want.values()) {
			t.Fatalf("%q gave %q, %v, and parses as %q, %v", line, got.values(), err, want.values(), wantErr)
		}
		if err == nil && !got.parsed && len(line) <= maxFrame {
			n++
		}
		got.parsed = false
	}
	return n
}

var frameCases = []struct {
	name, lines string
	refills     int
}{
	{"deltas, counters and padding change", `{"kind":"a","n":9,"items":[{"delta":"x"}],"pad":"abc"}
{"kind":"a","n":10,"items":[{"delta":"\"é\\\u00e9\ud83d\ude00"}],"pad":""}
{"kind":"a","n":11,"items":[{"delta":""}],"pad":"q"   }`, 2},
	{"another field changes", `{"kind":"a","pad":"x"}
{"kind":"b","pad":"x"}
{"kind":"b","pad":"y"}`, 1},
	{"a value smuggles in a field", `{"pad":"x","kind":"a"}
{"pad":"x","n":1,"kind":"a"}`, 0},
	{"a hole changes its kind", `{"n":1,"items":[{"delta":"x"}]}
{"n":1,"items":[{"delta":7}]}
{"n":"1","items":[{"delta":7}]}
{"n":null,"items":[{"delta":7}]}`, 0},
	{"an event is broken", "{\"n\":1}\n{\"n\":01}\n{\"pad\":\"x\"}\n{\"pad\":\"\\\"}\n{\"pad\":\"x\"}\n{\"pad\":\"\t\"}\n{\"pad\":\"x\"}\n{\"pad\":\"x\"", 2},
	{"kinds take turns", strings.Repeat(`{"kind":"a","pad":"1"}
{"kind":"b","n":2}
{"kind":"once"}
{"kind":"c"}
`, 3), 6},
	{"a name is repeated", `{"pad":"x","pad":"y"}
{"pad":"z","pad":"y"}
{"pad":"z","pad":"w"}`, 1},
}

func TestFrameGivesWhatParsingGives(t *testing.T) {
	for _, c := range frameCases {
		t.Run(c.name, func(t *testing.T) {
			if n := refills(t, c.lines); n != c.refills {
				t.Errorf("%d events were refilled, want %d", n, c.refills)
			}
		})
	}
}

func FuzzFrame(f *testing.F) {
	for _, c := range frameCases {
		f.Add(c.lines)
	}
	f.Fuzz(func(t *testing.T, lines string) { refills(t, lines) })
}
