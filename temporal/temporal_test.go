package temporal_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.temporal.io/api/enums/v1"
	"google.golang.org/protobuf/proto"

	"github.com/rein/rein"
	"github.com/rein/rein/batch"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/llmtest"
	"github.com/rein/rein/temporal"
	"github.com/rein/rein/temporal/internal/cluster"
)

func TestQueue(t *testing.T) {
	c := cluster.Start(t)
	for name, test := range map[string]func(*rig){
		"ATaskRunsOnceAndStaysOutOfTemporal":        (*rig).once,
		"APausedRunHoldsNoWorkerUntilItIsDecided":   (*rig).paused,
		"SteeringDoesNotOvertakeTheTask":            (*rig).steering,
		"OnlyResumeRenewsLimits":                    (*rig).limits,
		"OfRivalTasksForOneIDOnlyOneIsAccepted":     (*rig).rivals,
		"AStoppingWorkerHandsOverAfterItsTurn":      (*rig).draining,
		"AStoppingWorkerDoesNotWaitForEver":         (*rig).overdue,
		"CancellingTheWorkflowEndsTheRun":           (*rig).cancelling,
		"AFailureToOpenIsRetriedUnlessItIsHopeless": (*rig).failing,
		"ASubmissionThatWasCutOffIsCompleted":       (*rig).cutOff,
		"AWorkerWaitsForASessionsHolder":            (*rig).held,
		"ABatchPassesItsCapOnlyByThoseInFlight":     (*rig).capped,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			r := &rig{T: t, ctx: ctx, queue: &temporal.Queue{Client: c.Client, Store: c.Store, Name: name, Heartbeat: 20 * time.Second}, steps: 1}
			r.model = llmtest.Func(r.answer)
			test(r)
		})
	}
}

// A rig is a queue whose agent calls the tool step so many times, and then repeats what the user said.
type rig struct {
	*testing.T
	queue *temporal.Queue
	ctx   context.Context
	model *llmtest.Model
	steps int
	step  func(context.Context)
	calls atomic.Int32
}

func (r *rig) answer(req *llm.Request) llmtest.Turn {
	var said []string
	replies := 0
	for _, m := range req.Messages {
		if m.Role == llm.Assistant {
			replies++
		} else if text := m.Text(); m.Role == llm.User && text != "" && !strings.Contains(text, "Wrap up") {
			said = append(said, text)
		}
	}
	if replies < r.steps {
		return llmtest.Call("step", "{}")
	}
	return llmtest.Say(strings.Join(said, " "))
}

// work starts a worker, and returns what stops it.
func (r *rig) work(w temporal.Worker, ask ...string) (stop func()) {
	return r.workUntil(r.ctx, w, ask...)
}

func (r *rig) workUntil(ctx context.Context, w temporal.Worker, ask ...string) (stop func()) {
	w.Agent = &rein.Agent{Model: r.model, Policy: rein.Policy{Ask: ask}, Tools: []rein.Toolset{
		rein.Func("step", "Takes a step.", func(ctx context.Context, _ struct{}) (string, error) {
			if r.calls.Add(1); r.step != nil {
				r.step(ctx)
			}
			return "private result", ctx.Err()
		}),
	}}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- r.queue.Work(ctx, w) }()
	stop = sync.OnceFunc(func() { cancel(); cluster.Equal(r, "the worker's error", <-done, nil) })
	r.Cleanup(stop)
	return stop
}

func (r *rig) submit(text string, task temporal.Task) rein.Stored {
	r.Helper()
	task.Input.Text = text
	id, err := r.queue.Submit(r.ctx, task)
	cluster.Must(r, err)
	return rein.Stored{Store: r.queue.Store, ID: id}
}

func (r *rig) wait(st rein.Stored, want rein.Stop) *rein.Result {
	r.Helper()
	res, err := r.queue.Wait(r.ctx, st.ID)
	if res == nil || res.Stop != want {
		r.Fatalf("the run ended %+v, %v; want %s", res, err, want)
	}
	return res
}

func (r *rig) pause(st rein.Stored) rein.Question {
	r.Helper()
	for ev, err := range st.Watch(r.ctx, rein.Position{}) {
		if cluster.Must(r, err); ev.Head().Type == "end" {
			return ev.(*rein.End).Pending[0]
		}
	}
	panic("a watch ends with an error")
}

