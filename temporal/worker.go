package temporal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/rein/rein"
	"github.com/rein/rein/journal"
)

// A Worker says how a process runs a queue's sessions. Only Agent is required.
type Worker struct {
	Agent *rein.Agent
	// Prepare is called each time that a session is about to be opened. It restores
	// [rein.Options.State] from the owner. An error is retried unless it wraps [rein.ErrInput].
	Prepare func(context.Context, *Setup) error
	// Concurrency is the most runs at once. It defaults to 16.
	Concurrency int
	// Drain is how long a stopping worker lets its runs finish their turns. It
	// defaults to 20 seconds.
	Drain time.Duration
	// Labels and Sources say what shapes an answer and can't be read from Agent, as
	// those of a batch do. See [Queue.Adopt].
	Labels  map[string]string
	Sources []string
}

// A Setup is how one session is about to be opened. [Worker.Prepare] may change it.
type Setup struct {
	Task Task
	// Agent is a shallow copy of the worker's.
	Agent rein.Agent
	// Options come from the task. Store and Mode are the worker's to set.
	Options rein.Options
}

// Work runs the queue's sessions until ctx ends. It then hands each over to another
// worker, at the end of its turn if that comes within [Worker.Drain].
func (q *Queue) Work(ctx context.Context, w Worker) error {
	if w.Agent == nil || w.Concurrency < 0 || w.Drain < 0 {
		return errors.New("a worker needs an agent, and no negative limit")
	}
	w.Drain = cmp.Or(w.Drain, 20*time.Second)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	fatal := make(chan error, 1)
	pollers := worker.New(q.Client, q.name(), worker.Options{
		MaxConcurrentActivityExecutionSize: cmp.Or(w.Concurrency, 16),
		DisableEagerActivities:             true,            // so that runs spread over the workers
		MaxHeartbeatThrottleInterval:       5 * time.Second, // a cancellation comes with the answer to a heartbeat
		WorkerStopTimeout:                  w.Drain + 10*time.Second,
		OnFatalError:                       func(err error) { fatal <- err; stop(err) },
	})
	pollers.RegisterWorkflowWithOptions(schedule, workflow.RegisterOptions{Name: workflowName})
	r := &runner{q, w, ctx}
	pollers.RegisterWorkflowWithOptions(r.tellFingerprint, workflow.RegisterOptions{Name: fingerprintName})
	pollers.RegisterActivityWithOptions(r.visit, activity.RegisterOptions{Name: activityName})
	if err := pollers.Start(); err != nil {
		return err
	}
	defer pollers.Stop()
	err := q.Store.Unread(ctx, map[string]string{queueLabel: q.name()}, func(id string) bool { return q.wake(ctx, id, 0) == nil })
	if len(fatal) > 0 {
		return <-fatal
	} else if ctx.Err() != nil {
		return nil
	}
	stop(err)
	return err
}

type runner struct {
	queue *Queue
	Worker
	working context.Context
}

// visit is the activity. It returns how the session stands when no run is going.
func (r *runner) visit(ctx context.Context, v visit) (rein.Stop, error) {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	go r.beat(ctx, v.Heartbeat, leave)
	stop, err := r.run(ctx, v)
	switch {
	case err == nil:
		return stop, nil
	case errors.Is(err, journal.ErrBusy):
		return busy, nil // waiting for a lease to lapse uses up no attempt
	case temporal.IsCanceledError(context.Cause(ctx)):
		return "", temporal.NewCanceledError()
	}
	cause := describe(err)
	hopeless := errors.Is(err, rein.ErrInput) || errors.Is(err, journal.ErrNotFound) || errors.Is(err, journal.ErrDamaged)
	return "", temporal.NewApplicationErrorWithOptions(cause.Message, cause.Kind, temporal.ApplicationErrorOptions{NonRetryable: hopeless, Details: []any{cause}})
}

