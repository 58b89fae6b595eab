package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/clip"
	"github.com/rein/rein/journal"
	"github.com/rein/rein/sandbox"
)

// A problem is an error in the form of RFC 9457.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   string `json:"code"`
	Detail string `json:"detail"`
}

// The codes that the server itself acts on.
const (
	codeReadOnly  = "read_only"
	codeBadResume = "bad_resume"
)

func hasCode(err error, code string) bool {
	p, ok := errors.AsType[*problem](err)
	return ok && p.Code == code
}

var (
	errDraining = refuse(http.StatusServiceUnavailable, "draining", "the server is shutting down: try again")
	errFull     = refuse(http.StatusTooManyRequests, "too_many_runs", "the server has all the runs that it may have at once: try again")
)

func refuse(status int, code, format string, args ...any) *problem {
	return &problem{http.StatusText(status), status, code, clip.Head(fmt.Sprintf(format, args...), 2000)}
}

func badInput(format string, args ...any) *problem {
	return refuse(http.StatusBadRequest, "bad_input", format, args...)
}

func (p *problem) Error() string { return p.Detail }

func (p *problem) write(w http.ResponseWriter) {
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	_ = reply(w, p.Status, p) // it always encodes
}

// explain words an error for a client. One that may tell of the host goes to the log alone.
func (h *Handler) explain(ctx context.Context, err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	} else if big, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refuse(http.StatusRequestEntityTooLarge, "too_large", "the body is over the limit of %d bytes", big.Limit)
	}
	switch is := func(target error) bool { return errors.Is(err, target) }; {
	case is(rein.ErrInput):
		return badInput("%v", err)
	case is(rein.ErrWrongRun):
		return refuse(http.StatusConflict, "wrong_run", "%v", err)
	case is(rein.ErrNotPending):
		return refuse(http.StatusConflict, "not_pending", "%v", err)
	case is(rein.ErrQueueFull):
		return refuse(http.StatusTooManyRequests, "queue_full", "%v", err)
	case is(rein.ErrClosed):
		return errDraining
	case is(journal.ErrNotFound):
		return refuse(http.StatusNotFound, "not_found", "there is no such session")
	case is(journal.ErrBusy):
		return refuse(http.StatusConflict, "busy", "the session is in use: wait for its run to end, or cancel it")
	case is(sandbox.ErrLost):
		return refuse(http.StatusGone, "workspace_lost", "the session's workspace no longer exists")
	}
	if ctx.Err() == nil {
		h.opts.Logger.ErrorContext(ctx, "a request failed", "error", err)
	}
	if errors.Is(err, journal.ErrDamaged) {
		return refuse(http.StatusInternalServerError, "damaged", "the session's journal is damaged: the server's log says where")
	}
	return refuse(http.StatusInternalServerError, "internal", "the request failed: the server's log has the cause")
}
