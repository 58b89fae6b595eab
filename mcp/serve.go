package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
	"github.com/rein/rein/journal"
)

// ServeOptions adjust [Serve]. A nil *ServeOptions means the defaults.
type ServeOptions struct {
	// Transport defaults to this program's stdin and stdout.
	Transport sdk.Transport
	// Options returns the options of a call's session, apart from its id and mode.
	// Without a Store in them, sessions are kept in memory until Serve returns.
	Options func(task string) rein.Options
	// ResumeCommand, if set, is a command that carries on a session when given its
	// id, such as "rein resume". Unfinished runs name it.
	ResumeCommand string
}

// sessionPrefix marks the sessions that a client may reopen. The store's others are private.
const sessionPrefix = "mcp-"

type service struct {
	ServeOptions
	agent  *rein.Agent
	memory journal.Store
	life   context.Context

	parked  sync.Map // session id → *ticket
	parking sync.WaitGroup
}

// A visit is one call of the run tool, with its session open.
type visit struct {
	*rein.Session
	seen    rein.Position
	reports float64
	rounds  int
}

type runArgs struct {
	Task    string `json:"task" jsonschema:"What to do, with all that the agent needs to know. With a session, it may be empty to carry on."`
	Session string `json:"session,omitempty" jsonschema:"The id from an earlier result, to continue that conversation."`
}

// Serve offers an agent to one MCP client as the tool run{task, session}, until the
// client leaves or ctx ends. Either cancels the runs that are going.
//
// Each call has a session of its own, unless it names an earlier one. A run that
// does not complete is an error result that says how to resume. A question that
// the agent's Approver does not settle goes to the client's user as an
// elicitation; if the client has none, the run pauses.
func Serve(ctx context.Context, agent *rein.Agent, opts *ServeOptions) error {
	life, stop := context.WithCancel(ctx)
	s := &service{ServeOptions: *cmp.Or(opts, &ServeOptions{}), agent: agent, memory: journal.NewMemory(), life: life}
	defer s.parking.Wait()
	defer stop()
	if s.Transport == nil {
		s.Transport = &sdk.StdioTransport{MaxLineLength: maxMessageBytes}
	}
	server := sdk.NewServer(identity(), &sdk.ServerOptions{Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}}})
	sdk.AddTool(server, &sdk.Tool{
		Name:        "run",
		Description: strings.TrimSpace("Gives a task to an agent, and returns its answer and the files that it made. " + agent.Description),
	}, s.run)
	return server.Run(ctx, s.Transport)
}

func (s *service) run(ctx context.Context, req *sdk.CallToolRequest, args runArgs) (*sdk.CallToolResult, any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	answers, answering := req.Params.InputResponses, req.Params.RequestState != ""
	if answering {
		args = runArgs{Session: req.Params.RequestState}
	}
	v, err := s.begin(ctx, args)
	if err != nil {
		return nil, nil, err
	}
	var res *rein.Result
	for {
		stuck := answering && !v.decide(ctx, req, answers)
		if res, err = v.follow(ctx, req); err != nil || res.Stop != rein.Paused || stuck || !canElicit(req) {
			break
		}
		if req.ProtocolVersion() >= modernVersion {
			if v.rounds++; v.rounds > maxRounds {
				break
			}
			s.park(v)
			return &sdk.CallToolResult{InputRequests: forms(res), RequestState: v.ID()}, nil, nil
		}
		if answers, answering = elicit(ctx, req.Session, res), true; ctx.Err() != nil {
			break // it stays paused
		}
	}
	if err = errors.Join(err, v.Close()); res == nil {
		return nil, nil, fmt.Errorf("session %s: %w", v.ID(), err)
	}
	return s.result(res, err), nil, nil
}

// begin opens a session and gives it the task. With none, a run that does not wait for a person goes on.
func (s *service) begin(ctx context.Context, args runArgs) (v *visit, err error) {
	var opts rein.Options
	if s.Options != nil {
		opts = s.Options(args.Task)
	}
	opts.Store, opts.Session, opts.Mode = cmp.Or(opts.Store, s.memory), args.Session, journal.MustExist
	input, silent := rein.Input{Text: args.Task}, strings.TrimSpace(args.Task) == ""
	switch {
	case args.Session == "" && silent:
		return nil, errors.New("the task is empty")
	case args.Session == "":
		opts.Session, opts.Mode = sessionPrefix+strings.ToLower(rand.Text()[:16]), journal.CreateOnly
		input.Files, input.Media = opts.Files, opts.Media
	case !strings.HasPrefix(args.Session, sessionPrefix):
		return nil, fmt.Errorf("%.80q is not a session that this tool began: leave it out to begin one", args.Session)
	}
	if v = s.unpark(opts.Session); v == nil {
		session, err := s.agent.Open(ctx, opts.Session, &opts)
		if err != nil {
			return nil, err
		}
		v = &visit{Session: session, seen: session.Snapshot().Position}
	}
	if !silent {
		_, err = v.Send(ctx, input)
	} else if now := v.Snapshot(); now.Result == nil || len(now.Pending) == 0 {
		_, err = v.Resume(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

// follow waits until the session is idle, and reports its progress meanwhile.
func (v *visit) follow(ctx context.Context, req *sdk.CallToolRequest) (*rein.Result, error) {
	defer context.AfterFunc(ctx, func() { _ = v.Cancel("", errors.New("the MCP client cancelled the call or left")) })() // it may just have ended
	if last := v.Snapshot().Result; req.Params.GetProgressToken() != nil && (last == nil || last.Seq > v.seen.Seq) {
		var reporter sync.WaitGroup
		watch, stop := context.WithCancel(ctx)
		reporter.Go(func() { v.report(watch, req) })
		defer func() {
			time.AfterFunc(time.Second, stop) // a broken store has no last event
			reporter.Wait()
		}()
	}
	res, err := v.Wait(context.WithoutCancel(ctx), "")
	if res == nil {
		return nil, err
	}
	res.Pending = v.Snapshot().Pending // some may have been decided since
	return res, nil
}

func (v *visit) report(ctx context.Context, req *sdk.CallToolRequest) {
	for ev, err := range v.Events(ctx, v.seen) {
		if err != nil {
			return
		}
		v.seen = ev.Head().Position()
		if end, ok := ev.(*rein.End); ok && (end.Stop != rein.Completed || end.Queued == 0) {
			return
		} else if text := narrate(ev); text != "" {
			v.reports++
			// A client that can't be reached ends the call by other means.
			_ = req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: v.reports, Message: text})
		}
	}
}

func narrate(ev rein.Event) string {
	switch ev := ev.(type) {
	case *rein.Start:
		return "session " + ev.Session // a cancelled call has no result to say it in
	case *rein.TurnStart:
		return fmt.Sprint("turn ", ev.Turn)
	case *rein.ToolStart:
		return summary(ev.Tool + " " + screen.Subject(ev.Args))
	case *rein.Progress:
		return summary(ev.Text)
	case *rein.Notice:
		return screen.Escape(ev.Text)
	case *rein.Retry:
		return summary("retrying: " + ev.Reason)
	case *rein.Child:
		if text := narrate(ev.Event); text != "" {
			return ev.Agent + ": " + text
		}
	}
	return ""
}
