package batch_test

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/rein/rein/batch"
)

// parse returns a file's tasks as JSON, up to its error.
func parse(t testing.TB, dir, content string) (string, error) {
	var all []batch.Task
	for task, err := range batch.ReadFile(write(t, dir, "tasks.txt", content)) {
		if err != nil {
			return "", err
		}
		all = append(all, task)
	}
	return asJSON(all), nil
}

func asJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func TestFilesAsPeopleSaveThemGiveTheSameTasks(t *testing.T) {
	dir := t.TempDir()
	want := asJSON([]batch.Task{
		{ID: "1", Prompt: "Say \"é\",\nthen; stop", Files: []string{filepath.Join(dir, "a.txt"), filepath.Join(dir, "b c.txt")}, Extra: map[string]string{"level": "3"}},
		{ID: "b", Prompt: "Go", MaxTime: 90 * time.Second, Temperature: new(0.5)},
	})
	const clean = "id,prompt,files,max_time,temperature,level\n1,\"Say \"\"é\"\",\nthen; stop\",a.txt;b c.txt,,,3\nb,Go,,90s,0.5,\n"
	const lines = `{"id":1,"prompt":"Say \"é\",\nthen; stop","files":["a.txt","b c.txt"],"level":3}` + "\n" + `{"ID":"b","Prompt":"Go","maxTime":"90s","temperature":0.5,"files":null}`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, content := range map[string]string{
		"clean": clean, "BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"), "UTF-16": utf16,
		"empty rows and a title": "\nMy tasks,,\n,,,\n" + strings.Replace(clean, "\nb,", "\n,,,,,\n\n \nb,", 1) + ",,,,,",
		"semicolons":             "sep=;\n ID ;Prompt;Files;Max Time;TEMPERATURE;level;\n1;\"Say \"\"é\"\",\nthen; stop\";\"a.txt; b c.txt\";;;3;\nb ;Go;;90S;0,5\n",
		"tabs and row numbers":   "\tid\tprompt\tfiles\tmax-time\ttemperature\tlevel\n0\t1\t\"Say \"\"é\"\",\nthen; stop\"\t\"a.txt\nb c.txt\"\t\t\t3\n1\tb\tGo\t\t90s\t.5\t\n",
		"a list in a cell":       strings.Replace(clean, "a.txt;b c.txt", `"[""a.txt"", ""b c.txt""]"`, 1),
		"JSON Lines":             lines, "JSON Lines from Windows": "\ufeff\r\n" + strings.ReplaceAll(lines, "\n", "\r\n\r\n\ufeff"),
	} {
		got, err := parse(t, dir, content)
		is(t, name+": error", err, nil)
		is(t, name, got, want)
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	for content, want := range map[string]string{
		"id,task\n1,Go\n":                        "line 1: no header",
		"\nprompt\nGo\n":                         "line 2: the header has no column named id",
		"id,prompt\n1,\"a\nb\"\n\n2,\n":          "line 5: the prompt is missing",
		"id,prompt\n1,Go, then stop\n":           `line 2: column 3 has "then stop" and no name`,
		"id,prompt\n1,Go\n2,\"Go\n3,Go\n":        "line 3: a quote",
		"id,prompt\n1,caf\xe9\n":                 "line 2: it is not UTF-8",
		"id,prompt,Prompt\n1,a,b\n":              `line 2: "Prompt" is given twice`,
		"id;prompt;max_cost\n1;Go;1,000\n":       `line 2: max_cost is "1,000"`,
		"id;prompt;max_tokens\n1;Go;1.000\n":     `line 2: max_tokens is "1.000"`,
		"id,prompt,max_time\n1,Go,90\n":          "with its unit",
		"id,prompt,max_cost\n1,Go,NaN\n":         "line 2: a limit",
		"id,prompt,effort\n1,Go,lots\n":          "must be one of",
		"id,prompt,model\n1,Go,x\n":              "every model",
		`{"id":1,"prompt":"a"}` + "\n{\"id\":2,": "line 2: each line must be one JSON object",
		`{"id":1,"prompt":["a"]}`:                "write it as text",
		`{"prompt":"a"}`:                         "line 1: the id is missing",
		`[{"id":1,"prompt":"a"}]`:                "JSON array",
		"PK\x03\x04\xff":                         "save the sheet as CSV",

		"id,prompt\n1,\"" + strings.Repeat(strings.Repeat("x", 999)+"\n", 17_000): "line 2: the task is over 16 MB",
		"\n{" + strings.Repeat("x", 17<<20):                                       "line 2: the task is over 16 MB",
	} {
		_, err := parse(t, t.TempDir(), content)
		has(t, fmt.Sprint(err), "tasks.txt, ", want)
	}
}

func TestAnyTextSurvivesATable(t *testing.T) {
	dir := t.TempDir()
	text := rapid.StringMatching(`[a-z"',;=é{\[]([a-z"',;\t\n é]{0,12}[a-z"',;])?`)
	rapid.Check(t, func(r *rapid.T) {
		var file strings.Builder
		var want []batch.Task
		out := csv.NewWriter(&file)
		out.Comma, out.UseCRLF = rapid.SampledFrom([]rune(",;\t")).Draw(r, "comma"), rapid.Bool().Draw(r, "crlf")
		_ = out.Write([]string{"prompt", "id"})
		for range rapid.IntRange(1, 5).Draw(r, "rows") {
			task := batch.Task{ID: text.Draw(r, "id"), Prompt: text.Draw(r, "prompt")}
			want, _ = append(want, task), out.Write([]string{task.Prompt, task.ID})
		}
		out.Flush()
		if got, err := parse(t, dir, file.String()); err != nil || got != asJSON(want) {
			r.Fatalf("%q gave %s, %v", file.String(), got, err)
		}
	})
}

func FuzzReadFile(f *testing.F) {
	f.Add("id;prompt;max_cost\r1;\"a\r\nb\";0,5\n")
	f.Add(`{"id":1,"prompt":"a","files":["b"],"x":{}}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		for task, err := range batch.ReadFile(write(t, dir, "tasks", content)) {
			if err != nil {
				has(t, err.Error(), ", line ")
			} else if task.ID == "" || task.Prompt == "" || asJSON(task) == "" {
				t.Errorf("a bad task was let through: %+v", task)
			}
		}
	})
}

func TestARowSetsItsOwnInstructionsAndLimits(t *testing.T) {
	got, err := parse(t, t.TempDir(), "id,prompt,instructions,max_turns,max_output_tokens,max_cost\na,Go,Be brief.,3.0,100,$0.5\n")
	must(t, err)
	is(t, "the task", got, asJSON([]batch.Task{{ID: "a", Prompt: "Go", Instructions: "Be brief.", MaxTurns: 3, MaxOutputTokens: 100, MaxCost: 0.5}}))
}
