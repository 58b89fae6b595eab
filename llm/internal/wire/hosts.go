package wire

// A Host is a vendor's service, with the quirks of its Chat Completions route.
type Host struct {
	Name    string
	BaseURL string // empty when the user must give one
	// URLVar names the variable that replaces BaseURL. By the vendor's custom
	// its value may lack Version, which is then added.
	URLVar  string
	Version string
	KeyVars []string
	// KeyHeader carries the key. The default is a bearer token.
	KeyHeader   string
	KeyOptional bool
	// Model is a good choice for a user who names none.
	Model string

	OpenAI         bool   // takes all of OpenAI's fields
	OutputLimit    string // the field for the output limit, if not max_tokens
	NoUsageOption  bool   // refuses stream_options
	NoToolChoice   bool   // ignores tool_choice
	NoOutputSchema bool   // has no json_schema response format
	NeedsReasoning bool   // wants reasoning_content beside every call
}

// Hosts returns the known hosts, in the order in which a default is chosen.
func Hosts() []Host {
	return []Host{
		{Name: "anthropic", BaseURL: "https://api.anthropic.com/v1", URLVar: "ANTHROPIC_BASE_URL", Version: "/v1",
			KeyVars: []string{"ANTHROPIC_API_KEY", bearerVar}, KeyHeader: "X-Api-Key", Model: "claude-sonnet-5-5"},
		{Name: "openai", BaseURL: "https://api.openai.com/v1", URLVar: "OPENAI_BASE_URL",
			KeyVars: []string{"OPENAI_API_KEY"}, Model: "gpt-6.1-sol", OpenAI: true, OutputLimit: "max_completion_tokens"},
		{Name: "gemini", BaseURL: "https://generativelanguage.googleapis.com/v1beta", URLVar: "GOOGLE_GEMINI_BASE_URL", Version: "/v1beta",
			KeyVars: []string{"GOOGLE_API_KEY", "GEMINI_API_KEY"}, KeyHeader: "X-Goog-Api-Key", Model: "gemini-3.8-flash"},
		{Name: "mistral", BaseURL: "https://api.mistral.ai/v1", URLVar: "MISTRAL_BASE_URL",
			KeyVars: []string{"MISTRAL_API_KEY"}, Model: "mistral-medium-latest", NoUsageOption: true},
		{Name: "deepseek", BaseURL: "https://api.deepseek.com", URLVar: "DEEPSEEK_BASE_URL",
			KeyVars: []string{"DEEPSEEK_API_KEY"}, Model: "deepseek-v4-pro", NoOutputSchema: true, NeedsReasoning: true},
		{Name: "openrouter", BaseURL: "https://openrouter.ai/api/v1", URLVar: "OPENROUTER_BASE_URL",
			KeyVars: []string{"OPENROUTER_API_KEY"}, Model: "anthropic/claude-sonnet-5.5"},
		{Name: "groq", BaseURL: "https://api.groq.com/openai/v1", URLVar: "GROQ_BASE_URL", Version: "/openai/v1",
			KeyVars: []string{"GROQ_API_KEY"}, Model: "openai/gpt-oss-120b", OutputLimit: "max_completion_tokens"},
		{Name: "xai", BaseURL: "https://api.x.ai/v1", URLVar: "XAI_BASE_URL",
			KeyVars: []string{"XAI_API_KEY"}, Model: "grok-4.7"},
		{Name: "azure", URLVar: "AZURE_OPENAI_ENDPOINT", Version: "/openai/v1",
			KeyVars: []string{"AZURE_OPENAI_API_KEY", "AZURE_API_KEY"}, KeyHeader: "Api-Key", OpenAI: true, OutputLimit: "max_completion_tokens"},
		{Name: "ollama", BaseURL: "http://localhost:11434/v1", URLVar: "OLLAMA_BASE_URL", Version: "/v1",
			KeyVars: []string{"OLLAMA_API_KEY"}, KeyOptional: true, NoToolChoice: true},
		{Name: "compatible", URLVar: "REIN_BASE_URL", KeyVars: []string{"REIN_API_KEY"}, KeyOptional: true},
	}
}

// bearerVar holds a bearer token, though its vendor's keys have a header of their own.
const bearerVar = "ANTHROPIC_AUTH_TOKEN"
