package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rein/rein/internal/clip"
)

const (
	requestTimeout = time.Minute
	maxReply       = 1 << 20
	// A plan may allow one creation a second, so many sessions that start together must wait their turns.
	maxWaiting = 2 * time.Minute
)

// A refusal is an HTTP answer other than success.
type refusal struct {
	status  int
	message string
	after   time.Duration
}

func (r *refusal) Error() string {
	text := fmt.Sprintf("E2B answered %d: %s", r.status, r.message)
	if r.status == http.StatusUnauthorized {
		text += " (check E2B_API_KEY)"
	}
	return text
}

func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	return 0
}

// send returns the body of a success.
func (b *box) send(req *http.Request) (io.ReadCloser, error) {
	res, err := b.Client.Do(req)
	if err != nil {
		return nil, err
	} else if res.StatusCode/100 == 2 {
		return res.Body, nil
	}
	defer res.Body.Close()
	data, _ := io.ReadAll(io.LimitReader(res.Body, maxReply))
	var reply struct{ Message string }
	_ = json.Unmarshal(data, &reply)
	seconds, _ := strconv.ParseInt(res.Header.Get("Retry-After"), 10, 32)
	message := strings.ReplaceAll(cmp.Or(reply.Message, string(data)), b.APIKey, "…")
	return nil, &refusal{res.StatusCode, clip.Clean(clip.Head(message, 500)), time.Duration(seconds) * time.Second}
}

// control calls the control plane. It tries again only when told to, never after
// a dropped connection, since the request may have had its effect.
func (b *box) control(ctx context.Context, method, path string, body, reply any) error {
	deadline := time.Now().Add(maxWaiting)
	for pause := 200 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 10*time.Second) {
		err := b.request(ctx, method, path, body, reply)
		r, ok := errors.AsType[*refusal](err)
		if !ok || r.status != http.StatusTooManyRequests && r.status != http.StatusBadGateway && r.status != http.StatusServiceUnavailable {
			return err
		}
		wait := max(r.after, 0) + pause/2 + rand.N(pause/2)
		if wait > time.Until(deadline) {
			return err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (b *box) request(ctx context.Context, method, path string, body, reply any) error {
	if path == "/v2/sandboxes" { // cancelling it could leave a machine that nobody knows of
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var data []byte
	if body != nil {
		data, _ = json.Marshal(body) // plain maps
	}
	req, err := http.NewRequestWithContext(ctx, method, b.APIURL+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	req.Header.Set("X-API-Key", b.APIKey)
	req.Header.Set("Content-Type", "application/json")
	answer, err := b.send(req)
	if err != nil {
		return err
	}
	defer answer.Close()
	if reply == nil {
		return nil
	}
	return json.NewDecoder(io.LimitReader(answer, maxReply)).Decode(reply)
}