// beat heartbeats until ctx ends, and ends it when a stopping worker has waited long enough.
func (r *runner) beat(ctx context.Context, timeout time.Duration, leave context.CancelCauseFunc) {
	var overdue <-chan time.Time
	for tick, stopping := time.Tick(timeout/10), r.working.Done(); ; {
		select {
		case <-tick:
			activity.RecordHeartbeat(ctx)
		case <-stopping:
			stopping, overdue = nil, time.After(r.Drain)
		case <-overdue:
			leave(errHandedOver)
		case <-ctx.Done():
			return
		}
	}
}

func (r *runner) run(ctx context.Context, v visit) (rein.Stop, error) {
	info, err := r.queue.stat(ctx, v.Session)
	switch {
	case err != nil:
		return "", err
	case v.Paused && rein.Ending(info) == rein.Paused:
		return rein.Paused, nil
	case info.Held:
		return busy, nil
	}
	stored := rein.Stored{Store: r.queue.Store, ID: v.Session}
	before, err := stored.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	store := &leaving{Store: stored.Store, id: v.Session, visit: ctx, working: r.working, first: before.Run == "", mail: make(chan struct{})}
	j, err := r.queue.load(ctx, info.Header)
	if err != nil && (store.first || !errors.Is(err, journal.ErrNotFound)) { // a fork has a history and no job
		return "", err
	}
	if j.Attempt != nil {
		stored.ID = j.Attempt.Session
	}
	setup, err := r.prepare(ctx, j.Task)
	if err == nil && v.Cancel {
		err = cancel(ctx, stored, &setup.Agent)
	}
	if err != nil {
		return "", err
	} else if j.Attempt != nil {
		return r.attempt(ctx, j, setup, store)
	}
	return carryOn(ctx, v, setup, store)
}

// carryOn opens a session, and keeps it until no run is going.
func carryOn(ctx context.Context, v visit, setup *Setup, store *leaving) (rein.Stop, error) {
	setup.Options.Store, setup.Options.Mode = store, journal.MustExist
	s, err := setup.Agent.Open(ctx, v.Session, &setup.Options)
	if err != nil {
		return "", err
	}
	defer s.Close() // an ending is in the journal by then
	if store.first {
		if _, err := s.Send(ctx, setup.Task.Input); err != nil {
			return "", err
		}
	}
	close(store.mail)

	// Opening took up any letters, so the run may be going already.
	res, _ := s.Wait(ctx, "")
	if res == nil || res.Stop == rein.Completed || res.Seq <= v.Resume && !v.Cancel || res.Error != nil && res.Error.Kind == "closed" {
		if _, err := s.Resume(ctx); err != nil {
			return "", err
		}
	}
	if res, err = s.Drain(ctx); !ended(res) {
		return "", err
	}
	return res.Stop, nil
}

// ended reports whether there is an ending that the journal has too.
func ended(res *rein.Result) bool {
	return res != nil && (res.Error == nil || res.Error.Origin != rein.OriginStore)
}

func (r *runner) prepare(ctx context.Context, task Task) (*Setup, error) {
	setup := &Setup{task, *r.Agent, rein.Options{
		Session: task.Session, Model: r.Agent.Models[task.Model], OutputDir: task.OutputDir, Output: task.Output, Settings: task.Settings, Limits: task.Limits,
	}}
	if r.Prepare != nil {
		if err := r.Prepare(ctx, setup); err != nil {
			return nil, err
		}
	}
	if task.Model != "" && setup.Options.Model == nil {
		return nil, fmt.Errorf("%w: this worker has no model %q", rein.ErrInput, task.Model)
	}
	return setup, nil
}

// cancel ends the session's run, and has any that its task or letters start end before it costs anything.
func cancel(ctx context.Context, stored rein.Stored, agent *rein.Agent) error {
	agent.Hooks = append(slices.Clip(agent.Hooks), rein.Hook{BeforeModel: func(ctx context.Context, _ *rein.ModelCall) error {
		if err := stored.Cancel(ctx, ""); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}})
	if err := stored.Cancel(ctx, ""); !errors.Is(err, rein.ErrWrongRun) && !errors.Is(err, journal.ErrNotFound) {
		return err
	}
	return nil
}
