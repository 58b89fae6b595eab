package cli_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rein/rein/batch"
	"github.com/rein/rein/internal/pgtest"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

var batchTasks = flag.Int("batch-tasks", map[bool]int{true: 1000, false: 128}[os.Getenv("CI") != ""], "how many tasks the batch has that is killed")

func parrot() *llmtest.Model {
	return llmtest.Func(func(req *llm.Request) llmtest.Turn { return llmtest.Say(req.Messages[0].Text()) })
}

// batchResults reads out/results.jsonl, every line of which must be whole.
func (u *user) batchResults() (all []batch.Result) {
	u.t.Helper()
	for line := range strings.Lines(u.read("out/results.jsonl")) {
		var res batch.Result
		if err := json.Unmarshal([]byte(line), &res); err != nil {
			u.t.Fatalf("%v in %q", err, line)
		}
		all = append(all, res)
	}
	return all
}

func TestBatchComparesModelsOnASpreadsheet(t *testing.T) {
	u := newUser(t, parrot())
	u.write("tasks.csv", "\ufeffID;Prompt;Expected;Level\r\n;;;\r\na;red;red;1\r\nb\x1b[2J;blue;green;2\r\n")
	u.write("score.sh", `test "$REIN_ANSWER" = "$REIN_EXPECTED"`)
	args := []string{"batch", "tasks.csv", "--output", "out", "-m", "compatible/one", "-m", "compatible/two", "--price", "1,2", "--price", "0,0", "--check", "sh score.sh"}
	out := u.rein(0, args...)
	has(t, out.stdout, "compatible/one  50.0%  2", "compatible/two  50.0%  2")
	has(t, out.stderr, "4/4", "only copied to the results: Level", filepath.Join("out", "report.html"))
	lacks(t, out.stderr, "\x1b")
	has(t, u.read("out/results.jsonl"), `"id":"a"`, `"type":"end"`, `"stop":"completed"`, `"text":"red"`, `"usage":{`)
	for _, res := range u.batchResults() {
		is(t, "priced", *res.Cost > 0, res.Model == "compatible/one")
	}

	has(t, u.rein(0, append(args, "--concurrency", "9", "--retries", "0", "--max-turns", "30", "--max-total-cost", "5")...).stderr, "4 done before")
	is(t, "requests", len(u.model.Requests()), 4)

	out = u.rein(0, append(args, "--network", "--json")...)
	has(t, out.stderr, "4 results of other tasks, models, checks or settings moved")
	is(t, "requests, lines on stdout, results", [3]int{len(u.model.Requests()), strings.Count(out.stdout, "\n"), len(u.batchResults())}, [3]int{8, 4, 4})
}

func TestBatchNoticesAnEditedSkillAndStoresNoSecret(t *testing.T) {
	u := newUser(t, parrot())
	u.write("tasks.jsonl", `{"id":"a","prompt":"Go"}`)
	for _, text := range []string{"One.", "One.", "Two."} {
		u.write("skills/s/SKILL.md", "---\nname: s\ndescription: A skill.\n---\n"+text)
		u.rein(0, "batch", "tasks.jsonl", "-o", "out", "--skills", "skills", "--base-url", u.server.URL+"?key=hush")
	}
	is(t, "requests", len(u.model.Requests()), 2)
	lacks(t, u.read("out/results.jsonl")+u.read("out/report.html"), "hush")
}

func TestBatchRefusesBadInputBeforeSpending(t *testing.T) {
	u := newUser(t, parrot())
	u.write("good.csv", "id,prompt\na,Go\n")
	u.write("twice.csv", "id,prompt\na,Go\n\na,Again\n")
	for want, args := range map[string][]string{
		"twice.csv, line 4: an earlier task": {"twice.csv"},
		"absent.csv":                         {"absent.csv"},
		"--concurrency must be more than 0":  {"good.csv", "--concurrency", "0"},
		"needs a price":                      {"good.csv", "--max-total-cost", "1"},
		"once for each --model":              {"good.csv", "-m", "compatible/a", "-m", "compatible/b", "--price", "1,2"},
		"keys of several vendors":            {"good.csv", "-m", "openai/a", "-m", "anthropic/b", "--base-url", u.server.URL},
	} {
		has(t, u.rein(2, append([]string{"batch"}, args...)...).stderr, want)
	}
	is(t, "requests", len(u.model.Requests()), 0)
}

