package llmtest_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rein/rein/internal/testenv"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

var routes = map[string]string{
	"chat":      "/chat/completions",
	"responses": "/responses",
	"anthropic": "/messages",
	"gemini":    "/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
}

func always(turn llmtest.Turn) *llmtest.Model {
	return llmtest.Func(func(*llm.Request) llmtest.Turn { return turn })
}

func post(t testing.TB, server *llmtest.Server, wire, body string) (status int, answer string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+routes[wire], strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Anthropic-Version", "2023-06-01")
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return res.StatusCode, string(data)
}

func TestServerAcceptsWhatRealProvidersAccepted(t *testing.T) {
	root := testenv.Shared(t, "recordings")
	server := llmtest.NewServer(t, always(llmtest.Say("ok")))
	for wire := range routes {
		paths, _ := filepath.Glob(filepath.Join(root, wire, "*", "*request.json"))
		if len(paths) == 0 {
			t.Errorf("no %s requests in %s", wire, root)
		}
		for _, path := range paths {
			body, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			// Another server issued the signatures. They are checked after every other rule.
			if status, answer := post(t, server, wire, string(body)); status != http.StatusOK && !strings.Contains(answer, "signature") {
				t.Errorf("%s: %d %s", strings.TrimPrefix(path, root), status, answer)
			}
		}
	}
}
