package files_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/tools/internal/tooltest"
)

func TestGlobFindsFilesAsAModelMeansThem(t *testing.T) {
	d, dir := open(t, tree{"a.go": "", "src/b.go": "", "src/c.ts": "", "src/x/d.go": "", ".env": "", ".git/e.go": "", "build/f.go": "", "g.log": "", ".gitignore": "\ufeffbuild/\r\n*.log\r\n"})
	dir, _ = filepath.EvalSymlinks(dir)
	for pattern, want := range (tree{
		"*.go": "a.go src/b.go src/x/d.go", "**/*.go": "a.go src/b.go src/x/d.go", "src/*.{go,ts}": "src/b.go src/c.ts", "src/**/*.go": "src/b.go src/x/d.go",
		"./src/x/": "src/x/d.go", dir + "/src/*.ts": "src/c.ts", ".e*": ".env", "build/*": "build/f.go", "*/x/*": "src/x/d.go",
	}) {
		d.Is("glob", args{"pattern": pattern}, strings.ReplaceAll(want, " ", "\n"))
	}
	d.Is("glob", args{"pattern": "x/*.go", "path": "src"}, "src/x/d.go")
	d.Is("glob", args{"pattern": "*.log"}, "No file matches.\n[What .gitignore lists was skipped: set ignored to include it.]")
	d.Is("glob", args{"pattern": "*.log", "ignored": true}, "g.log")
	d.Fails("glob", args{"pattern": "[a"}, "not a glob")
	d.Fails("glob", args{"pattern": "../*"}, "inside the workspace")
}

func TestIgnoredFilesAreThoseThatGitIgnores(t *testing.T) {
	git := testenv.Program(t, "git")
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	content := tree{}
	for round := range 40 {
		top := fmt.Sprintf("r%d/", round)
		for range 20 {
			content[top+pick("", "a/", "b/", "a/b/", "a/b/a/")+pick("x.o", "y.o", "x.c", "{z}", "#h", "s ", "!n")] = ""
		}
		for range 5 {
			content[top+pick("", "", "a/")+".gitignore"] += pick("", "", "", "!") + pick("", "", "/", "a/", "**/", "*/", "a/**/") +
				pick("*.o", "x.*", "a", "b", "b/", "b/**", "*", "*/", "?.c", "[xy].o", "[!x].o", "{z}", `\#h`, "#h", `s\ `, "x.c  ", `\!n`) + "\n"
		}
	}
	d, dir := open(t, content)
	out, err := exec.Command("sh", "-c", `cd "$1" && "$0" init -q && "$0" -c core.excludesFile= ls-files -oz --exclude-standard`, git, dir).Output()
	if err != nil {
		t.Fatal(err)
	}
	want, got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"), strings.Split(d.OK("glob", args{"pattern": "*"}), "\n")
	for name := range content {
		if top, _, _ := strings.Cut(name, "/"); slices.Contains(want, name) != slices.Contains(got, name) {
			t.Errorf("git lists %q: %v, under %q and %q", name, slices.Contains(want, name), content[top+"/.gitignore"], content[top+"/a/.gitignore"])
		}
	}
}

func TestGrepReportsLinesInOrder(t *testing.T) {
	big := strings.Repeat("filler filler\n", 50_000) + "Needle\n" + strings.Repeat("x", 300_000) + "needle" + strings.Repeat("y", 500)
	d, _ := open(t, tree{"b.txt": "one\nneedle needle\n", "a/c.py": "needle", "big": big, "bin": "needle\x00", "skip": "needle", ".gitignore": "skip"})
	d.Is("grep", args{"pattern": "needle", "ignore_case": true},
		"a/c.py:1:needle\nb.txt:2:needle needle\nbig:50001:Needle\nbig:50002:…"+strings.Repeat("x", 100)+"needle"+strings.Repeat("y", 194)+"…")
	d.Is("grep", args{"pattern": "needle", "glob": "*.py"}, "a/c.py:1:needle")
	d.Is("grep", args{"pattern": "needle", "path": "skip"}, "skip:1:needle")
	d.Is("grep", args{"pattern": "needle", "path": "bin"}, "No matches.\n[1 binary files were not searched. For a PDF or an Office file, use read.]")
	d.Fails("grep", args{"pattern": "f("}, "special characters")
}

