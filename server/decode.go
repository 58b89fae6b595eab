package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/rein/rein"
)

// How long a client may take over a JSON body or an event, and over files.
const (
	messageTimeout  = time.Minute
	transferTimeout = 30 * time.Minute
)

// limit bounds the body in size and time. Call lift once it is read whole, since a
// deadline that passes later would end the request.
func (r *request) limit(size int64, timeout time.Duration) (lift func(), err error) {
	if r.ContentLength > size {
		return nil, &http.MaxBytesError{Limit: size}
	}
	r.Body = http.MaxBytesReader(r.w, r.Body, size)
	conn := http.NewResponseController(r.w)
	_ = conn.SetReadDeadline(time.Now().Add(timeout)) // the host's wrapper may have no deadlines
	return func() { _ = conn.SetReadDeadline(time.Time{}) }, nil
}

// decode reads the body, which may be empty. A field that the API lacks is an error.
func (h *Handler) decode(r *request, into any, opts ...json.Options) error {
	lift, err := r.limit(h.opts.MaxBody, messageTimeout)
	if err != nil {
		return err
	}
	if err = decodeJSON(r.Body, into, opts...); err == nil {
		lift()
	}
	return err
}

func decodeJSON(from io.Reader, into any, opts ...json.Options) error {
	data, err := io.ReadAll(from)
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF"))); err == nil && len(data) > 0 {
		err = json.Unmarshal(data, into, jsonForm, json.RejectUnknownMembers(true), json.JoinOptions(opts...))
	}
	if bad := (*json.SemanticError)(nil); errors.As(err, &bad) && errors.Is(err, json.ErrUnknownName) {
		return badInput("the body has the field %.100q, which this route does not take", bad.JSONPointer)
	} else if bad != nil {
		return badInput("the body has the wrong kind of value at %.100q: see /v1/openapi.json", bad.JSONPointer)
	} else if err != nil {
		return fmt.Errorf("%w: the body can't be read as JSON: %w", rein.ErrInput, err)
	}
	return nil
}