// facts lists a journal's endings and the outcomes of its calls.
func (r *rig) facts(st rein.Stored) (facts string) {
	for ev, err := range st.Events(r.ctx, rein.Position{}) {
		switch cluster.Must(r, err); ev := ev.(type) {
		case *rein.ToolEnd:
			facts += fmt.Sprint(ev.Outcome, " ")
		case *rein.End:
			facts += fmt.Sprint(ev.Stop, ". ")
		}
	}
	return facts
}

func (r *rig) once() {
	r.step = func(ctx context.Context) {
		state, _ := rein.State[string](ctx)
		cluster.Equal(r, "the tool's state", state, "token of ada")
	}
	r.work(temporal.Worker{Prepare: func(_ context.Context, s *temporal.Setup) error {
		s.Options.State = "token of " + s.Task.Owner
		return nil
	}})
	task := temporal.Task{Session: "once", Owner: "ada", Settings: llm.Settings{Temperature: new(0.0)}, Limits: rein.Limits{Time: time.Hour}}
	st := r.submit("private task", task)
	r.submit("private task", task)
	cluster.Equal(r, "the answer", r.wait(st, rein.Completed).Text, "private task")
	cluster.Equal(r, "the temperature", *r.model.Requests()[0].Temperature, 0)

	var history []byte
	for events := r.queue.Client.GetWorkflowHistory(r.ctx, r.queue.Name+"/once", "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		cluster.Must(r, err)
		history, _ = proto.MarshalOptions{}.MarshalAppend(history, event)
	}
	cluster.Equal(r, "the history has the ending", strings.Contains(string(history), `"completed"`), true)
	cluster.Equal(r, "the history has the transcript", strings.Contains(string(history), "private"), false)

	r.wait(r.submit("private task", task), rein.Completed)
	cluster.Equal(r, "the journal", r.facts(st), "ok completed. ")
	task.Input.Text = "another"
	_, err := r.queue.Submit(r.ctx, task)
	cluster.Equal(r, "another task under that id is refused", errors.Is(err, journal.ErrExists), true)
	_, err = r.queue.Submit(r.ctx, temporal.Task{})
	cluster.Equal(r, "an empty task is refused", errors.Is(err, rein.ErrInput), true)
	_, err = (&temporal.Queue{Client: r.queue.Client, Store: r.queue.Store}).Wait(r.ctx, "once")
	cluster.Equal(r, "another queue does not find it", errors.Is(err, journal.ErrNotFound), true)
}

func (r *rig) paused() {
	stop := r.work(temporal.Worker{Concurrency: 1}, "step")
	first, second, third := r.submit("a", temporal.Task{}), r.submit("b", temporal.Task{}), r.submit("c", temporal.Task{})
	question := r.pause(first)
	r.pause(third)
	// The one slot is free for others, and a decision may come the instant that the pause is seen.
	cluster.Must(r, second.Decide(r.ctx, r.pause(second).ID, rein.Decision{Approve: true}))
	r.wait(second, rein.Completed)

	stop()
	cluster.Must(r, first.Decide(r.ctx, question.ID, rein.Decision{Approve: true}))
	r.work(temporal.Worker{}, "step")
	r.wait(first, rein.Completed)
	cluster.Equal(r, "the journals", r.facts(first)+r.facts(second), "paused. ok completed. paused. ok completed. ")

	// A process that is no worker may take the session over.
	var s *rein.Session
	cluster.Eventually(r, "the session opens", func() bool {
		s, _ = (&rein.Agent{Model: r.model}).Open(r.ctx, third.ID, &rein.Options{Store: r.queue.Store})
		return s != nil
	})
	_, err := s.Send(r.ctx, rein.Input{Text: "instead", Priority: rein.Now})
	cluster.Must(r, err)
	_, err = s.Drain(r.ctx)
	cluster.Must(r, errors.Join(err, s.Close()))
	cluster.Equal(r, "the answer", r.wait(third, rein.Completed).Text, "c instead")
	cluster.Equal(r, "calls", r.calls.Load(), 2)
}