func TestTooManyResultsGiveTheFirstPage(t *testing.T) {
	content, names, lines := tree{}, "", ""
	for i := range 600 {
		name := fmt.Sprintf("d%d/f%03d", i/300, i)
		content[name], names, lines = "hit\n", names+name+"\n", lines+name+":1:hit\n"
	}
	agent := agentIn(t, tooltest.Tree(t, content))
	agent.Limits.ResultBytes = 1000
	d := tooltest.Open(t, agent, nil)
	if text, note, _ := strings.Cut(d.OK("glob", args{"pattern": "*"}), "["); len(text) < 500 || !strings.HasPrefix(names, text) || !strings.HasPrefix(note, "600 files") {
		t.Errorf("glob gave %s[%s", text, note)
	}
	if text, note, _ := strings.Cut(d.OK("grep", args{"pattern": "hit"}), "["); len(text) < 500 || !strings.HasPrefix(lines, text) || !strings.Contains(note, "more matches") {
		t.Errorf("grep gave %s[%s", text, note)
	}
}

// BenchmarkSearch compares whole calls through the loop with ripgrep, on 50,000 files of about 4 KB.
func BenchmarkSearch(b *testing.B) {
	rg := testenv.Program(b, "rg")
	dir, random := b.TempDir(), rand.New(rand.NewPCG(5, 6))
	words := strings.Fields("func return if err != nil { } := string ctx Context value name for range int 0 1 42 type struct // the a of Error")
	for i := range 50_000 {
		var text strings.Builder
		for range 200 + random.IntN(1500) {
			text.WriteString(words[random.IntN(len(words))] + " \n        "[random.IntN(8):][:1])
		}
		name := fmt.Sprintf("p%d/q%d/r%d/f%d.go", i/5000, i/250%20, i/25%10, i)
		if i%1000 == 0 {
			text.WriteString("\nfunc needleHandler() // 555-0100\n")
			name += ".md"
		}
		_ = os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755)
		put(b, dir, name, text.String())
	}
	put(b, dir, ".gitignore", "*.o\nnode_modules/\n/build\n*.py[co]\n.cache/**\n")
	for _, c := range []struct {
		name, tool, pattern string
		flags               []string
	}{
		{"glob", "glob", "*.md", []string{"--files", "-g"}},
		{"literal", "grep", "needleHandler", nil},
		{"caseless", "grep", "(?i)NEEDLE", nil},
		{"either", "grep", "needle|haystack|TODO", nil},
		{"regexp", "grep", `func \w+Handler\(`, nil},
		{"digits", "grep", `\d{3}-\d{4}`, nil},
		{"classes", "grep", `[a-z]{6}[A-Z][a-z]+`, nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			d := tooltest.Open(b, agentIn(b, dir), nil)
			var ours, theirs time.Duration
			for b.Loop() { // in turns, so that other load meets both
				start := time.Now()
				got := d.OK(c.tool, args{"pattern": c.pattern})
				ours, start = ours+time.Since(start), time.Now()
				out, err := exec.Command(rg, slices.Concat([]string{"-n", "--no-require-git"}, c.flags, []string{c.pattern, dir})...).Output()
				if theirs += time.Since(start); err != nil || strings.Count(string(out), "\n") != 50 || strings.Count(got, "\n") != 49 {
					b.Fatal(err, got, string(out))
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(ours.Milliseconds())/float64(b.N), "ms")
			b.ReportMetric(float64(ours)/float64(theirs), "x-ripgrep")
		})
	}
}

func TestGrepTakesPatternsAndLinesOfAnyShape(t *testing.T) {
	noise := make([]byte, 40_000) // enough to use up the states of the quick search
	random := rand.New(rand.NewPCG(1, 2))
	for i := range noise {
		noise[i] = "ab"[random.IntN(2)]
	}
	d, _ := open(t, tree{"a/src/é": "é\n", "noise": string(noise) + "\nabbbbbbbbbbbbbbc\n", "long": strings.Repeat("x", 20<<20) + "\nneedle\n"})
	d.Is("grep", args{"pattern": `[^\s\S]`, "path": "a"}, "No matches.")
	d.Is("grep", args{"pattern": "[ac][ab]{14}[cd]", "path": "noise"}, "noise:2:abbbbbbbbbbbbbbc")
	d.Is("grep", args{"pattern": "needle"}, "long:2:needle")
	d.Is("glob", args{"pattern": "**/src/*"}, "a/src/é")
}
