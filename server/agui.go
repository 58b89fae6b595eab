package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
)

// A runInput is AG-UI's RunAgentInput. A thread is a session. Its journal is the
// history, so of the messages only those after the last reply count.
type runInput struct {
	ThreadID string        `json:"threadId"`
	RunID    string        `json:"runId"`
	Messages []aguiMessage `json:"messages"`
	Tools    []frontTool   `json:"tools"`
	Context  []struct {
		Description string `json:"description"`
		Value       string `json:"value"`
	} `json:"context"`
	Resume []resumeEntry `json:"resume"`
}

type resumeEntry struct {
	InterruptID string          `json:"interruptId"`
	Status      string          `json:"status"`
	Payload     json.RawMessage `json:"payload"`
}

// An aguiRun is one request.
type aguiRun struct {
	*request
	h     *Handler
	in    runInput
	front *frontEnd
	// The conversation is the messages that are no sub-agent's, and the news are those after its last reply.
	conversation, news []aguiMessage

	inputs    []rein.Input
	decisions []decision
	from      *place // where the client's news begins
}

type decision struct {
	question string
	rein.Decision
}

func (h *Handler) agui(r *request) (err error) {
	run := &aguiRun{request: r, h: h}
	if err := run.read(); err != nil {
		return err
	} else if err := run.findThread(); err != nil {
		return err
	}
	// A breach of the protocol's rules is told in the stream, and any other failure by the status.
	if err = run.plan(); err == nil {
		err = run.act()
	}
	if err != nil && !hasCode(err, codeBadResume) {
		return err
	}
	out := newTranslator(r.w, &run.in, func(ev rein.Event) rein.Event { return h.show(r.owner, ev) })
	defer out.close()
	if err == nil {
		err = run.relay(out)
	}
	if err != nil {
		p := h.explain(r.Context(), err)
		out.fail(p.Code, p.Detail)
	}
	return nil
}

func (run *aguiRun) read() (err error) {
	in := &run.in
	if err := run.h.decode(run.request, in, jsonv2.RejectUnknownMembers(false)); err != nil {
		return err
	} else if in.ThreadID == "" || max(len(in.ThreadID), len(in.RunID)) > maxLabelBytes {
		return badInput("the body needs a threadId, and it and runId have at most %d bytes", maxLabelBytes)
	}
	in.RunID = cmp.Or(in.RunID, newID())
	if run.front, err = newFrontEnd(in.Tools); err != nil {
		return err
	}
	run.conversation = slices.DeleteFunc(slices.Clone(in.Messages), func(m aguiMessage) bool { return m.Subagent != "" })
	for i, m := range slices.Backward(run.conversation) {
		if m.Role == "assistant" {
			break
		}
		run.news = run.conversation[i:]
	}
	for _, m := range run.news {
		if m.Role != "user" {
			continue
		}
		text, media, err := m.parts()
		if err != nil {
			return err
		} else if strings.TrimSpace(text) == "" && len(media) == 0 {
			return badInput("message %.100q has no text or media", m.ID)
		}
		// The content counts too, for clients that number each request's messages from 1.
		run.inputs = append(run.inputs, rein.Input{ID: digest(cmp.Or(m.ID, in.RunID), string(m.Content)), Text: text, Media: media})
	}
	return nil
}

// findThread finds the session whose id or key is the thread's id, or makes it.
func (run *aguiRun) findThread() (err error) {
	h, ctx := run.h, run.Context()
	id := h.keyed(run.owner, run.in.ThreadID)
	if run.info, err = h.find(ctx, run.owner, run.in.ThreadID); errors.Is(err, journal.ErrNotFound) {
		run.info, err = h.find(ctx, run.owner, id)
	}
	missing := errors.Is(err, journal.ErrNotFound)
	if err != nil && !missing {
		return err
	} else if run.info.Last.Seq == 0 || missing {
		if len(run.inputs) == 0 {
			return badInput("a new thread needs a user message, after any earlier replies")
		} else if run.front.history, err = history(run.conversation, len(run.news)); err != nil {
			return err
		}
	}
	if !missing {
		return run.allow("events")
	} else if err := run.allow("create"); err != nil {
		return err
	}
	if run.info, err = h.make(ctx, journal.Header{ID: id, Owner: run.owner}, run.inputs[0].Text); err != nil {
		return err
	}
	return run.allow("events")
}

