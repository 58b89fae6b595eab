package batch_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/batch"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

// goldenBatch made testdata/v1, where the provider was down for the second turn of
// the task "cut". That folder must never be made again: every release has to carry it on.
func goldenBatch(t *testing.T, dir string, answer func(*llm.Request) llmtest.Turn) (*batch.Batch, *llmtest.Model) {
	model := named("test/golden", answer)
	model.Facts.Price = &llm.Price{Input: 1, Output: 2}
	b := newBatch(t, model, tasks(
		batch.Task{ID: "Sum/1", Prompt: "2+2?", Expected: "4", Extra: map[string]string{"level": "easy"}, MaxTurns: 3, Temperature: new(0.5)},
		batch.Task{ID: "cut", Prompt: "Go"},
	))
	b.Dir, b.Concurrency, b.Retries, b.Labels, b.Sources = dir, 1, -1, map[string]string{"tools": "1"}, []string{write(t, t.TempDir(), "skill.md", "text")}
	b.Agent.Instructions, b.Agent.Limits, b.Agent.Policy.Deny = "Be brief.", rein.Limits{Retries: -1, Cost: 1}, []string{"shell"}
	return b, model
}

func TestAFolderOfVersion1IsCarriedOn(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	old := results(t, dir)
	is(t, "first", verdict(old[0])+" "+old[0].Answer+" "+old[0].Extra["level"], "passed 1 4 easy")
	is(t, "second", verdict(old[1])+" "+old[1].Error.Kind, "infrastructure server")

	b, model := goldenBatch(t, dir, func(*llm.Request) llmtest.Turn { return llmtest.Say("Done.") })
	_, all := run(t, b)
	first, _, _ := strings.Cut(read("testdata/v1/results.jsonl"), "\n")
	has(t, read(dir, "results.jsonl"), first)
	is(t, "resumed", all[1].Session+all[1].Answer, old[1].Session+"Done.")
	is(t, "requests, and results sent", [2]int{len(model.Requests()), len(toolResults(model.Requests()[0]))}, [2]int{1, 1})

	must(t, os.Remove(filepath.Join(dir, "results.jsonl")))
	run(t, b)
	has(t, read(dir, "results.jsonl"), first) // made again, byte for byte
}

func TestResultsCutAtAnyByteAreMadeWholeForFree(t *testing.T) {
	model := echo()
	b := newBatch(t, model, numbered(2))
	b.Concurrency = 1
	run(t, b)
	whole := read(b.Dir, "results.jsonl")
	end := strings.Index(whole, "\n")
	for _, content := range []string{"", whole[:1], whole[:40], whole[:end], whole[:end+1], whole[:end+5], whole[:len(whole)-2], whole[:end+1] + "\x00\x00", "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n\r\n")} {
		write(t, b.Dir, "results.jsonl", content)
		run(t, b)
		is(t, "results", read(b.Dir, "results.jsonl"), whole)
	}
	is(t, "requests", len(model.Requests()), 2)
}

func TestFilesThatAreNotOursAreLeftAlone(t *testing.T) {
	for _, c := range [][3]string{
		{"results.jsonl", `{"id":"mine"}`, "line 1: it was not written by a batch"},
		{"results.jsonl", `{"version":2,"id":7}`, "newer release"},
		{"results.jsonl", "{\"version\":1,\"id\n{\"version\":1}\n", "line 1"},
		{"report.html", "mine", "not a batch's"},
	} {
		b := newBatch(t, echo(), numbered(1))
		write(t, b.Dir, c[0], c[1])
		refused(t, b, c[2])
		refused(t, b, c[2])
		is(t, c[0], read(b.Dir, c[0]), c[1])
	}
}

func TestAnAttemptThatCannotBeMendedSaysHowToStartAfresh(t *testing.T) {
	b := newBatch(t, echo(), numbered(1))
	withShell(t, b)
	b.Retries = -1
	folder := filepath.Join(b.Dir, one(t, b).Folder)
	write(t, b.Dir, "results.jsonl", "")
	end := write(t, folder, "end.json", "{")
	has(t, one(t, b).Error.Message, "end.json", "afresh")
	must(t, os.Remove(end)) // and its workspace is gone
	has(t, one(t, b).Error.Message, "no longer exists", "afresh")
	must(t, os.RemoveAll(folder))
	is(t, "outcome", one(t, b).Outcome, batch.Completed)
}