func (r *rig) steering() {
	st := r.submit("task", temporal.Task{})
	answers := func(text, want string) {
		cluster.Eventually(r, "the answer follows "+text, func() bool {
			snap, _ := st.Snapshot(r.ctx)
			return snap.Result != nil && snap.Result.Text == want
		})
	}
	_, err := st.Send(r.ctx, rein.Input{Text: "early"})
	cluster.Must(r, err)
	r.work(temporal.Worker{})
	answers("early steering", "task early")
	r.wait(st, rein.Completed)
	_, err = st.Send(r.ctx, rein.Input{Text: "late"})
	cluster.Must(r, err)
	answers("a message after the workflow's end", "task early late")

	fork, err := st.Fork(r.ctx, nil)
	cluster.Must(r, err)
	_, err = fork.Send(r.ctx, rein.Input{Text: "forked"})
	cluster.Must(r, errors.Join(err, r.queue.Resume(r.ctx, fork.ID)))
	cluster.Equal(r, "the fork's answer", r.wait(fork, rein.Completed).Text, "task early late forked")
	_, err = r.queue.Submit(r.ctx, temporal.Task{Session: fork.ID, Input: rein.Input{Text: "another"}})
	cluster.Equal(r, "a task under the fork's id is refused", errors.Is(err, journal.ErrExists), true)
}

func (r *rig) limits() {
	r.steps = 3
	r.work(temporal.Worker{})
	task := temporal.Task{Session: "limits", Limits: rein.Limits{Turns: 2}}
	r.wait(r.submit("a", task), rein.MaxTurns)
	st := r.submit("a", task) // as when a worker dies before it can report the ending
	r.wait(st, rein.MaxTurns)
	cluster.Equal(r, "calls", r.calls.Load(), 2)
	cluster.Must(r, r.queue.Resume(r.ctx, st.ID))
	r.wait(st, rein.Completed)
	cluster.Equal(r, "the journal", r.facts(st), "ok ok max_turns. ok completed. ")
}

func (r *rig) draining() {
	r.steps = 5
	started, finish := make(chan struct{}, 5), make(chan struct{})
	r.step = func(context.Context) { started <- struct{}{}; <-finish }
	stopping, leave := context.WithCancel(r.ctx)
	stop, st := r.workUntil(stopping, temporal.Worker{}), r.submit("a", temporal.Task{Limits: rein.Limits{Turns: 3}})
	<-started
	leave()
	time.AfterFunc(time.Second, func() { close(finish) })
	stop()
	cluster.Equal(r, "the journal at the hand-over", r.facts(st), "ok ")
	r.work(temporal.Worker{})
	r.wait(st, rein.MaxTurns)
	cluster.Equal(r, "the journal", r.facts(st), "ok ok ok max_turns. ")
}

func (r *rig) overdue() {
	r.step = func(ctx context.Context) { <-ctx.Done() }
	stop, st := r.work(temporal.Worker{Drain: time.Millisecond}), r.submit("a", temporal.Task{})
	cluster.Eventually(r, "the tool runs", func() bool { return r.calls.Load() == 1 })
	stop()
	r.work(temporal.Worker{})
	r.wait(st, rein.Completed)
	cluster.Equal(r, "the journal", r.facts(st), "interrupted completed. ")
}

func (r *rig) cancelling() {
	cancel := func(st rein.Stored) {
		cluster.Must(r, r.queue.Client.CancelWorkflow(r.ctx, r.queue.Name+"/"+st.ID, ""))
	}
	waiting := r.submit("waiting", temporal.Task{})
	cancel(waiting)
	stop := r.work(temporal.Worker{}, "step")
	r.wait(waiting, rein.Cancelled)
	cluster.Equal(r, "requests", len(r.model.Requests()), 0)

	paused := r.submit("paused", temporal.Task{})
	r.pause(paused)
	cancel(paused)
	r.wait(paused, rein.Cancelled)
	stop()

	r.step = func(ctx context.Context) { <-ctx.Done() }
	r.work(temporal.Worker{})
	running := r.submit("running", temporal.Task{})
	cluster.Eventually(r, "the tool runs", func() bool { return r.calls.Load() == 1 })
	cancel(running)
	r.wait(running, rein.Cancelled)
	cluster.Equal(r, "the journals", r.facts(paused)+r.facts(running), "paused. denied cancelled. interrupted cancelled. ")
}

