package batch_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rein/rein/batch"
	"github.com/rein/rein/llm/llmtest"
)

func TestPrivateFilesReachNeitherTheModelNorTheCheckNorTheKey(t *testing.T) {
	dir, model := t.TempDir(), llmtest.Script(shellCall("cat data/.env data/*/* data/in.txt > seen.txt"), llmtest.Say("Done."))
	write(t, dir, "data/in.txt", "input ")
	write(t, dir, "tests/want.txt", "wanted")
	must(t, os.Symlink("nowhere", filepath.Join(dir, "data", "broken")))
	b := newBatch(t, model, numbered(1))
	withShell(t, b)
	b.Files = []string{filepath.Join(dir, "data")}
	b.Check = batch.Check{Command: `find "$REIN_INPUTS" "$REIN_OUTPUTS" tests -type f -exec cat {} +`, Files: []string{filepath.Join(dir, "tests")}}
	for _, secret := range []string{"old", "new"} {
		b.Agent.Private = []string{write(t, dir, "data/.env", secret), filepath.Dir(write(t, dir, "data/home/"+secret, secret)), write(t, dir, "tests/.env", secret)}
		is(t, "what the check found", one(t, b).Check.Output, "input input wanted")
	}
	is(t, "requests", len(model.Requests()), 2)
}

func TestAGlobThatCatchesTheExpectedAnswersIsRefused(t *testing.T) {
	b := newBatch(t, echo(), batch.ReadFile(write(t, t.TempDir(), "tasks.csv", "id,prompt,files,expected\na,Sum it.,*.csv,42\n")))
	withShell(t, b)
	refused(t, b, "line 2", "expected answers")
}

func TestAnAttemptResumesAfterAPrivateMatchOfItsGlobChanged(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "in.txt", "input")
	b := newBatch(t, llmtest.Script(down, llmtest.Say("ok")), numbered(1))
	withShell(t, b)
	b.Files, b.Retries, b.Agent.Limits.Retries = []string{filepath.Join(dir, "*.txt")}, -1, -1
	for _, want := range []batch.Outcome{batch.Infrastructure, batch.Completed} {
		b.Agent.Private = []string{write(t, dir, "keys.txt", string(want))}
		is(t, "outcome", one(t, b).Outcome, want)
	}
}

func TestATasksCheckFilesAreKeptFromTheModel(t *testing.T) {
	dir, model := t.TempDir(), llmtest.Script(shellCall("cat job/* job/*/* > seen.txt"), llmtest.Say("Done."))
	write(t, dir, "job/in.txt", "input ")
	write(t, dir, "job/gold-1.txt", "first ")
	write(t, dir, "job/answers/2.txt", "second")
	tasks := func(files string) *batch.Batch {
		b := newBatch(t, model, batch.ReadFile(write(t, dir, "tasks.csv",
			"id,prompt,files,check_files,check\na,Go,"+files+",job/gold-*;job/answers,cat $REIN_OUTPUTS/* gold-1.txt answers/*\n")))
		withShell(t, b)
		return b
	}
	is(t, "what the model and then the check saw", one(t, tasks("job")).Check.Output, "input first second")
	for _, named := range []string{"job/gold-1.txt", "job/answers"} {
		refused(t, tasks(named), "line 2", "kept from the model")
	}
}
