package llm

import (
	"context"
	"net/http"
	"time"
)

// Options configure a vendor's client. A nil *Options means the defaults.
type Options struct {
	// APIKey defaults to the vendor's usual environment variable.
	APIKey string
	// Token supplies a bearer token for each request, in place of APIKey.
	Token func(context.Context) (string, error)
	// BaseURL is the part before the route, version included. It defaults to
	// the vendor's own.
	BaseURL string
	// Header is added to every request, and replaces headers of the same name.
	Header http.Header
	// Client defaults to one that all models share.
	Client *http.Client
	// IdleTimeout is the longest wait for any byte. The default is 5 minutes.
	IdleTimeout time.Duration
	// StallTimeout is the longest wait for content while keep-alives arrive.
	// The default is 15 minutes.
	StallTimeout time.Duration
	// Info overrides the built-in facts about the model, field by field.
	Info Info
}
