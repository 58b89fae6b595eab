package temporal

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/rein/rein"
)

// These names are in running workflows' histories, and so is the order of what
// schedule does: change it only under [workflow.GetVersion].
const (
	workflowName = "rein.session"
	activityName = "rein.run"
	wakeSignal   = "wake"

	fingerprintName = "rein.fingerprint"
)

const (
	// busy is what a worker reports of a session that another process holds.
	busy rein.Stop = "busy"
	// maxAttempts bounds the workers that one run can bring down.
	maxAttempts = 20
)

// A visit is what a worker is told.
type visit struct {
	Session   string        `json:"session"`
	Heartbeat time.Duration `json:"heartbeat"`
	// Resume is the last entry at which an ending is to be overridden. A later one
	// stands, or a retry would renew the limits of a run that has used them up.
	Resume int64 `json:"resume,omitempty"`
	// Paused says that nothing has been posted since the run was found paused.
	Paused bool `json:"paused,omitempty"`
	Cancel bool `json:"cancel,omitempty"`
}

// schedule is the workflow. It sends workers to a session until its run has ended for good.
func schedule(ctx workflow.Context, v visit) (rein.Stop, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 30 * 24 * time.Hour, HeartbeatTimeout: v.Heartbeat, WaitForCancellation: true,
		RetryPolicy: &temporal.RetryPolicy{MaximumInterval: 10 * time.Second, MaximumAttempts: maxAttempts},
	})
	wakes := workflow.GetSignalChannel(ctx, wakeSignal)
	for nap := time.Second; ; {
		for resume := int64(0); wakes.ReceiveAsync(&resume); {
			v.Resume, v.Paused, nap = max(v.Resume, resume), false, time.Second
		}
		if ctx.Err() != nil { // the journal needs an ending too
			ctx, _ = workflow.NewDisconnectedContext(ctx)
			v.Cancel, v.Paused = true, false
		}
		if workflow.GetInfo(ctx).GetContinueAsNewSuggested() {
			return "", workflow.NewContinueAsNewError(ctx, workflowName, v)
		}
		var stop rein.Stop
		err := workflow.ExecuteActivity(ctx, activityName, v).Get(ctx, &stop)
		switch v.Paused = stop == rein.Paused; {
		case ctx.Err() != nil:
			continue
		case err != nil:
			return "", err
		case v.Paused: // a decision wakes it, so it looks only for a process that has taken the session over
			nap = min(max(2*nap, 10*time.Second), 5*time.Minute)
		case stop == busy:
			nap = min(nap*3/2, 5*time.Second)
		case wakes.Len() == 0:
			return stop, nil
		}
		_, _ = workflow.AwaitWithTimeout(ctx, nap, func() bool { return wakes.Len() > 0 }) // a cancellation shows in ctx
	}
}
