package server

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/llm"
)

// An aguiThread is one AG-UI run's stream, and what its client has.
type aguiThread struct {
	*stream
	in    *runInput
	show  func(rein.Event) rein.Event
	said  []*said         // in this run, for a snapshot
	calls map[string]bool // those that the client has, and whether with a result
}

// said is a message whose text may still be growing.
type said struct {
	aguiMessage
	text strings.Builder
}

// A translator writes the events of one agent in a thread.
type translator struct {
	*aguiThread
	subagent string                 // its session, or "" for the root
	children map[string]*translator // by the call that runs each

	draft       []*said // the reply being written, and its reasoning
	reply, open *said
	lastText    string
}

func newTranslator(w http.ResponseWriter, in *runInput, show func(rein.Event) rein.Event) *translator {
	t := &translator{aguiThread: &aguiThread{stream: newStream(w), in: in, show: show, calls: map[string]bool{}}, children: map[string]*translator{}}
	for _, m := range in.Messages {
		for _, c := range m.ToolCalls {
			t.calls[c.ID] = false
		}
		if m.Role == "tool" {
			t.calls[m.ToolCallID] = true
		}
	}
	t.emit("RUN_STARTED", object{"threadId": in.ThreadID, "runId": in.RunID, "protocolVersion": "1.0"})
	return t
}

func (t *translator) emit(kind string, fields object) {
	if fields["type"] = kind; t.subagent != "" {
		fields["subagentRunId"] = t.subagent
	}
	t.send("", fields)
}

// callID keeps a sub-agent's calls apart from those of the others, since a model may number its own.
func (t *translator) callID(id string) string {
	if t.subagent == "" {
		return id
	}
	return t.subagent + "-" + id
}

// event writes what the owner may see of ev.
func (t *translator) event(ev rein.Event) {
	if child, ok := ev.(*rein.Child); ok {
		t.delegate(child)
		return
	} else if end, ok := ev.(*rein.ToolEnd); ok {
		t.dismiss(end.Call, end.Outcome)
	}
	shown := t.show(ev)
	switch ev := shown.(type) {
	case *rein.Text:
		t.write("assistant", ev.Delta)
	case *rein.Reasoning:
		t.write("reasoning", ev.Delta)
	case *rein.ToolEnd:
		id := t.callID(ev.Call)
		if answered, known := t.calls[id]; known && !answered {
			m := t.add("tool")
			m.ToolCallID, t.calls[id] = id, true
			m.text.WriteString(ev.Text)
			t.emit("TOOL_CALL_RESULT", object{"messageId": m.ID, "toolCallId": id, "role": "tool", "content": ev.Text})
		}
	case *rein.Notice:
		t.emit("CUSTOM", object{"name": "rein.notice", "value": ev.Text})
	}
	if _, whole := ev.(*rein.Reply); whole {
		reply, _ := shown.(*rein.Reply)
		t.complete(cmp.Or(reply, &rein.Reply{}).Message.Calls())
	} else if endsDraft(ev) {
		t.retract()
	}
}

// delegate passes an event to its sub-agent, which is announced once the owner may see anything of it.
func (t *translator) delegate(ev *rein.Child) {
	child := t.children[ev.Call]
	if child == nil {
		if t.show(ev) == nil {
			return
		}
		child = &translator{aguiThread: t.aguiThread, subagent: ev.Event.Head().Session, children: map[string]*translator{}}
		t.children[ev.Call] = child
		fields := object{"name": ev.Agent, "parentToolCallId": t.callID(ev.Call)}
		if t.subagent != "" {
			fields["parentSubagentRunId"] = t.subagent
		}
		child.emit("SUBAGENT_STARTED", fields)
	}
	child.event(ev.Event)
}

// dismiss ends the part of a call's sub-agent, if it has one. With no outcome it may go on in a later run.
func (t *translator) dismiss(call string, outcome rein.Outcome) {
	child := t.children[call]
	if child == nil {
		return
	}
	delete(t.children, call)
	switch child.leave(); outcome {
	case rein.CallOK:
		child.emit("SUBAGENT_FINISHED", object{})
	case "":
		child.emit("SUBAGENT_FINISHED", object{"outcome": object{"type": "suspended"}})
	default:
		child.emit("SUBAGENT_ERROR", object{"code": outcome, "message": "the sub-agent did not finish"})
	}
}

// leave closes all that the agent has open.
func (t *translator) leave() {
	for call := range t.children {
		t.dismiss(call, "")
	}
	t.retract()
}

func (t *translator) add(role string) *said {
	m := &said{aguiMessage: aguiMessage{ID: newID(), Role: role, Subagent: t.subagent}}
	t.said = append(t.said, m)
	return m
}

// drafted returns the one message of the reply being written, or a new one of its reasoning.
func (t *translator) drafted(role string) *said {
	if role == "assistant" && t.reply != nil {
		return t.reply
	}
	m := t.add(role)
	if t.draft = append(t.draft, m); role == "assistant" {
		t.reply = m
	}
	return m
}

// kinds begins the names of the events that stream a message of each role.
var kinds = map[string]string{"assistant": "TEXT_MESSAGE_", "reasoning": "REASONING_MESSAGE_"}

