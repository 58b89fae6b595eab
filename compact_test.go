package rein_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func wantsSummary(req *llm.Request) bool {
	return strings.Contains(last(req.Messages).Text(), "write a summary")
}

func filler(bytes int) *rein.Tool {
	return tool("fill", rein.ReadOnly, func(context.Context) (any, error) { return strings.Repeat("data ", bytes/5), nil })
}

func picture() *llm.Media {
	var data bytes.Buffer
	_ = png.Encode(&data, image.NewGray(image.Rect(0, 0, 8, 8)))
	return &llm.Media{Data: data.Bytes()}
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestThousandTurnsFitASmallWindowInFlatMemory(t *testing.T) {
	t.Run("without a store", func(t *testing.T) { thousandTurns(t, nil) })
	t.Run("with a store", func(t *testing.T) {
		st := rein.Stored{Store: journal.NewDir(t.TempDir()), ID: "s"}
		res := thousandTurns(t, &rein.Options{Store: st.Store, Session: st.ID})
		equal(t, "results in the journal", len(only[*rein.ToolEnd](stored(t, st))), 2*999)
		equal(t, "the replayed history is the same", reflect.DeepEqual(must(st.Snapshot(t.Context())).Messages, res.Messages), true)
	})
}

func thousandTurns(t *testing.T, opts *rein.Options) *rein.Result {
	const task = "Count the sheep."
	turns, summaries, heap := 0, 0, map[int]uint64{}
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		texts := strings.Join(userTexts(req.Messages), "\n")
		if req.Messages[0].Text() != task || strings.Count(texts, "SUMMARY") > 1 {
			t.Errorf("turn %d lacks the task or has two summaries: %.300s", turns, texts)
		}
		if wantsSummary(req) {
			summaries++
			return say("SUMMARY of the work")
		}
		if turns++; turns == 200 || turns == 1000 {
			heap[turns] = heapInUse()
		}
		if turns == 1000 {
			return say("ok")
		}
		return say(strings.Repeat("musing ", 60)).Call("fill", `{}`).Call("fill", fmt.Sprintf(`{"text":%q}`, strings.Repeat("é", 1000)))
	})
	model.Facts.Window, model.Forget = 32_000, true
	agent := &rein.Agent{Model: model, Tools: toolsets(filler(3000)), Limits: rein.Limits{Turns: 2000}}
	res, err := agent.Run(t.Context(), task, opts)
	check(t, err)
	t.Logf("%d summaries; heap %d KB at turn 200, %d KB at turn 1000", summaries, heap[200]>>10, heap[1000]>>10)
	if summaries == 0 || summaries > 50 || heap[1000] > heap[200]+2<<20 {
		t.Error("want some summaries, and no growth")
	}
	return res
}

func TestSummaryRequestExtendsAnEarlierOneAndIsPaidFor(t *testing.T) {
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if wantsSummary(req) {
			return llmtest.Turn{Text: "So far, so good.", Usage: llm.Usage{CacheRead: 7, Input: 7}}
		}
		return say(strings.Repeat("musing ", 200)).Call("fill", `{}`)
	})
	agent := &rein.Agent{Model: model, Instructions: "Work.", Tools: toolsets(filler(10)), Limits: rein.Limits{Window: 4000, Turns: 12}}
	res, _ := agent.Run(t.Context(), "Go", nil)
	equal(t, "the summary's usage", res.Usage.CacheRead, 7)
	for i, req := range model.Requests() {
		if old := len(req.Messages) - 1; wantsSummary(req) {
			before, next := model.Requests()[i-1], model.Requests()[i+1]
			equal(t, "same prefix", req.Instructions == before.Instructions && reflect.DeepEqual(req.Tools, before.Tools) && reflect.DeepEqual(req.Messages[:old], before.Messages[:old]), true)
			equal(t, "messages whose reasoning is stale", next.Rebased, len(next.Messages))
		}
	}
}

