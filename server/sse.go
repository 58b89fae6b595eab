package server

import (
	"cmp"
	"errors"
	"net/http"
	"sync"
	"time"
)

// heartbeat is short enough for the proxies that drop a silent connection.
const heartbeat = 15 * time.Second

// A stream writes server-sent events.
type stream struct {
	mu   sync.Mutex
	out  output
	beat *time.Timer
}

func newStream(w http.ResponseWriter) *stream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	s := &stream{out: output{w: w}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush("")
	s.beat = time.AfterFunc(heartbeat, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.flush(":\n\n") {
			s.beat.Reset(heartbeat)
		}
	})
	return s
}

// send writes one event after its other fields, and reports whether the client is still there.
func (s *stream) send(fields string, v any) bool { return s.queue(fields, v, true) }

// queue is send for an event that may be nil, and that waits for the next unless it is the last for now.
func (s *stream) queue(fields string, v any, last bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v != nil {
		outline, err := s.out.outline(v)
		s.out.err = cmp.Or(s.out.err, err)
		s.out.put([]byte(fields + "data: "))
		s.out.fill(outline)
		s.out.put([]byte("\n\n"))
	}
	return s.out.err == nil && (!last || s.flush(""))
}

func (s *stream) flush(text string) (alive bool) {
	if s.out.put([]byte(text)); s.out.err == nil {
		if err := http.NewResponseController(s.out.w).Flush(); !errors.Is(err, http.ErrNotSupported) {
			s.out.err = err
		}
	}
	return s.out.err == nil
}

func (s *stream) alive() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.err == nil
}

func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.err = http.ErrHandlerTimeout // for a heartbeat that is about to be written
	s.beat.Stop()
}