func (r *rig) failing() {
	var tries atomic.Int32
	r.work(temporal.Worker{Prepare: func(context.Context, *temporal.Setup) error {
		if tries.Add(1) == 1 {
			return errors.New("the vault is away")
		}
		return nil
	}})
	r.wait(r.submit("a", temporal.Task{}), rein.Completed)
	_, err := r.queue.Wait(r.ctx, r.submit("a", temporal.Task{Model: "absent"}).ID)
	cluster.Equal(r, fmt.Sprintf("%v names the model", err), strings.Contains(fmt.Sprint(err), `no model "absent"`), true)
	cluster.Equal(r, "tries", tries.Load(), 3)
}

func (r *rig) cutOff() {
	lease, err := r.queue.Store.Hold(r.ctx, journal.Header{ID: "cut", Labels: map[string]string{"rein.queue": r.queue.Name}}, journal.CreateOnly)
	cluster.Must(r, err)
	cluster.Must(r, lease.Close())
	_, err = r.queue.Wait(r.ctx, "cut")
	cluster.Equal(r, fmt.Sprintf("%v says that there is no ending", err), strings.Contains(fmt.Sprint(err), "no ending yet"), true)
	_, err = r.queue.Submit(r.ctx, temporal.Task{Session: "cut", Owner: "eve", Input: rein.Input{Text: "hers"}})
	cluster.Equal(r, "another owner is refused", errors.Is(err, journal.ErrExists), true)
	r.work(temporal.Worker{})
	cluster.Equal(r, "the answer", r.wait(r.submit("again", temporal.Task{Session: "cut"}), rein.Completed).Text, "again")
}

func (r *rig) held() {
	st := r.submit("a", temporal.Task{})
	lease, err := r.queue.Store.Hold(r.ctx, journal.Header{ID: st.ID}, journal.MustExist)
	cluster.Must(r, err)
	r.work(temporal.Worker{})
	for events := r.queue.Client.GetWorkflowHistory(r.ctx, r.queue.Name+"/"+st.ID, "", true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		if cluster.Must(r, err); event.GetEventType() == enums.EVENT_TYPE_TIMER_STARTED { // a worker has found it held
			break
		}
	}
	brief, cancel := context.WithCancel(r.ctx)
	time.AfterFunc(200*time.Millisecond, cancel)
	_, err = r.queue.Wait(brief, st.ID)
	cluster.Equal(r, fmt.Sprintf("%v is the caller's doing", err), errors.Is(err, context.Canceled), true)
	cluster.Must(r, lease.Close())
	cluster.Equal(r, "the answer", r.wait(st, rein.Completed).Text, "a")
}

func (r *rig) capped() {
	const most, each, atOnce = 5.0, 3.0, 2 // dollars for the batch and for an attempt; a request costs one
	priced := llmtest.Func(func(*llm.Request) llmtest.Turn {
		turn := llmtest.Call("step", "{}")
		turn.Usage = llm.Usage{Output: 1}
		return turn
	})
	priced.Facts.Price = &llm.Price{Output: 1e6}
	r.work(temporal.Worker{Prepare: func(_ context.Context, s *temporal.Setup) error {
		s.Options.Model, s.Agent.Limits.Cost = priced, each
		return nil
	}})
	b := &batch.Batch{Agent: &rein.Agent{}, Models: []batch.Model{{Name: "test/priced"}}, Dir: r.TempDir(), MaxCost: most, Concurrency: atOnce, Repeat: 20}
	b.Tasks = func(yield func(batch.Task, error) bool) { yield(batch.Task{ID: "a", Prompt: "go"}, nil) }
	cluster.Must(r, r.queue.Adopt(r.ctx, b))
	_, err := b.Run(r.ctx)
	cluster.Must(r, err)
	if spent := float64(len(priced.Requests())); spent < most || spent > most+atOnce*each {
		r.Errorf("the batch spent $%v under a cap of $%v", spent, most)
	}
}

func (r *rig) rivals() {
	for round := range 20 {
		var accepted atomic.Int32
		var all sync.WaitGroup
		for rival := range 8 {
			all.Go(func() {
				task := temporal.Task{Session: fmt.Sprint("rivals", round), Input: rein.Input{Text: fmt.Sprint(rival)}}
				if _, err := r.queue.Submit(r.ctx, task); err == nil {
					accepted.Add(1)
				}
			})
		}
		all.Wait()
		cluster.Equal(r, "different tasks accepted under one id", accepted.Load(), 1)
	}
}