func TestOldMediaIsClearedWithoutASummary(t *testing.T) {
	model := llmtest.Func(func(*llm.Request) llmtest.Turn { return say("I see it.") })
	s := open(t, &rein.Agent{Model: model, Limits: rein.Limits{Window: 10_000}}, "", nil)
	for range 20 {
		must(s.Wait(t.Context(), must(s.Send(t.Context(), rein.Input{Text: "Look", Media: []*llm.Media{picture()}})).Run))
	}
	equal(t, "requests", len(model.Requests()), 20)
	texts := userTexts(s.Snapshot().Messages)
	if removed := strings.Count(strings.Join(texts, ""), "Media removed"); removed < 15 || texts[0] != "Look" || last(texts) != "Look" {
		t.Errorf("%d pictures were removed, and the last message is %q", removed, last(texts))
	}
}

func TestOverflowFromTheProviderCompactsAndIsBounded(t *testing.T) {
	for _, hopeless := range []bool{false, true} {
		turns := 0
		model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
			size := 0
			for _, r := range results(req.Messages) {
				size += len(r.Text)
			}
			if size > 20_000 || hopeless && turns > 5 {
				return llmtest.Turn{Err: &llm.Error{Kind: llm.ErrContextOverflow}}
			} else if wantsSummary(req) || turns == 20 {
				return say("Enough.")
			}
			turns++
			return call("fill", `{}`)
		})
		_, err := (&rein.Agent{Model: model, Tools: toolsets(filler(3000))}).Run(t.Context(), "Go", nil)
		if (err != nil) != hopeless || hopeless && !errors.Is(err, llm.ErrContextOverflow) || len(model.Requests()) > 30 {
			t.Errorf("hopeless %v: got %v after %d requests", hopeless, err, len(model.Requests()))
		}
	}
}

func TestOneHugeTurnIsClippedToFit(t *testing.T) {
	model := llmtest.Script(call("fill", `{}`).Call("fill", `{}`).Call("fill", `{}`), say("ok"))
	model.Facts.Window = 8000
	equal(t, "text", must((&rein.Agent{Model: model, Tools: toolsets(filler(29_000))}).Run(t.Context(), "Go", nil)).Text, "ok")
}

func TestAnUnknownWindowIsPointedOutOnce(t *testing.T) {
	for window, want := range map[int]int{0: 1, 100_000: 0} {
		model := llmtest.Script(call("fill", `{}`), call("fill", `{}`), say("ok"))
		model.Facts.Window = window
		notices := 0
		for ev, err := range (&rein.Agent{Model: model, Tools: toolsets(filler(20_000))}).Stream(t.Context(), "Go", nil) {
			check(t, err)
			if notice, ok := ev.(*rein.Notice); ok && strings.Contains(notice.Text, "context window of llmtest/model is unknown") {
				notices++
			}
		}
		equal(t, fmt.Sprint("notices with a window of ", window), notices, want)
	}
}

func TestAModelThatWritesNoSummaryIsAskedAgainWithoutToolsAndPaidFor(t *testing.T) {
	for stubborn, want := range map[bool]rein.Stop{false: rein.Completed, true: rein.Failed} {
		turns, work := 0, say(strings.Repeat("musing ", 300)).Call("fill", `{}`)
		model := llmtest.Func(func(req *llm.Request) (turn llmtest.Turn) {
			if turn = work; wantsSummary(req) && req.ToolChoice.None && !stubborn {
				turn = say("SUMMARY")
			} else if turns++; turns > 20 && !wantsSummary(req) {
				turn = say("ok")
			}
			turn.Usage.Output = 1
			return turn
		})
		model.Facts.Window = 8000
		_, res := collect(t, &rein.Agent{Model: model, Tools: toolsets(filler(10))}, "Go", &rein.Options{Store: journal.NewMemory()})
		equal(t, "stop", res.Stop, want)
		equal(t, "requests that were counted", res.Usage.Output, len(model.Requests()))
		equal(t, "a summary was asked for", slices.ContainsFunc(model.Requests(), wantsSummary), true)
	}
}
