// GitHub answers questions from GitHub's REST API. GITHUB_TOKEN is optional, and
// reaches the tools as the session's state, which the model never sees.
//
//	go run ./examples/github "How many stars has golang/go?"
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
)

type account struct{ api, token string }

// A repo is the few fields that the model needs, out of about a hundred.
type repo struct {
	Name        string `json:"full_name"`
	Description string `json:"description"`
	Language    string `json:"language"`
	Stars       int    `json:"stargazers_count"`
	URL         string `json:"html_url"`
}

type name struct {
	Owner string `json:"owner" min:"1"`
	Repo  string `json:"repo" min:"1"`
}

func repository(ctx context.Context, n name) (repo, error) {
	return get[repo](ctx, "/repos/"+url.PathEscape(n.Owner)+"/"+url.PathEscape(n.Repo))
}

type query struct {
	Query string `json:"query" jsonschema:"words and qualifiers, such as language:go"`
	Limit int    `json:"limit" min:"1" max:"30" default:"5"`
}

func search(ctx context.Context, q query) ([]repo, error) {
	found, err := get[struct{ Items []repo }](ctx, fmt.Sprintf("/search/repositories?q=%s&per_page=%d", url.QueryEscape(q.Query), q.Limit))
	return found.Items, err
}

func get[T any](ctx context.Context, path string) (value T, err error) {
	user, _ := rein.State[account](ctx)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, user.api+path, nil)
	if err != nil {
		return value, err
	}
	req.Header.Set("Accept", "application/vnd.github+json")
	if user.token != "" {
		req.Header.Set("Authorization", "Bearer "+user.token)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return value, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&value)
	case http.StatusNotFound:
		err = errors.New("no such repository: search_repositories finds names")
	case http.StatusUnauthorized:
		err = rein.Fatal(errors.New("GitHub refused GITHUB_TOKEN")) // no model can mend this, so the run ends
	default:
		err = fmt.Errorf("GitHub answered %s", resp.Status)
	}
	return value, err
}

func main() {
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	agent := &rein.Agent{Model: model}
	for _, tool := range []*rein.Tool{
		rein.Func("get_repository", "Describes one GitHub repository.", repository),
		rein.Func("search_repositories", "Finds GitHub repositories, the best match first.", search),
	} {
		tool.Effect, tool.Timeout = rein.ReadOnly, 20*time.Second
		agent.Tools = append(agent.Tools, tool)
	}
	user := account{api: cmp.Or(os.Getenv("GITHUB_API_URL"), "https://api.github.com"), token: os.Getenv("GITHUB_TOKEN")}
	task := cmp.Or(strings.Join(os.Args[1:], " "), "Compare three PostgreSQL drivers for Go.")
	res, err := agent.Run(context.Background(), task, &rein.Options{State: user})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
