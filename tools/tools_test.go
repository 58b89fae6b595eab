package tools_test

import (
	"fmt"
	"image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/llm/media"
	"github.com/rein/rein/sandbox/local"
	"github.com/rein/rein/tools"
	"github.com/rein/rein/tools/internal/tooltest"
	"github.com/rein/rein/tools/skills"
)

func fakeSearch(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"web":{"results":[{"title":"Population","url":"https://stats.test/","description":"In millions: <b>26.0</b>, 26.6, 27.2"}]}}`)
	}))
	t.Cleanup(server.Close)
	t.Setenv("BRAVE_BASE_URL", server.URL)
	t.Setenv("BRAVE_API_KEY", "test-key")
}

func TestTheChartTaskDeliversItsPicture(t *testing.T) {
	const python = "/usr/bin/python3"
	if err := exec.Command(python, "-c", "import matplotlib").Run(); err != nil {
		testenv.Missing(t, "this test needs matplotlib for %s", python)
	}
	box := &local.Provider{Root: t.TempDir()}
	if _, err := box.Detect(); err != nil {
		testenv.Missing(t, "this test needs a sandbox that confines: %v", err)
	}
	fakeSearch(t)

	// The script is the skill's own example, with the figures that the search gave.
	var results []*llm.Result
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		if last := req.Messages[len(req.Messages)-1]; last.Role == llm.Tool {
			results = append(results, last.Parts[0].Result)
		}
		call := func(tool string, args tooltest.Args) llmtest.Turn { return llmtest.Call(tool, tooltest.JSON(args)) }
		switch len(results) {
		case 0:
			return call("web_search", tooltest.Args{"query": "population of Australia"})
		case 1:
			return call("skill", tooltest.Args{"name": "data-analysis"})
		case 2:
			return call("read", tooltest.Args{"path": ".skills/data-analysis/reference/charts.md"})
		case 3:
			text := regexp.MustCompile(`(?m)^\d+\t`).ReplaceAllString(results[2].Text, "")
			return call("write", tooltest.Args{"path": "chart.py", "content": regexp.MustCompile("(?s)```python\n(.*)```").FindStringSubmatch(text)[1] + "print(sum(values))\n"})
		case 4:
			_, figures, _ := strings.Cut(results[0].Text, "millions: ")
			return call("edit", tooltest.Args{"path": "chart.py", "old": "4.1, 4.6, 5.2", "new": figures})
		case 5:
			return call("shell", tooltest.Args{"command": python + " chart.py"})
		case 6:
			return call("read", tooltest.Args{"path": "chart.png"})
		}
		return call("finish", tooltest.Args{"reason": "Charted.", "paths": []string{"chart.png"}})
	})
	agent := &rein.Agent{Model: model, Sandbox: box, Convert: media.Convert, Tools: append(tools.Default(), skills.Toolset{Dirs: []string{"../examples/skills"}})}
	out := t.TempDir()
	res, err := agent.Run(t.Context(), "Chart the population of Australia over the last 3 years.", &rein.Options{OutputDir: out})
	for _, result := range results {
		if result.IsError {
			t.Errorf("%s failed: %s", result.Name, result.Text)
		}
	}
	if err != nil || len(res.Files) != 1 || !strings.Contains(results[5].Text, "79.8") || len(results[6].Media) != 1 {
		t.Fatalf("got %+v, %v", res, err)
	}
	file, err := os.Open(filepath.Join(out, "chart.png"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	picture, err := png.Decode(file)
	if err != nil {
		t.Fatal(err)
	}
	if r, _, b, _ := picture.At(picture.Bounds().Dx()/2, picture.Bounds().Dy()/2).RGBA(); b < 2*r {
		t.Error("there is no blue bar in the middle of the chart")
	}
}

func TestTheDefaultSetLeavesRoomInASmallWindow(t *testing.T) {
	fakeSearch(t)
	agent := rein.Agent{Tools: tools.Default(), Sandbox: &local.Provider{Root: t.TempDir(), Dir: tooltest.Tree(t, map[string]string{"log": strings.Repeat("a line\n", 20_000)})}}
	agent.Limits.Window, agent.Policy.Sources = 16_000, []rein.Source{rein.SourceBuiltin}
	d := tooltest.Open(t, agent, nil)
	page := d.OK("read", tooltest.Args{"path": "log"})
	req := d.Model.Requests()[0]
	size, names := len(req.Instructions), ""
	for _, spec := range req.Tools {
		size, names = size+len(spec.Name)+len(spec.Description)+len(spec.Schema), names+spec.Name+" "
	}
	t.Logf("the tools take %d bytes, and a page %d", size, len(page))
	if size > 6000 || len(page) > 16_000 || !strings.Contains(names, "read write edit glob grep web_fetch web_search") || !strings.HasPrefix(names, "shell ") {
		t.Errorf("%s: too large, or one is missing", names)
	}
}
