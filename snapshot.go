package rein

import (
	"maps"
	"slices"

	"github.com/rein/rein/llm"
)

// A Snapshot is a session's state at one moment.
type Snapshot struct {
	Position Position
	// Run is the latest run's id, and Result its ending. Result is nil while the
	// run is going, or if a crash cut it off.
	Run    string
	Result *Result
	// Messages is the conversation as the model would next see it.
	Messages []llm.Message
	// Pending are the open questions, and Inputs the inputs not yet applied.
	Pending []Question
	Inputs  []*InputAccepted
	// Workspace says where the session's files are.
	Workspace string
	// Notes are the values that the caller and the tools have remembered.
	Notes map[string]string
}

// Snapshot returns the session's present state.
func (s *Session) Snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot()
}

func (st *state) snapshot() Snapshot {
	snap := Snapshot{Position: Position{Seq: st.seq}, Messages: slices.Clip(st.history), Pending: st.questions(), Inputs: slices.Clone(st.inbox), Notes: maps.Clone(st.notes)}
	if st.run != nil {
		snap.Run, snap.Result = st.run.id, st.ended[st.run.id]
	}
	if st.workspace != nil {
		snap.Workspace = st.workspace.Location
	}
	return snap
}