func (t *translator) write(role, delta string) {
	if t.open == nil || t.open.Role != role {
		t.endMessage()
		if t.open = t.drafted(role); role == "reasoning" {
			t.emit("REASONING_START", object{"messageId": t.open.ID})
		}
		t.emit(kinds[role]+"START", object{"messageId": t.open.ID, "role": role})
	}
	t.open.text.WriteString(delta)
	t.emit(kinds[role]+"CONTENT", object{"messageId": t.open.ID, "delta": delta})
}

func (t *translator) endMessage() {
	if m := t.open; m != nil {
		if t.emit(kinds[m.Role]+"END", object{"messageId": m.ID}); m.Role == "reasoning" {
			t.emit("REASONING_END", object{"messageId": m.ID})
		}
	}
	t.open = nil
}

// complete ends the reply being written.
func (t *translator) complete(calls []*llm.Call) {
	t.endMessage()
	for _, c := range calls {
		id := t.callID(c.ID)
		if answered, known := t.calls[id]; known && !answered {
			continue // a retried request is being answered from the journal
		}
		m := t.drafted("assistant")
		t.calls[id], m.ToolCalls = false, append(m.ToolCalls, aguiCall{ID: id, Type: "function", Function: aguiFunction{c.Name, string(c.Args)}})
		t.emit("TOOL_CALL_START", object{"toolCallId": id, "toolCallName": c.Name, "parentMessageId": m.ID})
		t.emit("TOOL_CALL_ARGS", object{"toolCallId": id, "delta": string(c.Args)})
		t.emit("TOOL_CALL_END", object{"toolCallId": id})
	}
	t.lastText, t.draft, t.reply = cmp.Or(t.reply, &said{}).text.String(), nil, nil
}

// retract takes back the text of a reply that came to nothing. Only a snapshot can.
func (t *translator) retract() {
	if t.endMessage(); len(t.draft) == 0 {
		return
	}
	t.said = slices.DeleteFunc(t.said, func(m *said) bool { return slices.Contains(t.draft, m) })
	t.draft, t.reply = nil, nil
	messages := slices.Clone(t.in.Messages)
	for _, m := range t.said {
		messages = append(messages, m.aguiMessage)
		messages[len(messages)-1].Content, _ = json.Marshal(m.text.String(), jsonForm) // a string always encodes
	}
	t.send("", object{"type": "MESSAGES_SNAPSHOT", "messages": messages})
}

func (t *translator) fail(code, message string) {
	t.leave()
	t.emit("RUN_ERROR", object{"code": code, "message": message})
}

func (t *translator) finish(res *rein.Result) {
	outcome := object{"type": "success"}
	switch {
	case res.Stop == rein.Paused:
		var interrupts []object
		var calls []string
		for _, q := range res.Pending {
			if isFront(q) {
				calls = append(calls, q.Call)
			} else {
				interrupts = append(interrupts, interrupt(q))
			}
		}
		if outcome["pendingToolCallIds"] = calls; len(interrupts) > 0 {
			outcome = object{"type": "interrupt", "interrupts": interrupts}
		}
	case res.Stop == rein.Cancelled && !cutOff(res):
		outcome = object{"type": "cancelled"}
	case res.Stop != rein.Completed:
		cause := cmp.Or(res.Error, &rein.Error{Kind: string(res.Stop), Message: "the run did not complete"})
		t.fail(cause.Kind, cause.Message)
		return
	case res.Finish != nil && res.Finish.Reason != "" && res.Finish.Reason != t.lastText:
		t.write("assistant", res.Finish.Reason)
		t.complete(nil)
	}
	t.leave()
	fields := object{"threadId": t.in.ThreadID, "runId": t.in.RunID, "outcome": outcome}
	if res.Output != nil {
		fields["result"] = res.Output
	}
	if u := res.Usage; res.Stop != rein.Paused { // the figures are the whole run's, so they are sent once
		fields["usage"] = []object{{"inputTokens": u.Input, "outputTokens": u.Output, "reasoningTokens": u.Reasoning, "cachedInputTokens": u.CacheRead, "cacheWriteInputTokens": u.CacheWrite}}
	}
	t.emit("RUN_FINISHED", fields)
}

func interrupt(q rein.Question) object {
	field, fields := "approved", object{"approved": object{"type": "boolean"}, "reason": object{"type": "string"}}
	out := object{"id": q.ID, "reason": "confirmation", "message": q.Prompt, "toolCallId": q.Call, "metadata": object{"rein": q}}
	switch q.Kind {
	case rein.AskApproval:
		out["reason"], out["message"] = "tool_call", strings.TrimSpace(fmt.Sprintf("Run %s %s? %s", q.Tool, clip.Middle(string(q.Args), 2000, nil), q.Prompt))
		fields["editedArgs"] = object{"type": "object", "description": "Arguments to use in place of the call's own."}
	case rein.AskText:
		out["reason"], field, fields = "input_required", "answer", object{"answer": object{"type": "string"}}
	case rein.AskChoice:
		out["reason"], field, fields = "input_required", "answer", object{"answer": object{"type": "string", "enum": q.Choices}}
	}
	out["responseSchema"] = object{"type": "object", "properties": fields, "required": []string{field}}
	return out
}
