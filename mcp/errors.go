package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// uncertain marks the failure of a request that the server may have acted on.
func uncertain(err error) error {
	return fmt.Errorf("%w (it may or may not have taken effect)", err)
}

// survivable reports an outcome that says nothing against the connection.
func survivable(ctx context.Context, err error) bool {
	return err == nil || ctx.Err() != nil || code(err) != 0
}

func code(err error) int64 {
	if wire, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return wire.Code
	}
	return 0
}

// A redacted error has a message that is fit for the model and the journal.
type redacted struct {
	error
	message string
}

func (r redacted) Error() string { return r.message }
func (r redacted) Unwrap() error { return r.error }

// describe names the server in an error, and takes out what may be a secret: the
// URL that net/http quotes, and the values of headers and variables.
func (c *client) describe(err error) error {
	text := regexp.MustCompile(`(Get|Post|Delete) "[^"]*": `).ReplaceAllString(err.Error(), "")
	text = mask(mask(text, c.Env), c.Headers)
	return redacted{err, fmt.Sprintf("MCP server %q: %s", c.name, strings.ReplaceAll(text, "rejected by transport: ", ""))}
}

// mask puts each value's name in its place.
func mask(text string, values map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		// The last word is the token in "Bearer TOKEN". Short ones would match plain text.
		if value := values[name][strings.LastIndexByte(values[name], ' ')+1:]; len(value) >= 8 {
			text = strings.ReplaceAll(text, value, "${"+name+"}")
		}
	}
	return text
}
