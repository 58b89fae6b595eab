package examples_test

import (
	"context"
	"fmt"
	"image/png"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein/internal/pgtest"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
)

func TestEveryProgramIsInTheManualAndImportsNothingPrivate(t *testing.T) {
	programs, _ := filepath.Glob("*/main.go")
	for _, path := range programs {
		if !strings.Contains(read(t, "../docs/examples.md"), "(../examples/"+filepath.ToSlash(path)+")") {
			t.Errorf("docs/examples.md does not list %s", path)
		}
		if code := read(t, path); strings.Contains(code, "/internal/") || strings.Contains(code, "rein/examples") {
			t.Errorf("%s can't be copied alone", path)
		}
	}
}

func TestTheModelIsTheNamedOneOrThatOfTheFirstKey(t *testing.T) {
	matches(t, trial{model: llmtest.Script(say("By key."))}.run(t, "basics").stdout, `^By key\.\n$`)
	named := []string{"REIN_MODEL=compatible/any", "REIN_BASE_URL=" + llmtest.NewServer(t, llmtest.Script(say("By name."))).URL}
	matches(t, trial{model: llmtest.Script(), env: named}.run(t, "basics").stdout, `^By name\.\n$`)
	matches(t, trial{status: 1}.run(t, "basics").stderr, "set a vendor's API key or REIN_MODEL")
}

func TestFirstReportsTheWeather(t *testing.T) {
	tr := trial{model: llmtest.Script(call("weather", `{"city":"Oslo"}`), say("Yes."))}.run(t, "first")
	tr.saw(t, "raining in Oslo")
	matches(t, tr.stdout, `^Yes\.\n$`)
}

func TestBasicsGreetsTellsTheTimeAndCounts(t *testing.T) {
	born := func(days int) string {
		return fmt.Sprintf(`{"born":%q}`, time.Now().AddDate(-40, 0, days).Format(time.DateOnly))
	}
	turn := call("greet", `{"name":"Ada","language":"fr"}`).Call("greet", `{"name":"Bo"}`).
		Call("clock", `{"zone":"Asia/Tokyo"}`).Call("clock", `{"zone":"Mars"}`).
		Call("age", born(-3)).Call("age", born(3)).Call("age", `{"born":"2999-01-01"}`).Call("calc", `{"expression":"0.1+0.2"}`)
	trial{model: llmtest.Script(turn, say("Done."))}.run(t, "basics").saw(t,
		"^Bonjour, Ada!$", "^Hello, Bo!$", `day \d{4}-.*\+09:00$`, "^error: .*Mars", "^40$", "^39$", "^error: .*no past date", `^0\.3$`)
}

func TestTravelAsksBothServicesAndStreams(t *testing.T) {
	service := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RequestURI() {
		case "/forecast?current=temperature_2m%2Cprecipitation%2Cwind_speed_10m&latitude=59.9000&longitude=10.7000&temperature_unit=celsius":
			fmt.Fprint(w, `{"elevation":7,"current_units":{"temperature_2m":"°C"},"current":{"temperature_2m":-4.5}}`)
		case "/latest?base=EUR&symbols=NOK":
			fmt.Fprint(w, `{"amount":1,"base":"EUR","date":"2027-01-04","rates":{"NOK":11.5}}`)
		default:
			http.NotFound(w, r)
		}
	})
	turn := call("weather", `{"latitude":59.9,"longitude":10.7}`).
		Call("convert", `{"amount":200,"from":"eur","to":"nok"}`).Call("convert", `{"amount":1,"from":"EUR","to":"XXX"}`)
	tr := trial{model: llmtest.Script(turn, say("Take a coat.")), env: []string{"WEATHER_URL=" + service + "/forecast", "RATES_URL=" + service + "/latest"}}.run(t, "travel")
	tr.saw(t, `-4\.5.*°C`, `^2300\.00 NOK`, "^error: .*404")
	matches(t, tr.stdout, `^Take a coat\.\n$`)
	matches(t, tr.stderr, `weather \{.*59\.9`)
}

func TestSQLChangesOnlyWhatIsApproved(t *testing.T) {
	sql := func(tool, text string) llmtest.Turn { return call(tool, fmt.Sprintf(`{"sql":%q}`, text)) }
	trial{env: []string{"DATABASE_URL=" + pgtest.Start(t).URL}, stdin: "y\nn\n", model: llmtest.Script(
		sql("change", "CREATE TABLE sales AS SELECT n, NULL AS note FROM generate_series(1, 150) n"),
		sql("change", "DELETE FROM sales"),
		sql("query", "DELETE FROM sales"),
		sql("query", "COMMIT; DELETE FROM sales"),
		sql("query", "SELECT sum(n), max(note) FROM sales"),
		sql("query", "SELECT n FROM sales ORDER BY n"),
		say("Done."),
	)}.run(t, "sql").saw(t, "^SELECT 150$", "^error: ", "^error: .*read-only", "^error: .*multiple commands",
		`^\{"columns":\["sum","max"\],"rows":\[\["11325",null\]\]\}$`, `\["100"\]\],"more_rows_left_out":true`)
}

