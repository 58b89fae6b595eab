package rein

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// teammate finds an agent by name among those that a can reach by handoffs. An
// empty name is a itself.
func (a *Agent) teammate(name string) (*Agent, error) {
	team := []*Agent{a}
	for i := 0; i < len(team); i++ {
		for _, target := range team[i].Handoffs {
			switch {
			case target == nil || target.Name == "":
				return nil, errors.New("every agent in Agent.Handoffs needs a name")
			case slices.Contains(team, target):
			case target.Model == nil:
				return nil, errNoModel(target)
			case slices.ContainsFunc(team, func(other *Agent) bool { return other.Name == target.Name }):
				return nil, fmt.Errorf("two agents in the handoffs are named %q: rename one", target.Name)
			default:
				team = append(team, target)
			}
		}
	}
	for _, member := range team {
		if name == "" || member.Name == name {
			return member, nil
		}
	}
	return nil, fmt.Errorf("the session was handed to the agent %q, which is not among the handoffs", name)
}

func handoffTool(target *Agent) *Tool {
	return &Tool{
		Name:        "transfer_to_" + strings.ReplaceAll(target.Name, " ", "_"),
		Description: strings.TrimSpace(fmt.Sprintf("Hands the conversation over to the agent %s. %s", target.Name, target.Description)),
		Effect:      Idempotent, control: true, handsOff: true,
		Run: func(ctx context.Context, _ json.RawMessage) (any, error) {
			CallFrom(ctx).Change(Change{Handoff: target.Name})
			return fmt.Sprintf("The agent %s now has the conversation.", target.Name), nil
		},
	}
}

// handingOff reports whether a finished call of the open batch has chosen a handoff.
func (s *Session) handingOff() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.run.batch, func(sl *slot) bool {
		return sl.end != nil && sl.end.Outcome == CallOK && slices.ContainsFunc(sl.effects, func(ev Event) bool {
			changed, ok := ev.(*Changed)
			return ok && changed.Handoff != ""
		})
	})
}
