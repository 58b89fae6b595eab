package providers_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/providers"
)

// setKeys gives each variable its own name as its key, and unsets the base URLs.
func setKeys(t *testing.T) {
	for _, v := range providers.Vendors() {
		t.Setenv(v.BaseURLVar, "")
		for _, name := range v.KeyVars {
			t.Setenv(name, "key-"+name)
		}
	}
}

// intercept returns where a request would go and with what headers. It opens no socket.
func intercept(t *testing.T, name string, opts llm.Options) (seen string) {
	t.Helper()
	opts.Client = &http.Client{Transport: transport(func(r *http.Request) (*http.Response, error) {
		seen = fmt.Sprint(r.URL, " ", r.Header)
		return canned("").RoundTrip(r)
	})}
	m, err := providers.New(name, &opts)
	if err != nil {
		t.Fatal(err)
	}
	ask(t, m, nil)
	return seen
}

func TestEachKeyGoesToItsOwnVendor(t *testing.T) {
	setKeys(t)
	token := func(context.Context) (string, error) { return "oauth", nil }
	for _, c := range []struct {
		name string
		opts llm.Options
		want []string
	}{
		{"openai/m", llm.Options{}, []string{"https://api.openai.com/v1/responses ", "Bearer key-OPENAI_API_KEY"}},
		{"anthropic/m", llm.Options{}, []string{"https://api.anthropic.com/v1/messages ", "X-Api-Key:[key-ANTHROPIC_API_KEY]", "Version:[2023-06-01]", "!Bearer"}},
		{"gemini/models/m", llm.Options{}, []string{"googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse ", "X-Goog-Api-Key:[key-GOOGLE_API_KEY]"}},
		{"mistral/m", llm.Options{}, []string{"https://api.mistral.ai/v1/chat/completions ", "key-MISTRAL"}},
		{"azure/m", llm.Options{BaseURL: "https://mine.invalid/openai/v1?api-version=1"}, []string{"/openai/v1/chat/completions?api-version=1 ", "Api-Key:[key-AZURE"}},
		{"compatible/m", llm.Options{BaseURL: "https://mine.invalid/v1/"}, []string{"/v1/chat/completions ", "key-REIN_API_KEY", "!OPENAI"}},
		{"openai/m", llm.Options{BaseURL: "https://openrouter.ai/api/v1"}, []string{"/api/v1/responses ", "key-OPENROUTER", "!OPENAI"}},
		{"anthropic/m", llm.Options{BaseURL: "https://api.deepseek.com/anthropic/v1"}, []string{"key-DEEPSEEK", "!ANTHROPIC"}},
		{"anthropic/m", llm.Options{Header: http.Header{"anthropic-version": {"2026-10-21"}, "authorization": {"Bearer mine"}}}, []string{"Version:[2026-10-21]", "Bearer mine", "!key-"}},
		{"anthropic/m", llm.Options{BaseURL: "https://mine.invalid/publishers/anthropic", Token: token}, []string{"/models/m:streamRawPredict ", "Bearer oauth", "!key-", "!Anthropic-Version"}},
		{"gemini/m", llm.Options{BaseURL: "https://mine.invalid/publishers/google", Token: token}, []string{"Bearer oauth", "!key-"}},
	} {
		has(t, intercept(t, c.name, c.opts), c.want...)
	}
	t.Setenv("ANTHROPIC_API_KEY", "")
	t.Setenv("ANTHROPIC_BASE_URL", "https://mine.invalid")
	has(t, intercept(t, "anthropic/m", llm.Options{}), "https://mine.invalid/v1/messages ", "Bearer key-ANTHROPIC_AUTH_TOKEN")
}

func TestAMistakeInTheSetUpIsNamed(t *testing.T) {
	setKeys(t)
	t.Setenv("OPENAI_API_KEY", "")
	t.Setenv("XAI_API_KEY", "two\nlines")
	for name, want := range map[string]string{"openai/m": "OPENAI_API_KEY", "xai/m": "line break", "azure/m": "AZURE_OPENAI_ENDPOINT", "gpt-6": "VENDOR/NAME", "openai/": "VENDOR/NAME"} {
		_, err := providers.New(name, nil)
		has(t, fmt.Sprint(err), want, "!lines")
	}
}

func TestAKeyIsNeitherRedirectedNorQuoted(t *testing.T) {
	eachWire(t, func(t *testing.T, format, name string) {
		ok := respond(200, samples[format].reply("ok"))
		other := serve(t, ok)
		for _, status := range []int{302, 307, 308} {
			h := serve(t, respond(status, "", "Location", other.URL+"/v1"))
			has(t, failure(t, ask(t, h.model(t, name), nil).err, llm.ErrInvalidRequest, false).Message, other.URL)
		}
		equal(t, "requests to the other host", len(other.bodies), 0)

		moved := serve(t, respond(307, "", "Location", "/elsewhere"), ok)
		mustAsk(t, moved.model(t, name), nil)
		equal(t, "the repeated body", moved.last(), moved.bodies[0])

		quoting := serve(t, respond(401, `{"error":{"message":"Bad key `+testKey+`"}}`))
		has(t, ask(t, quoting.model(t, name), nil).err.Error(), "Bad key", "!"+testKey)
	})
}