func TestFilesChangesItsFolderAndShowsTheDiff(t *testing.T) {
	dir := folder(t, "todo.txt", "buy mlik\n", ".env", "KEY=secret\n")
	tr := trial{model: llmtest.Script(
		call("read", `{"path":"todo.txt"}`).Call("read", `{"path":".env"}`),
		call("edit", `{"path":"todo.txt","old":"mlik","new":"milk"}`).Call("write", `{"path":"done.txt","content":"spelling"}`),
		say("Mended."),
	)}.run(t, "files", dir, "Fix the spelling.")
	tr.saw(t, "buy mlik", "^error: ", "todo.txt", "done.txt")
	matches(t, read(t, dir, "todo.txt")+read(t, dir, "done.txt"), "^buy milk\nspelling$")
	matches(t, tr.stdout, `-buy mlik\n\+buy milk\n.*\nMended\.\n$`)
}

func TestGitHubSendsItsTokenAndStopsIfItIsRefused(t *testing.T) {
	const repo = `{"full_name":"ada/engine","description":null,"stargazers_count":1843,"node_id":"unwanted"}`
	api := "GITHUB_API_URL=" + serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer right":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.RequestURI() == "/search/repositories?q=c%2B%2B+%26+gears&per_page=5":
			fmt.Fprint(w, `{"items":[`+repo+`]}`)
		case r.URL.Path == "/repos/ada/engine":
			fmt.Fprint(w, repo)
		default:
			http.NotFound(w, r)
		}
	})
	turn := call("search_repositories", `{"query":"c++ & gears"}`).
		Call("get_repository", `{"owner":"ada","repo":"engine"}`).Call("get_repository", `{"owner":"ada","repo":"loom"}`)
	trial{model: llmtest.Script(turn, say("Done.")), env: []string{api, "GITHUB_TOKEN=right"}}.run(t, "github").
		saw(t, `^\[\{"full_name":"ada/engine"`, `"stargazers_count":1843,"html_url":""\}$`, "^error: .*search_repositories")
	refused := trial{model: llmtest.Script(turn), env: []string{api, "GITHUB_TOKEN=wrong"}, status: 1}.run(t, "github")
	matches(t, refused.stderr, "refused GITHUB_TOKEN")
}

func TestPreferencesLastThroughTheConversationAndReachTheProgram(t *testing.T) {
	tr := trial{stdin: "I like it dark.\n\nWhat do I like?\n", model: llmtest.Script(
		call("save_preference", `{"key":"theme","value":"dark"}`), say("Noted."), call("list_preferences", `{}`), say("Dark and metric."),
	)}.run(t, "preferences")
	tr.saw(t, "Saved", `^\{"theme":"dark","units":"metric"\}$`)
	matches(t, tr.model.Requests()[0].Instructions, "preferences of Ada")
	matches(t, tr.stdout, `^Noted\.\nDark and metric\.\nmap\[theme:dark units:metric\]\n$`)
}

func TestResearchPassesTheBotsFiguresToTheProgrammer(t *testing.T) {
	needsPython(t, "pass")
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		seen, role := results(req), req.Instructions
		switch coordinator := strings.Contains(role, "delegate"); {
		case coordinator && len(seen) == 0:
			return call("researcher", `{"task":"Find the population."}`)
		case coordinator && len(seen) == 1:
			_, figures, _ := strings.Cut(seen[0], "thousands: ")
			return call("programmer", fmt.Sprintf(`{"task":%q}`, figures))
		case len(seen) > 0:
			return say(seen[len(seen)-1])
		case strings.Contains(role, "Search before"):
			return call("web_search", `{"query":"population"}`)
		}
		return python("print(sum([" + req.Messages[0].Text() + "]))")
	})
	tr := trial{model: model, env: brave(t)}.run(t, "research")
	tr.saw(t, "https://stats.test/", "^1149")
	matches(t, tr.stdout, "^1149")
	matches(t, tr.stderr, "agent=researcher.*agent=programmer")
}