func TestBatchHaltsOnABadKey(t *testing.T) {
	u := newUser(t, llmtest.Func(func(*llm.Request) llmtest.Turn {
		return llmtest.Turn{Err: &llm.Error{Kind: llm.ErrAuth, Status: 401, Message: "wrong key"}}
	}))
	u.write("tasks.jsonl", numberedTasks(500))
	has(t, u.rein(1, "batch", "tasks.jsonl", "--concurrency", "2").stderr, "compatible/test stopped", "wrong key", "500 attempts to go")
	is(t, "at most a request for each place", len(u.model.Requests()) <= 2, true)
	has(t, u.read("tasks-results/report.html"), "wrong key")
}

func TestBatchHidesItsAnswersFromTheModel(t *testing.T) {
	u := newUser(t, llmtest.Script(shellCall("cat tasks.csv notes.txt out/attempts/*/attempt.json"), llmtest.Say("Done.")))
	u.write("tasks.csv", "id,prompt,expected\na,Go,swordfish\n")
	u.write("notes.txt", "visible")
	u.rein(0, "batch", "tasks.csv", "-o", "out", "--dir", ".")
	has(t, u.lastSent(), "visible")
	lacks(t, u.lastSent(), "swordfish")
}

func TestBatchChecksOnTheHostOnlyWhenAsked(t *testing.T) {
	u := newUser(t, parrot())
	u.write("tasks.csv", "id,prompt\na,Go\n")
	u.write("score.sh", `test "$JUDGE_KEY" = k`)
	u.env = append(u.env, "JUDGE_KEY=k")
	has(t, u.rein(0, "batch", "tasks.csv", "--check", "sh score.sh").stdout, " 0.0%")
	has(t, u.rein(0, "batch", "tasks.csv", "--check", "sh score.sh", "--check-on-host").stdout, "100.0%")
}

func TestBatchKeepsItsJournalsInPostgres(t *testing.T) {
	u, url := newUser(t, parrot()), pgtest.Start(t).URL
	u.write("tasks.jsonl", numberedTasks(2))
	u.rein(0, "batch", "tasks.jsonl", "-o", "out", "--store", url)
	res := u.batchResults()[0]
	has(t, u.rein(0, "show", res.Session, "--store", url).stdout, res.Answer)
	if _, err := os.Stat(filepath.Join(u.dir, "out", res.Folder, "sessions")); err == nil {
		t.Error("the attempt's folder has a journal too")
	}
}

func numberedTasks(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "{\"id\":\"t%d\",\"prompt\":\"t%[1]d\"}\n", i)
	}
	return text.String()
}

func TestKilledBatchEndsWithEveryResultAndNoSideEffectTwice(t *testing.T) {
	// In a shared folder the log outlives any workspace. In private ones, saving the outputs is killed too.
	t.Run("shared folder", func(t *testing.T) { killBatch(t, *batchTasks, true) })
	t.Run("private workspaces", func(t *testing.T) { killBatch(t, 64, false) })
}

func killBatch(t *testing.T, n int, shared bool) {
	const kills = 8
	var mu sync.Mutex
	rng, faults := rand.New(rand.NewPCG(8, 1)), 0
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		turn := shellCall("echo " + req.Messages[0].Text() + " >> log")
		if seen := toolResults(req); len(seen) > 0 {
			turn = llmtest.Say(map[bool]string{false: "ran", true: "unknown"}[strings.Contains(seen[0].Text, "unknown")])
		}
		mu.Lock()
		defer mu.Unlock()
		switch rng.IntN(30) {
		case 0:
			turn = llmtest.Turn{Err: &llm.Error{Kind: llm.ErrRateLimit, Status: 429, Transient: true}}
		case 1:
			turn = llmtest.Turn{Err: &llm.Error{Kind: llm.ErrServer, Status: 500, Transient: true}}
		case 2:
			turn.Cut = true
		default:
			return turn
		}
		faults++
		return turn
	})
	model.Forget = true
	u := newUser(t, model)
	u.write("tasks.jsonl", numberedTasks(n))
	u.write("work/log", "")
	args := []string{"batch", "tasks.jsonl", "--output", "out", "--concurrency", "16", "--allow", "shell", "--json", "--quiet"}
	if shared {
		args = append(args, "--dir", "work")
	}
	for i := range kills {
		cmd := u.command(args...)
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		for lines, left := bufio.NewScanner(stdout), n/(4*kills); left > 0 && lines.Scan(); left-- { //nolint:revive // it only counts
		}
		time.Sleep(time.Duration(i) * time.Millisecond)
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	u.rein(0, args...)

	all, effects, ids, unknown := u.batchResults(), map[string]int{}, map[string]bool{}, 0
	log := u.read("work/log")
	for _, res := range all {
		log += u.read(filepath.Join("out", res.Folder, "outputs", "log"))
	}
	for _, id := range strings.Fields(log) {
		effects[id]++
	}
	for _, res := range all {
		if ids[res.ID] = true; res.Answer == "unknown" {
			unknown++
		}
		if res.Outcome != batch.Completed || effects[res.ID] > 1 || res.Answer == "ran" && effects[res.ID] != 1 {
			t.Errorf("%s is %s, answered %q, with its side effect %d times", res.ID, res.Outcome, res.Answer, effects[res.ID])
		}
	}
	is(t, "results and tasks", [2]int{len(all), len(ids)}, [2]int{n, n})
	is(t, "only a kill leaves an effect unknown", unknown <= 16*kills, true)
	mu.Lock()
	defer mu.Unlock()
	t.Logf("%d results after %d kills and %d faults; %d calls were cut and not run again", len(all), kills, faults, unknown)
}

