package rein_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm/llmtest"
)

// The files under testdata/v1 stand for what users have stored. Never rewrite them.
func TestVersion1JournalOpensWholeAndGoesOn(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	st := rein.Stored{Store: journal.NewDir(dir), ID: "golden"}

	var types []string
	for _, line := range strings.Split(strings.TrimSpace(text(dir, "golden", "journal.jsonl")), "\n")[1:] {
		ev := must(rein.ParseEvent([]byte(line)))
		types = append(types, ev.Head().Type)
		var before, after map[string]any
		check(t, json.Unmarshal([]byte(line), &before))
		check(t, json.Unmarshal(must(json.Marshal(ev)), &after))
		for field, value := range before {
			if field != "media" { // a blob's name stands for its data
				equal(t, ev.Head().Type+"."+field, string(must(json.Marshal(after[field]))), string(must(json.Marshal(value))))
			}
		}
	}
	slices.Sort(types)
	equal(t, "types of entry", strings.Join(slices.Compact(types), " "), "asked changed compacted decided delegated end handoff input input_applied "+
		"input_cancelled interrupted message notice reply retry setup spent start tool_end tool_start turn_end turn_start workspace")
	snapshot := must(st.Snapshot(t.Context()))
	equal(t, "history", string(must(json.MarshalIndent(snapshot.Messages, "", " "))), text(filepath.Join(dir, "golden.messages.json")))
	equal(t, "wrapped events", len(only[*rein.Child](stored(t, st))) > 0, true)

	b := &rein.Agent{Name: "b", Model: llmtest.Script(say("paid")), Tools: toolsets(echo("pay"))}
	s := open(t, &rein.Agent{Name: "a", Handoffs: []*rein.Agent{b}}, "golden", &rein.Options{Store: st.Store})
	check(t, s.Decide(t.Context(), snapshot.Pending[0].ID, rein.Decision{Approve: true}))
	equal(t, "the approved call", last(results(must(s.Wait(t.Context(), "")).Messages)).Text, `{"sum":2}`)
}
