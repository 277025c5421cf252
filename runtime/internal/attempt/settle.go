package attempt

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// Complete, Release, Yield and Undo each settle the key. If the attempt does not hold
// it, they do nothing, and their outcome is "".

// Complete stores r, which gets the key's fingerprint and steps.
func (a *Attempt) Complete(r record.Record) wire.Outcome {
	if a.heldBack(&r) {
		return a.Release(true)
	}
	a.mu.Lock()
	if a.phase != holding {
		a.mu.Unlock()
		return ""
	}
	w := a.letGo(finished, storage.Record)
	w.Value, w.Lifetime, w.Rivalled = a.encode(&r), w.Attempt.TTL, a.committed == nil
	if w.Latest = a.latest; w.Large() {
		a.lease.large = true
		a.goOnRenewing(queued)
	}
	a.mu.Unlock()

	a.count(len(w.Key)+len(w.Value), w.Lifetime)
	written, outcome := a.terms.Store.Write(a.values, w), wire.Stored
	a.holdUntil(written.Late)
	switch {
	case written.Late != nil:
		outcome = wire.Deferred
	case r.Kind == record.Spent:
		outcome = wire.Spent
	}
	if !a.dropUnnamed(&written.Other) && written.Late == nil && written.Other.Kind != record.Claim {
		_ = a.terms.dropInput(a.values, w.Key, &w.Attempt) // or else Resume does
	}
	return a.settled(outcome, written.Other.Value != nil && w.Rivalled)
}

// latest returns the claim that a record which leaves now is to replace.
func (a *Attempt) latest() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lease.large {
		a.lease.recordSent = time.Now()
	}
	return a.value
}

// goOnRenewing holds a finished key for its record. The mutex is held.
func (a *Attempt) goOnRenewing(why storing) {
	a.lease.storing = why
	a.lease.timer.Reset(time.Until(a.lease.confirmed.Add(a.terms.Store.Lease / 3)))
}

// holdUntil holds a finished key until late is closed, or no longer if that is nil.
func (a *Attempt) holdUntil(late <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if late == nil {
		a.lease.storing = stored
		a.lease.timer.Stop()
		return
	}
	a.goOnRenewing(overdue)
	go func() {
		<-late
		a.holdUntil(nil)
	}()
}

// Release lets a retry run, unless a transaction has committed the key's record. failed
// is false for an attempt that has sent its client elsewhere. The key stays held until
// every step that was started has returned, and has its result stored.
func (a *Attempt) Release(failed bool) wire.Outcome { return a.end(released, wire.Released, failed) }

// Yield is like Release, for an attempt that leaves it to the transaction of
// [Attempt.Commit] whether the key has a record. outcome holds if that commits.
func (a *Attempt) Yield(outcome wire.Outcome) wire.Outcome { return a.end(finished, outcome, true) }

func (a *Attempt) end(next phase, outcome wire.Outcome, failed bool) wire.Outcome {
	a.noteCommits()
	a.mu.Lock()
	if a.phase != holding {
		a.mu.Unlock()
		return ""
	}
	if a.history.failed, a.endsIn = failed, next; len(a.steps.running) > 0 {
		a.phase = draining
		a.mu.Unlock()
		return outcome
	}
	return a.leave(next, outcome)
}

// Undo puts back what the key held before, for an attempt that has run nothing.
func (a *Attempt) Undo() {
	a.mu.Lock()
	if a.phase != holding {
		a.mu.Unlock()
		return
	}
	now, w := a.letGo(released, storage.Undo), *a.undo
	w.Old, w.Unsure = now.Old, now.Unsure
	a.mu.Unlock()
	if a.terms.Store.Write(a.values, w).Late == nil && w.Value == nil {
		_ = a.terms.dropInput(a.values, w.Key, &w.Attempt) // or else Resume does
	}
	a.terms.held.Add(-1)
}

