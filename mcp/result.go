package mcp

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
)

// An ending is a result's structured content. Some clients show their model only this.
type ending struct {
	Session string          `json:"session"`
	Stop    rein.Stop       `json:"stop"`
	Text    string          `json:"text"`
	Output  json.RawMessage `json:"output,omitzero"`
	Files   []string        `json:"files,omitempty"`
	Pending []rein.Question `json:"pending,omitempty"`
	rein.Spend
	Error  *rein.Error `json:"error,omitzero"`
	Resume string      `json:"resume,omitzero"`
}

func (s *service) result(res *rein.Result, closeErr error) *sdk.CallToolResult {
	end := ending{Session: res.Session, Stop: res.Stop, Text: screen.Answer(res), Output: res.Output, Pending: res.Pending, Spend: res.Spend, Error: res.Error}
	notes := []string{"Session: " + res.Session}
	var links []sdk.Content
	for _, file := range res.Files {
		// The client's folder may not be ours. A remote workspace's files have no path here.
		if path, err := filepath.Abs(file); err == nil && exists(path) {
			uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
			file, links = path, append(links, &sdk.ResourceLink{URI: uri.String(), Name: filepath.Base(path)})
		}
		end.Files, notes = append(end.Files, file), append(notes, "File: "+file)
	}
	if res.Stop != rein.Completed {
		notes = append(notes, fmt.Sprintf("The run did not complete: %s.", res.Stop))
		if res.Error != nil {
			notes = append(notes, res.Error.Message)
		}
		for _, q := range res.Pending {
			notes = append(notes, "It waits for the user: "+wording(&q))
		}
		end.Resume = s.advice(res)
		notes = append(notes, end.Resume)
	}
	if closeErr != nil {
		notes = append(notes, "Closing the session failed: "+closeErr.Error())
	}
	var content []sdk.Content
	if end.Text != "" {
		content = append(content, &sdk.TextContent{Text: end.Text})
	}
	content = append(content, &sdk.TextContent{Text: strings.Join(notes, "\n")})
	return &sdk.CallToolResult{IsError: res.Stop != rein.Completed, Content: append(content, links...), StructuredContent: end}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (s *service) advice(res *rein.Result) string {
	again := fmt.Sprintf(`call run with {"session":%q,"task":""}`, res.Session)
	switch {
	case s.ResumeCommand == "":
		return "To resume, " + again + "."
	case res.Stop == rein.Paused:
		return fmt.Sprintf("Only the user may decide, by running: %s %s\nAfter that, or to have this client ask the user if it can, %s.", s.ResumeCommand, res.Session, again)
	}
	return fmt.Sprintf("To resume, %s, or run: %s %s", again, s.ResumeCommand, res.Session)
}
