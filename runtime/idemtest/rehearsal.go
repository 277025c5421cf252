package idemtest

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/record"
)

// A registry is the [attempt.Rehearsals] of the process. Its mutex also guards each of them.
type registry struct {
	mu      sync.Mutex
	running []*rehearsal
}

var rehearsals registry

// Find gives a rehearsal to the first guard that sees its key. Any later one belongs to a
// service that the handler calls.
func (g *registry) Find(target attempt.Target) attempt.Rehearsal {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.running {
		// The key may have other parts, or have become an integer.
		if r.storeKey == "" && (strings.Contains(target.Text, r.key) || strings.Contains(target.Text, textLike("0", r.key))) {
			r.storeKey = target.Key
			return r
		}
	}
	return nil
}

func (g *registry) Awaits(key string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.running, func(r *rehearsal) bool { return slices.Contains(r.held, key) })
}

// A rehearsal is what the guard tells of one attempt of a request: the first, or its retry.
type rehearsal struct {
	key   string
	first bool

	storeKey string    // of the request, once a guard has seen it
	steps    []*step   // in the order of their first calls
	outerIDs [][]*step // for each ID taken outside a step's context, the steps under its key that were running
	held     []string  // the keys whose records are held back
	body     []byte    // of the response, before middleware outside the guard has had it
	hasBody  bool
}

type step struct {
	key, name string
	within    []string // the keys whose contexts its function can see

	ran       bool // its function did, so it was not replayed
	running   bool
	succeeded bool
	tookID    bool // from its own context
}

// rehearse follows the next request with key, until [rehearsal.end].
func rehearse(key string, first bool) *rehearsal {
	attempt.Rehearse(&rehearsals)
	r := &rehearsal{key: key, first: first}
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	rehearsals.running = append(rehearsals.running, r)
	return r
}

func (r *rehearsal) end() {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	rehearsals.running = slices.DeleteFunc(rehearsals.running, func(other *rehearsal) bool { return other == r })
}

// find returns the step with key, or nil. The mutex is held.
func (r *rehearsal) find(key string) *step {
	if i := slices.IndexFunc(r.steps, func(s *step) bool { return s.key == key }); i >= 0 {
		return r.steps[i]
	}
	return nil
}

// note changes what is known of the step with key.
func (r *rehearsal) note(key string, change func(*step)) {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	s := r.find(key)
	if s == nil {
		s = &step{key: key}
		r.steps = append(r.steps, s)
	}
	change(s)
}

func (r *rehearsal) StepStarted(key, name string, within []string) {
	r.note(key, func(s *step) { s.name, s.within, s.ran, s.running = name, within, true, true })
}

func (r *rehearsal) StepEnded(key string, succeeded bool) {
	r.note(key, func(s *step) { s.running, s.succeeded = false, succeeded })
}

func (r *rehearsal) TookID(key, stepKey string) {
	if stepKey != "" {
		r.note(stepKey, func(s *step) { s.tookID = true })
		return
	}
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	r.outerIDs = append(r.outerIDs, slices.DeleteFunc(slices.Clone(r.steps), func(s *step) bool { return !s.running || !slices.Contains(s.within, key) }))
}

// HoldsBack does so only if the retry can replay every step, so that none has its effect twice.
func (r *rehearsal) HoldsBack(key string, stored record.Record, hasSteps bool) bool {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	if key == r.storeKey {
		r.body, r.hasBody = bytes.Clone(stored.Response.Body), true
	}
	if !r.first || !hasSteps || slices.ContainsFunc(r.steps, func(s *step) bool { return !s.succeeded }) {
		return false
	}
	r.held = append(r.held, key)
	return true
}

// heldResponse reports whether the request's key waits for a retry.
func (r *rehearsal) heldResponse() bool {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	return slices.Contains(r.held, r.storeKey)
}