func TestReviewChangesNothingAndFailsOnAnError(t *testing.T) {
	dir := folder(t, "half.go", "func half(n int) int { return n / 0 }\n")
	const report = `{"summary":"One bug.","findings":[{"file":"half.go","line":1,"severity":%q,"problem":"Divides by zero."}]}`
	tr := trial{status: 1, model: llmtest.Script(
		call("read", `{"path":"half.go"}`), call("edit", `{"path":"half.go","old":"0","new":"2"}`),
		say(fmt.Sprintf(report, "dire")), say(fmt.Sprintf(report, "error")),
	)}.run(t, "review", dir)
	tr.saw(t, "n / 0", "^error: ")
	matches(t, read(t, dir, "half.go"), "n / 0")
	matches(t, tr.stdout, `^half\.go:1: error: Divides by zero\.\nOne bug\.\n$`)
	trial{model: llmtest.Script(say(fmt.Sprintf(report, "note")))}.run(t, "review", dir)
}

func TestCSVLoadsItsSkillAndDeliversTheTotal(t *testing.T) {
	needsPython(t, "import csv")
	table, out := filepath.Join(folder(t, "sales.csv", "region,units\nNorth,40\nSouth,2\n"), "sales.csv"), t.TempDir()
	tr := trial{dir: "..", model: llmtest.Script(
		call("skill", `{"name":"data-analysis"}`),
		python("import csv\nprint(sum(int(r['units']) for r in csv.DictReader(open('sales.csv'))), file=open('total.txt', 'w'))"),
		call("finish", `{"reason":"Totalled.","paths":["total.txt"]}`),
	)}.run(t, "csv", "-table", table, "-out", out, "Total the units.")
	tr.saw(t, "# Data analysis", "")
	matches(t, read(t, out, "total.txt"), "^42\n$")
	matches(t, tr.stdout, `^Totalled\.\n.*total\.txt\n$`)
}

func TestChartDrawsWhatTheSearchFound(t *testing.T) {
	needsPython(t, "import matplotlib")
	model := llmtest.Func(func(req *llm.Request) llmtest.Turn {
		switch seen := results(req); len(seen) {
		case 0:
			return call("web_search", `{"query":"population of Iceland"}`)
		case 1:
			_, figures, _ := strings.Cut(seen[0], "thousands: ")
			return python("import matplotlib.pyplot as p\nv = [" + figures + "]\np.plot(v)\np.savefig('chart.png')\nprint(max(v))")
		}
		return call("finish", `{"reason":"Drawn.","paths":["chart.png"]}`)
	})
	tr := trial{model: model, env: brave(t), dir: t.TempDir()}.run(t, "chart")
	tr.saw(t, "Census", "389")
	if _, err := png.Decode(strings.NewReader(read(t, tr.dir, "out", "chart.png"))); err != nil {
		t.Error(err)
	}
}

func TestSupabaseConnectsReadOnlyAndOffersTwoTools(t *testing.T) {
	server := sdk.NewServer(&sdk.Implementation{Name: "supabase", Version: "1"}, nil)
	for _, name := range []string{"list_tables", "execute_sql", "apply_migration"} {
		sdk.AddTool(server, &sdk.Tool{Name: name}, func(_ context.Context, _ *sdk.CallToolRequest, args map[string]any) (*sdk.CallToolResult, any, error) {
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: fmt.Sprint(name, " ", args)}}}, nil, nil
		})
	}
	handler := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil)
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		matches(t, r.Header.Get("Authorization")+" "+r.URL.RawQuery, "^Bearer a-token read_only=true&project_ref=abc$")
		handler.ServeHTTP(w, r)
	})
	turn := call("supabase__list_tables", `{}`).Call("supabase__execute_sql", `{"query":"SELECT 1"}`).Call("supabase__apply_migration", `{}`)
	trial{model: llmtest.Script(turn, say("Done.")), env: []string{"SUPABASE_MCP_URL=" + address, "SUPABASE_PROJECT_REF=abc", "SUPABASE_ACCESS_TOKEN=a-token"}}.
		run(t, "supabase").saw(t, "^list_tables", "^execute_sql.*SELECT 1", "^error: ")
}

func TestDepsFindsLooseAndRepeatedDependencies(t *testing.T) {
	dir := folder(t, "package.json", "\ufeff"+`{"dependencies":{"a":"1.2.3","b":"^2.0.0"},"devDependencies":{"a":"1.2.3","c":"latest"}}`+"\r\n")
	tr := trial{dir: dir, model: llmtest.Script(call("project__analyse_dependencies", `{}`), say("Pin b and c."))}.run(t, "deps", "package.json")
	tr.saw(t, `"not_pinned":\["b","c"\]`)
	tr.saw(t, `"listed_twice":\["a"\]`)
}
