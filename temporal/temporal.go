// Package temporal spreads runs over many machines, with Temporal to schedule
// them and PostgreSQL to hold their journals.
//
// A submitted task gets a session and a workflow. The workflow's one activity opens
// the session and heartbeats while the ordinary loop runs. If its worker dies,
// Temporal retries it on another, which resumes from the journal. A paused run
// holds no worker: the workflow sleeps until any process posts to the session
// through [rein.Stored]. Temporal's history has ids and endings, and no text of
// the task or the transcript.
package temporal

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/rein/rein"
	"github.com/rein/rein/batch"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/journal/postgres"
	"github.com/rein/rein/llm"
)

const (
	queueLabel = "rein.queue"
	taskBlob   = "task"
)

// A Queue is where tasks meet workers. All its workers run the same agent.
type Queue struct {
	Client client.Client
	Store  *postgres.Store
	// Name is Temporal's task queue. It defaults to "rein".
	Name string
	// Heartbeat is how long a worker may be silent before its runs go to another.
	// It defaults to 30 seconds.
	Heartbeat time.Duration
}

// A Task is what a session starts with. Paths must mean the same on every worker.
type Task struct {
	// Session defaults to a new id. Owner and Labels go into its header.
	Session string            `json:"-"`
	Owner   string            `json:"-"`
	Labels  map[string]string `json:"-"`

	Input rein.Input `json:"input"`
	// Model is a name for [Worker.Prepare] to look up, or else a key of the agent's
	// Models. It defaults to the agent's model.
	Model string `json:"model,omitzero"`
	// These are as in [rein.Options].
	OutputDir string       `json:"output_dir,omitzero"`
	Output    *llm.Output  `json:"output,omitzero"`
	Settings  llm.Settings `json:"settings,omitzero"`
	Limits    rein.Limits  `json:"limits,omitzero"`
}

// A job is what is stored beside a session for its workers.
type job struct {
	Task    Task           `json:"task"`
	Attempt *batch.Attempt `json:"attempt,omitzero"`
	// Workers is the fingerprint of those that may run the attempt.
	Workers string `json:"workers,omitzero"`
}

var jobForm = json.JoinOptions(jsonv1.DefaultOptionsV1(), json.Deterministic(true))

func (q *Queue) name() string { return cmp.Or(q.Name, "rein") }

func (q *Queue) heartbeat() time.Duration { return cmp.Or(q.Heartbeat, 30*time.Second) }

// Submit stores a task for the workers, and returns its session's id, which
// [rein.Stored] can watch and steer at once. Submitting the same task to the same
// session again starts nothing twice, so that is the way to retry after an error.
func (q *Queue) Submit(ctx context.Context, task Task) (string, error) {
	in := &task.Input
	if strings.TrimSpace(in.Text) == "" && len(in.Files)+len(in.Media) == 0 {
		return "", fmt.Errorf("%w: the task has no text, media or files", rein.ErrInput)
	}
	in.ID, in.Files = cmp.Or(in.ID, taskBlob), slices.Clone(in.Files)
	err := absolute(&task.OutputDir)
	for i := range in.Files {
		err = errors.Join(err, absolute(&in.Files[i]))
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", rein.ErrInput, err)
	}
	task.Session = cmp.Or(task.Session, strings.ToLower(rand.Text()[:16]))
	if err := q.store(ctx, job{Task: task}); err != nil {
		return "", err
	}
	return task.Session, q.wake(ctx, task.Session, 0)
}

func absolute(path *string) (err error) {
	if *path != "" {
		*path, err = filepath.Abs(*path)
	}
	return err
}

// store makes a session with its job beside it, unless that has been done.
func (q *Queue) store(ctx context.Context, j job) error {
	data, err := json.Marshal(j, jobForm)
	if err != nil {
		return fmt.Errorf("%w: %w", rein.ErrInput, err)
	}
	h := journal.Header{ID: j.Task.Session, Owner: j.Task.Owner, Labels: map[string]string{}}
	maps.Copy(h.Labels, j.Task.Labels)
	if h.Labels[queueLabel] = q.name(); j.Attempt != nil {
		h.Parent = j.Attempt.Session
	}
	lease, err := q.Store.Hold(ctx, h, journal.CreateOnly)
	if errors.Is(err, journal.ErrExists) {
		if due, err := q.due(ctx, h, data, j.Attempt != nil); !due {
			return err
		}
		if lease, err = q.Store.Hold(ctx, h, journal.MustExist); err != nil {
			return err
		} else if due, err := q.due(ctx, h, data, j.Attempt != nil); !due { // its maker may have been at work until now
			return errors.Join(err, lease.Close())
		}
	} else if err != nil {
		return err
	}
	return errors.Join(lease.PutBlob(ctx, taskBlob, data), lease.Close())
}