func (run *aguiRun) allow(operation string) error {
	owner, err := run.h.authorize(run.request, operation, run.info.ID)
	if err == nil && owner != run.owner {
		return journal.ErrNotFound
	}
	return err
}

// act sends the messages first, so that the model has them when the last decision resumes the run.
func (run *aguiRun) act() error {
	h, ctx := run.h, run.Context()
	for operation, n := range map[string]int{"send": len(run.inputs), "decide": len(run.decisions)} {
		if n > 0 {
			if err := run.allow(operation); err != nil {
				return err
			}
		}
	}
	for _, in := range run.inputs {
		if _, err := h.send(ctx, run.info, run.front, in); err != nil {
			return err
		}
	}
	for _, d := range run.decisions {
		if err := h.decide(ctx, run.info, run.front, d.question, d.Decision); errors.Is(err, rein.ErrInput) || errors.Is(err, rein.ErrNotPending) {
			return badResume("%v", err)
		} else if err != nil {
			return err
		}
	}
	snap, err := h.snapshot(ctx, run.info.ID)
	again := run.from.at != snap.Position || slices.ContainsFunc(run.news, func(m aguiMessage) bool { return m.Role == "tool" })
	if res := snap.Result; err != nil || len(run.inputs)+len(run.decisions) > 0 || !again || res != nil && (res.Stop == rein.Completed || res.Stop == rein.Paused) {
		return err
	}
	// After a run was cut short, the same request or one that ends with its results means to try again.
	if err = run.allow("resume"); err == nil {
		_, err = h.resume(ctx, run.info, run.front)
	}
	return err
}

// relay sends the events up to the end of the run that takes the request's last input.
func (run *aguiRun) relay(out *translator) error {
	h, ctx := run.h, run.Context()
	snap, err := h.snapshot(context.WithoutCancel(ctx), run.info.ID)
	if err != nil {
		return err
	}
	res, current := snap.Result, snap.Run
	if res != nil {
		res = new(*res)
		res.Pending = snap.Pending // some may have been decided since
	}
	queued := ""
	if n := len(run.inputs); n > 0 && slices.ContainsFunc(snap.Inputs, func(in *rein.InputAccepted) bool { return in.ID == run.inputs[n-1].ID }) {
		queued = run.inputs[n-1].ID
	}
	err = h.follow(ctx, run.info.ID, run.from, running(snap), func(ev rein.Event) bool {
		switch ev := ev.(type) {
		case *rein.Start:
			if ev.Run == queued {
				queued, current = "", ev.Run
			}
		case *rein.InputApplied:
			if ev.ID == queued {
				queued = ""
			}
		case *rein.End:
			if running(snap) && ev.Seq > snap.Position.Seq && (queued == "" || ev.Stop != rein.Completed || ev.Queued == 0) {
				res = &ev.Result
				return false
			}
		}
		out.event(ev)
		return out.alive()
	})
	switch {
	case res != nil && err == nil:
		shown, ok := out.show(&rein.End{Result: *res}).(*rein.End)
		if !ok {
			shown = &rein.End{Result: rein.Result{Stop: res.Stop, Pending: h.questions(run.owner, run.info.ID, res.Pending)}}
		}
		out.finish(&shown.Result)
	case (ctx.Err() != nil || !out.alive()) && running(snap) && !h.draining.Load() && run.allow("cancel") == nil:
		// Closing the connection is the protocol's only way to stop a run.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), postTimeout)
		defer cancel()
		_ = h.cancel(ctx, run.info, current) // nobody is left to tell
	case err == nil && snap.Run == "":
		out.finish(&rein.Result{Stop: rein.Completed})
	case err == nil:
		return errDraining
	}
	return err
}
