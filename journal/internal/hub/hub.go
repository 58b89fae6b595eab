// Package hub wakes the goroutines of this process that wait on a topic.
package hub

import "sync"

// A Hub holds the waiters, by topic. The zero value is ready.
type Hub struct {
	mu      sync.Mutex
	waiters map[string]map[chan struct{}]bool
}

// Listen returns a channel that has a value after any Wake of the topic.
func (h *Hub) Listen(topic string) (wake <-chan struct{}, stop func()) {
	c := make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiters == nil {
		h.waiters = map[string]map[chan struct{}]bool{}
	}
	if h.waiters[topic] == nil {
		h.waiters[topic] = map[chan struct{}]bool{}
	}
	h.waiters[topic][c] = true
	return c, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(h.waiters[topic], c); len(h.waiters[topic]) == 0 {
			delete(h.waiters, topic)
		}
	}
}

// Wake never blocks.
func (h *Hub) Wake(topic string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	nudge(h.waiters[topic])
}

// WakeAll wakes every topic.
func (h *Hub) WakeAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, waiters := range h.waiters {
		nudge(waiters)
	}
}

func nudge(waiters map[chan struct{}]bool) {
	for c := range waiters {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}