func TestBatchShowsWhatACheckThatNothingPassesSaid(t *testing.T) {
	u := newUser(t, parrot())
	u.write("tasks.csv", "id,prompt\na,red\nb,blue\n")
	has(t, u.rein(0, "batch", "tasks.csv", "-q", "--check", "echo No module named helper; exit 1").stderr, "No module named helper")
	lacks(t, u.rein(0, "batch", "tasks.csv", "-q", "--check", `echo not red; test "$REIN_ANSWER" = red`).stderr, "not red")
}

func TestResumeRefusesAnAttemptWhoseRulesItWouldDrop(t *testing.T) {
	u := newUser(t, parrot())
	u.write("tasks.csv", "id,prompt\na,red\n")
	store := pgtest.Start(t).URL
	u.rein(0, "batch", "tasks.csv", "-o", "out", "--deny", "shell", "--store", store)
	has(t, u.rein(2, "resume", u.batchResults()[0].Session, "Go on.", "--store", store).stderr, "run the batch again")
}

func TestBatchKeepsKeysAndAnswersOutOfGlobs(t *testing.T) {
	u := newUser(t, llmtest.Script(shellCall("grep -r . ."), llmtest.Say("Done.")))
	u.write("tasks.csv", "id,prompt,expected\na,Go,swordfish\n")
	u.write("data.csv", "visible")
	u.write("more/gold-1.txt", "swordfish")
	u.write("more/hint.txt", "a hint")
	u.write(".env", "OPENAI_API_KEY=sk-in-file\n")
	u.write(".rubric", "a rubric")
	u.rein(0, "batch", "tasks.csv", "-o", "out", "--allow", "shell", "-i", "*.csv", "-i", "more",
		"--check-file", "more/gold-*", "--check-file", ".*", "--check", "cat gold-1.txt .[a-z]*")
	has(t, u.lastSent(), "visible", "a hint")
	lacks(t, u.lastSent(), "swordfish")
	output := u.batchResults()[0].Check.Output
	has(t, output, "swordfish", "a rubric")
	lacks(t, output, "sk-in-")
}

func TestASharedFolderShowsNoTasksCheckFiles(t *testing.T) {
	u := newUser(t, llmtest.Script(llmtest.Call("read", `{"path":"gold.txt"}`).Call("read", `{"path":"in.txt"}`), llmtest.Say("ok")))
	u.write("work/gold.txt", "the right answer")
	u.write("work/in.txt", "the input")
	u.write("tasks.csv", "id,prompt,check_files\na,Go,work/gold.txt\n")
	u.rein(0, "batch", "tasks.csv", "--dir", "work")
	got := toolResults(u.model.Requests()[1])
	lacks(t, got[0].Text, "the right answer")
	has(t, got[1].Text, "the input")
}

func TestChecksGetAllTheirFilesBesideASharedFolder(t *testing.T) {
	u := newUser(t, llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if seen := toolResults(req); len(seen) > 0 {
			return llmtest.Say(seen[0].Text)
		}
		return llmtest.Call("grep", `{"pattern":"text"}`)
	}))
	for _, name := range []string{"in", "gold-1", "gold-2", "tests/a", "tests/b"} {
		u.write("work/"+name, "text of "+name+"\n")
	}
	u.stdin = strings.ReplaceAll("id,prompt,check_files,check\nglob,Go,@/gold-*,cat gold-1 gold-2\nfolder,Go,@/tests,cat tests/a tests/b\nfile,Go,@/tests/b,cat b\n", "@", filepath.Join(u.dir, "work"))
	u.write("tasks.csv", u.stdin)
	for _, file := range []string{"tasks.csv", "/dev/stdin"} {
		out := u.rein(0, "batch", file, "--dir", "work", "--json").stdout
		is(t, "passes with "+file, strings.Count(out, `"outcome":"passed"`), 3)
	}
	for _, req := range u.model.Requests() {
		for _, seen := range toolResults(req) {
			has(t, seen.Text, "text of in")
			lacks(t, seen.Text, "text of gold", "text of tests")
		}
	}
}