// due reports whether a session that exists still needs this job: the first try was
// cut off, or a batch's folder or check has changed. Another task's session is an error.
func (q *Queue) due(ctx context.Context, h journal.Header, data []byte, replace bool) (bool, error) {
	taken := fmt.Errorf("session %s: %w, with another task: choose another id", h.ID, journal.ErrExists)
	info, err := q.Store.Stat(ctx, h.ID)
	if err != nil || info.Owner != h.Owner || info.Labels[queueLabel] != q.name() {
		return false, cmp.Or(err, taken)
	}
	switch stored, err := q.Store.Blob(ctx, h.ID, taskBlob); {
	case err != nil && !errors.Is(err, journal.ErrNotFound) || bytes.Equal(stored, data):
		return false, err
	case err == nil && !replace, info.Last.Seq > 0: // a fork has a history and no job
		return false, taken
	}
	return true, nil
}

func (q *Queue) load(ctx context.Context, h journal.Header) (job, error) {
	j := job{Task: Task{Session: h.ID, Owner: h.Owner, Labels: h.Labels}}
	data, err := q.Store.Blob(ctx, h.ID, taskBlob)
	if err == nil {
		err = json.Unmarshal(data, &j, jobForm)
	}
	return j, err
}

// wake has a worker open a session, and resume a run that ended at or before entry resume.
func (q *Queue) wake(ctx context.Context, id string, resume int64) error {
	opts := client.StartWorkflowOptions{TaskQueue: q.name()}
	_, err := q.Client.SignalWithStartWorkflow(ctx, q.workflowID(id), wakeSignal, resume, opts, workflowName, visit{Session: id, Heartbeat: q.heartbeat(), Resume: resume})
	if err != nil {
		return fmt.Errorf("session %s is stored, but Temporal did not take it: %w", id, err)
	}
	return nil
}

func (q *Queue) workflowID(session string) string { return q.name() + "/" + session }

// stat describes a session of this queue.
func (q *Queue) stat(ctx context.Context, id string) (journal.Info, error) {
	info, err := q.Store.Stat(ctx, id)
	if its := info.Labels[queueLabel]; err == nil && its != q.name() {
		err = fmt.Errorf("session %s: %w in the queue %q (its queue is %q)", id, journal.ErrNotFound, q.name(), its)
	}
	return info, err
}

// Resume has a worker carry on a run that ended without completing, with its limits renewed.
func (q *Queue) Resume(ctx context.Context, id string) error {
	info, err := q.stat(ctx, id)
	if err != nil {
		return err
	}
	return q.wake(ctx, id, info.Last.Seq)
}

// Wait returns a session's ending once the workers are done with it, as
// [rein.Agent.Run] does. It waits through pauses. If ctx ends, the run goes on.
func (q *Queue) Wait(ctx context.Context, id string) (*rein.Result, error) {
	if _, err := q.stat(ctx, id); err != nil {
		return nil, err
	}
	if err := q.await(ctx, id); err != nil {
		return nil, err
	}
	snap, err := rein.Stored{Store: q.Store, ID: id}.Snapshot(ctx)
	if err != nil {
		return nil, err
	} else if snap.Result == nil {
		return nil, fmt.Errorf("session %s has no ending yet, and its workflow is over: resume it, or wait again", id)
	}
	return snap.Result, snap.Result.Err()
}

// await returns once a session has no workflow, or says why no worker could run it.
func (q *Queue) await(ctx context.Context, id string) error {
	err := q.Client.GetWorkflow(ctx, q.workflowID(id), "").Get(ctx, nil)
	if err == nil || errors.As(err, new(*serviceerror.NotFound)) { // Temporal forgets after a while, and the journal does not
		return nil
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	cause := describe(err)
	if failed, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		_ = failed.Details(cause) // if there are none, Temporal's own words will do
	}
	cause.Message = fmt.Sprintf("the workers could not run session %s: %s", id, cause.Message)
	return cause
}

// describe gives a failure the form that crosses from a worker to whoever waits.
func describe(err error) *rein.Error {
	cause := &rein.Error{Kind: "worker", Origin: rein.OriginSandbox, Message: err.Error()}
	if known, ok := errors.AsType[*rein.Error](err); ok {
		cause.Kind, cause.Origin = known.Kind, known.Origin
	} else if errors.Is(err, rein.ErrInput) {
		cause.Kind, cause.Origin = "input", rein.OriginCaller
	}
	return cause
}
