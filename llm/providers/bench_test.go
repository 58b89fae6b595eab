package providers_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rein/rein/llm"
)

// These leave out sockets, which cost every wire the same.

func benchWires(b *testing.B, unit string, count int, body func(sample) string, run func(llm.Model)) {
	for _, format := range []string{"chat", "responses", "anthropic", "gemini"} {
		b.Run(format, func(b *testing.B) {
			m := offline(b, wires[format], canned(body(samples[format])))
			b.ReportAllocs()
			for b.Loop() {
				run(m)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/"+unit)
		})
	}
}

func drain(b *testing.B, m llm.Model, req *llm.Request) {
	for _, err := range m.Stream(b.Context(), req) {
		if err != nil {
			b.Error(err)
		}
	}
}

func deltas(n int) func(sample) string {
	return func(s sample) string { return s.begin + strings.Repeat(fmt.Sprintf(s.delta, " café"), n) + s.end }
}

func BenchmarkDelta(b *testing.B) {
	req := &llm.Request{Messages: []llm.Message{user("Hi")}}
	benchWires(b, "delta", 20000, deltas(20000), func(m llm.Model) { drain(b, m, req) })
}

// BenchmarkTurn grows a conversation by a call and a result of 4 KB each turn.
func BenchmarkTurn(b *testing.B) {
	for _, turns := range []int{3, 20, 200} {
		history := longHistory(turns)
		b.Run(fmt.Sprint(turns), func(b *testing.B) {
			benchWires(b, "turn", turns, deltas(20), func(m llm.Model) {
				req := &llm.Request{Instructions: record, Tools: lookup(), Memo: &llm.Memo{}}
				for i := range turns {
					req.Messages = history[:1+2*i]
					drain(b, m, req)
				}
			})
		})
	}
}
