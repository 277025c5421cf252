package attempt

import (
	"sync/atomic"

	"github.com/idemgen/idemgen/runtime/internal/record"
)

// This file lets package idemtest rehearse a resume. Only code in the same process can
// start a rehearsal, and without one each hook is a test for nil.

// Rehearsals are those that run in the process.
type Rehearsals interface {
	// Find returns the rehearsal that has just sent a request for target, or nil.
	Find(target Target) Rehearsal

	// Awaits reports whether one has held back the record of a key, and is about to retry.
	Awaits(key string) bool
}

// A Rehearsal follows the attempt of one request, and those of the jobs and requests inside
// it, outside its steps. Keys and steps are named by their store keys.
type Rehearsal interface {
	// StepStarted comes before a step's function, so never for a replay. within has the keys
	// of its attempt and of those around that.
	StepStarted(step, name string, within []string)

	// StepEnded comes after each call of a step.
	StepEnded(step string, succeeded bool)

	// TookID comes with each call of [ID] under key. step is empty for that key's own.
	TookID(key, step string)

	// HoldsBack is offered the record of each attempt that a retry could follow, and reports
	// whether to release its key instead. hasSteps is whether one has run in or inside it.
	HoldsBack(key string, r record.Record, hasSteps bool) bool
}

var rehearsals atomic.Pointer[Rehearsals]

// Rehearse has every guard in the process consult r.
func Rehearse(r Rehearsals) { rehearsals.Store(&r) }

// findRehearsal makes a request part of the rehearsal that has sent it, if any has. It goes
// by the key, since a context's values do not pass every router and middleware. The mutex
// is held.
func (a *Attempt) findRehearsal() {
	if all := rehearsals.Load(); all != nil && a.rehearsal == nil && a.terms.Replays == record.Response {
		a.rehearsal = (*all).Find(a.target)
	}
}

// rehearsed returns the attempt's rehearsal, to a goroutine that may run beside its claim.
func (a *Attempt) rehearsed() Rehearsal {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.rehearsal
}

// awaited reports whether a job is left to a rehearsal's retry.
func awaited(key string) bool {
	all := rehearsals.Load()
	return all != nil && (*all).Awaits(key)
}

// announce tells a rehearsal that the step's function is about to run.
func (s *StepRun) announce() {
	if r := s.attempt.rehearsal; r != nil {
		var within []string
		for a := s.attempt; a != nil; a = a.outer {
			a.hasSteps.Store(true)
			a.mu.Lock()
			within = append(within, a.target.Key)
			a.mu.Unlock()
		}
		r.StepStarted(s.key, s.name, within)
	}
}

// heldBack reports whether a rehearsal has the attempt end without its record r. It never
// does where no retry would come as far as this attempt.
func (a *Attempt) heldBack(r *record.Record) bool {
	if a.rehearsal == nil || r.Kind == record.Spent {
		return false
	}
	for each := a; each != nil; each = each.outer {
		if status := each.Status(); !status.Holds || status.AtMostOnce || each.Committed() != nil {
			return false
		}
	}
	return a.rehearsal.HoldsBack(a.target.Key, *r, a.hasSteps.Load())
}
