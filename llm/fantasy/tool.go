package fantasy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"charm.land/fantasy"

	"github.com/rein/rein"
	"github.com/rein/rein/llm"
)

// ErrStopTurn ends a run in which a tool answered with StopTurn. The run can be resumed.
var ErrStopTurn = errors.New("the tool ended the turn")

// Tool returns a Fantasy tool as a Rein tool. As in Fantasy, an error response
// goes to the model and a Go error ends the run. The tool is taken to have side
// effects: set [rein.Tool.Effect] on the result if it has none.
func Tool(tool fantasy.AgentTool) *rein.Tool {
	info := tool.Info()
	schema, err := json.Marshal(struct {
		Type       string         `json:"type"`
		Properties map[string]any `json:"properties,omitempty"`
		Required   []string       `json:"required,omitempty"`
	}{"object", info.Parameters, info.Required})
	if err != nil {
		schema = []byte(err.Error()) // not JSON, so no session opens with it
	}
	return &rein.Tool{Name: info.Name, Description: info.Description, Schema: schema, Parallel: info.Parallel,
		Run: func(ctx context.Context, args json.RawMessage) (any, error) {
			call := fantasy.ToolCall{Name: info.Name, Input: string(args)}
			if from := rein.CallFrom(ctx); from != nil {
				call.ID = from.ID
			}
			res, err := tool.Run(ctx, call)
			switch {
			case err != nil && ctx.Err() != nil:
				return nil, err // a timeout or an interruption, which the loop handles
			case err != nil:
				return nil, rein.Fatal(err)
			case res.StopTurn:
				return nil, rein.Fatal(fmt.Errorf("%w: %s", ErrStopTurn, res.Content))
			case res.IsError:
				return nil, errors.New(res.Content)
			}
			return output(res), nil
		}}
}

func output(res fantasy.ToolResponse) *rein.Output {
	out := &rein.Output{Text: res.Content}
	if len(res.Data) > 0 {
		out.Media = []*llm.Media{{Type: res.MediaType, Data: res.Data}}
	}
	if json.Valid([]byte(res.Metadata)) {
		out.Data = json.RawMessage(res.Metadata)
	} else if res.Metadata != "" {
		out.Data = res.Metadata
	}
	return out
}
