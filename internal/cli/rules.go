package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rein/rein"
)

// builtinTools are names that a rule can have, and that a sub-agent can't take for itself.
var builtinTools = strings.Fields("shell shell_job read write edit glob grep web_fetch web_search calc ask skill memory_read memory_write memory_delete finish read_result")

// rulesConfig says which calls run, which ask and which are refused.
type rulesConfig rein.Policy

func (r *rulesConfig) flags(set *pflag.FlagSet) {
	set.StringArrayVar(&r.Allow, "allow", nil, "run calls that fit `RULE`, such as 'shell(git status*)' (repeatable)")
	set.StringArrayVar(&r.Ask, "ask", nil, "ask before calls that fit `RULE` (repeatable)")
	set.StringArrayVar(&r.Deny, "deny", nil, "refuse calls that fit `RULE` (repeatable)")
	set.BoolVar(&r.ReadOnly, "plan", false, "run only tools that change nothing")
}

func (r *rulesConfig) apply(_ context.Context, _ *app, agent *rein.Agent) error {
	agent.Policy = rein.Policy(*r)
	for _, rules := range []*[]string{&agent.Policy.Allow, &agent.Policy.Ask, &agent.Policy.Deny} {
		*rules = slices.DeleteFunc(slices.Clone(*rules), func(rule string) bool { return rule == "" }) // which clears a session's
	}
	// A guard that could never apply is refused, since its user would count on it.
	names := append(slices.Clip(builtinTools), "network")
	for _, toolset := range agent.Tools {
		if sub, ok := toolset.(rein.SubAgent); ok {
			names = append(names, strings.ToLower(sub.Name))
		}
	}
	for _, rule := range slices.Concat(agent.Policy.Ask, agent.Policy.Deny) {
		name, pattern, _ := strings.Cut(strings.ToLower(strings.TrimSpace(rule)), "(")
		switch name = strings.TrimSpace(name); {
		case name == "shell" && strings.HasSuffix(pattern, ":*)"):
			return fmt.Errorf("the rule %s fits only commands with a colon there: write * in place of :*", rule)
		case strings.Contains(name, "*") || strings.Contains(name, "__"): // an MCP server's tools are not known until it runs
		case !slices.Contains(names, name):
			return fmt.Errorf("the rule %s names no tool. There are: %s, and SERVER__TOOL", rule, strings.Join(names, ", "))
		}
	}
	return nil
}