// leave ends the attempt without a record of its own. It is called with the mutex held,
// and unlocks it.
func (a *Attempt) leave(next phase, outcome wire.Outcome) wire.Outcome {
	w, h, written := a.letGo(next, storage.Undo), a.history, a.written
	if h.steps = len(a.claim.Steps.Started) > 0; h.remembers() {
		claim := a.claim
		claim.Attempt.Progress, claim.Attempt.Kept, w.Lifetime = record.Failed, h.kept, claim.Attempt.TTL
		if h.panicked && a.terms.Replays == record.Response {
			claim.Attempt.Progress, w.Lifetime = record.Panicked, w.Lifetime+a.terms.Store.Lease
		}
		w.Kind, w.Value = storage.Unfinished, a.terms.Store.Codec.Encode(w.Key, &claim)
	}
	// Only an outcome that depends on the transaction is worth a lookup.
	w.Unsure = w.Unsure || written != nil && outcome == wire.Released
	lapsed := time.Since(a.lease.confirmed) >= a.terms.Store.Lease
	a.mu.Unlock()

	if w.Value != nil && !h.resumed && next == released {
		a.count(len(w.Key)+len(w.Value), w.Lifetime)
	}
	other := a.terms.Store.Write(a.values, w).Other
	if a.dropUnnamed(&other) && outcome == wire.Released {
		outcome = wire.Stored
	}
	// Within the lease, another's claim is that of a retry which came after this write.
	return a.settled(outcome, lapsed && other.Value != nil && written == nil)
}

// dropUnnamed reports whether found is the record that the attempt has committed. It then
// deletes the job's input, and the results of later steps, which that record does not name.
func (a *Attempt) dropUnnamed(found *storage.Found) (committed bool) {
	a.mu.Lock()
	committed, steps := found.Value != nil && bytes.Equal(found.Value, a.written), slices.Clone(a.claim.Steps.Started)
	own := a.claim.Attempt
	a.mu.Unlock()
	if !committed {
		return false
	}
	_ = a.terms.dropInput(a.values, a.target.Key, &own) // or else Resume does
	for _, step := range steps {
		if found.Steps.Find(step.Name) == nil {
			_ = a.terms.Store.Delete(a.values, found.StepKey(a.target.Key, step.Name)) // or else it expires
		}
	}
	return true
}

// letGo ends the renewals, and returns the start of the attempt's last write. The mutex
// is held.
func (a *Attempt) letGo(next phase, kind storage.WriteKind) storage.Write {
	a.phase = next
	a.lease.timer.Stop()
	return storage.Write{Kind: kind, Key: a.target.Key, Attempt: a.claim.Attempt, Old: a.value, Unsure: a.claim.Attempt.Revision > 0}
}

func (a *Attempt) settled(outcome wire.Outcome, lost bool) wire.Outcome {
	a.terms.held.Add(-1)
	a.mu.Lock()
	lost = lost || a.lease.lost
	a.mu.Unlock()
	if lost {
		a.terms.Store.Log.ClaimLost(a.terms.Operation, record.ID(a.target.Key))
		return wire.ClaimLost
	}
	return outcome
}

// encode returns the value of r, as the key's record. The mutex is held.
func (a *Attempt) encode(r *record.Record) []byte {
	r.Fingerprint, r.Steps, r.Attempt = a.target.Fingerprint, a.claim.Steps, a.claim.Attempt
	return a.terms.Store.Codec.Encode(a.target.Key, r)
}

// A Writer writes a record within a transaction, as package idempotency describes.
type Writer = func(key string, claim, record []byte, ttl time.Duration) error

var errOtherStore = errors.New("idempotency: the key was claimed in another store; complete it with the store in the guard's Config, and give any wrapper of that an Unwrap method")

// otherStore returns why a transaction of store cannot hold the attempt's records, or nil.
func (a *Attempt) otherStore(store storage.Backend) error {
	if err := a.terms.Store.CanCommit(); err != nil || a.terms.Store.Has(store) {
		return err
	}
	return errOtherStore
}

// CanCommit returns an error unless the attempt may write its record in a
// transaction of store.
func (a *Attempt) CanCommit(store storage.Backend) error {
	switch status, err := a.Status(), a.otherStore(store); {
	case err != nil:
		return err
	case !status.Holds:
		return errors.New("idempotency: the key is already settled; complete it before the handler flushes its response or returns")
	case status.Foreign:
		return errors.New("idempotency: the key belongs to another request, which has begun its steps")
	}
	return nil
}

// Commit passes r to write.
func (a *Attempt) Commit(r record.Record, write Writer) error {
	a.mu.Lock()
	claim, value, ttl := a.value, a.encode(&r), a.claim.Attempt.TTL
	a.mu.Unlock()
	if err := write(a.target.Key, claim, value, ttl); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.committed == nil {
		a.count(len(a.target.Key)+len(value), ttl)
	}
	a.committed, a.written = &r, value
	return nil
}

// Committed returns the record that was last given to [Attempt.Commit], or nil.
func (a *Attempt) Committed() *record.Record {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.committed
}
