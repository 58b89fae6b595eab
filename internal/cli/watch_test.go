package cli_test

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	metricpb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/rein/rein/llm/llmtest"
)

// newTeamUser has a model that delegates, and a sub-agent that repeats some text.
func newTeamUser(t *testing.T, text string) *user {
	u := newUser(t, llmtest.Script(llmtest.Call("scout", `{"task":"look"}`), shellCall("echo '"+text+"'"), llmtest.Say(text), llmtest.Say("Done.")))
	u.write("team/scout.md", "---\ndescription: Looks.\ntools: shell\n---\nLook.")
	return u
}

func TestLogsIndentSubAgentsAndHoldNoKeyOrControlCharacter(t *testing.T) {
	t.Parallel()
	const key = "sk-test-0123456789"
	for _, format := range []string{"pretty", "JSON"} {
		u := newTeamUser(t, key+" \x1b[2J \u009b \u202e \x7f")
		u.env = append(u.env, "REIN_API_KEY="+key)
		out := u.rein(0, "run", "go", "--agents", "team", "--log-level", "trace", "--log-format", format)
		is(t, "answer", out.stdout, "Done.\n")
		has(t, out.stderr, "TRACE", "[redacted]", "tokens_per_second")
		lacks(t, out.stderr, key, "\x1b", "\u009b", "\u202e", "\x7f")
		if format == "pretty" {
			t.Log("\n" + out.stderr)
			has(t, out.stderr, " INFO  tool started tool=scout", " INFO    scout │ tool started tool=shell")
			continue
		}
		deep := 0
		for line := range strings.Lines(out.stderr) {
			var record struct{ Depth int }
			if err := json.Unmarshal([]byte(line), &record); err != nil {
				t.Fatalf("%v in %q", err, line)
			}
			deep = max(deep, record.Depth)
		}
		is(t, "depth", deep, 1)
	}
}

func TestLogFlagsFilterAndAreNotStored(t *testing.T) {
	t.Parallel()
	u := newUser(t, llmtest.Script(llmtest.Say("One."), llmtest.Say("Two.")))
	logs := u.rein(0, "run", "a private task", "--log-level", "INFO", "--session", "s").stderr
	has(t, logs, "run ended")
	lacks(t, logs, "private", "One.")
	lacks(t, u.rein(0, "resume", "s", "more").stderr, "run ended")
	has(t, u.rein(2, "run", "go", "--log-level", "loud").stderr, "--log-level", "debug")
	has(t, u.rein(2, "run", "go", "--log-format", "xml").stderr, "--log-format", "pretty")
}

// A collector takes OTLP over HTTP. A request has the same wire form as the data in it.
type collector struct {
	url     string
	mu      sync.Mutex
	raw     string
	spans   []*tracepb.Span
	metrics map[string]*metricpb.Metric
}

func newCollector(t *testing.T) *collector {
	c := &collector{metrics: map[string]*metricpb.Metric{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		c.raw += r.URL.Path + " " + r.Header.Get("X-Team") + " " + string(body)
		var traces tracepb.TracesData
		var metrics metricpb.MetricsData
		if err := proto.Unmarshal(body, map[string]proto.Message{"/v1/traces": &traces, "/v1/metrics": &metrics}[r.URL.Path]); err != nil {
			t.Error(err)
		}
		for _, resource := range traces.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				c.spans = append(c.spans, scope.Spans...)
			}
		}
		for _, resource := range metrics.ResourceMetrics {
			for _, scope := range resource.ScopeMetrics {
				for _, m := range scope.Metrics {
					c.metrics[m.Name] = m
				}
			}
		}
	}))
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// export runs a team with these variables, and returns what the collector had by the exit.
func export(t *testing.T, env ...string) (*collector, outcome) {
	u, c := newTeamUser(t, "confidential"), newCollector(t)
	u.env = append(append(u.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.url), env...)
	out := u.rein(0, "run", "go", "--agents", "team", "--json")
	c.mu.Lock()
	defer c.mu.Unlock()
	return &collector{raw: c.raw, spans: c.spans, metrics: c.metrics}, out
}

func TestSpansAndMetricsAreExportedByTheExit(t *testing.T) {
	t.Parallel()
	const traceID, caller = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	c, out := export(t, "OTEL_SERVICE_NAME=nightly", "OTEL_EXPORTER_OTLP_HEADERS=x-team=blue", "TRACEPARENT=00-"+traceID+"-"+caller+"-01")
	var tree func(parent, indent string) string
	tree = func(parent, indent string) (text string) {
		for _, span := range c.spans {
			if hex.EncodeToString(span.ParentSpanId) == parent && hex.EncodeToString(span.TraceId) == traceID {
				text += indent + span.Name + "\n" + tree(hex.EncodeToString(span.SpanId), indent+"  ")
			}
		}
		return text
	}
	is(t, "spans", tree(caller, ""), `invoke_agent rein
  chat test
  execute_tool scout
    invoke_agent scout
      chat test
      execute_tool shell
      chat test
  chat test
`)
	has(t, c.raw, "/v1/traces blue", "/v1/metrics blue", "nightly")
	lacks(t, c.raw, "confidential")
	tokens, usage := 0.0, out.end().Usage
	for _, point := range c.metrics["gen_ai.client.token.usage"].GetHistogram().GetDataPoints() {
		tokens += point.GetSum()
	}
	is(t, "tokens", int(tokens), usage.Input+usage.Output)
}

func TestTelemetryFollowsTheStandardVariables(t *testing.T) {
	t.Parallel()
	c, _ := export(t, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true", "OTEL_METRICS_EXPORTER=none")
	has(t, c.raw, "confidential")
	lacks(t, c.raw, "/v1/metrics")
	c, _ = export(t, "OTEL_TRACES_SAMPLER=always_off")
	is(t, "unsampled spans", len(c.spans), 0)
	c, _ = export(t, "OTEL_SDK_DISABLED=TRUE")
	is(t, "data", c.raw, "")
	c, out := export(t, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc")
	is(t, "data", c.raw, "")
	has(t, out.stderr, "http/protobuf")
}

func TestACollectorThatNeverAnswersFailsNoRun(t *testing.T) {
	t.Parallel()
	mute := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer mute.Close()
	_, out := export(t, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+mute.URL)
	has(t, out.stderr, "telemetry was not exported")
}
