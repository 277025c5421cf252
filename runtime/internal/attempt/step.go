package attempt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

const (
	maxSteps     = 256 // of one key, over all its attempts
	maxNameBytes = 255
)

// steps is what an attempt knows of its steps, beside what its claim says.
type steps struct {
	taken   map[string]*StepRun // the names that are running, or have succeeded
	running map[*StepRun]bool   // until each has returned, and has its result stored
	reached bool                // some step has been started or replayed
	blocked map[string]bool     // those whose last call the store has failed or put off
	list    listSearch
	ahead   readAhead

	undecided map[*StepRun]bool // those with a transaction that is not known to have ended
}

// A StepRun is one call of a step. It stands under [ContextKey] in the step's context.
type StepRun struct {
	attempt *Attempt
	name    string
	fits    checker
	ctx     context.Context
	cancel  context.CancelCauseFunc

	// Set before the step's functions are called.
	key     string       // of its result
	earlier *record.Step // its last start before this call, or nil
	stores  bool         // the key is held, so a retry may want the result

	// Guarded by the attempt's mutex.
	committed []byte          // the result that was last written in a transaction
	late      <-chan struct{} // is open while the result waits for the store
	succeeded bool
}

// Attempt implements [Holder].
func (s *StepRun) Attempt() *Attempt { return s.attempt }

// A Recovery asks whether a step that began and left no result has had its effect.
type Recovery[T any] func(ctx context.Context, began time.Time) (result T, done bool, err error)

// Step runs the step name of the request or job of ctx. ask may be nil.
func Step[T any](ctx context.Context, name string, work func(context.Context) (T, error), ask Recovery[T]) (result T, err error) {
	a, outer := Of(ctx)
	switch {
	case name == "" || len(name) > maxNameBytes:
		return result, fmt.Errorf("idempotency: a step's name has %d bytes; give it 1 to %d, the same in every attempt", len(name), maxNameBytes)
	case outer != nil:
		return result, fmt.Errorf("idempotency: step %q is inside step %q; call them one after the other", name, outer.name)
	case Passed(ctx) != nil:
		return result, errNoGuard
	case a == nil:
		return stepWithoutKey(ctx, keylessOf(ctx), name, work, ask)
	}
	s := &StepRun{attempt: a, name: name, fits: check[T]}
	s.ctx, s.cancel = context.WithCancelCause(withHolder(ctx, s))
	defer s.cancel(nil)
	if err := s.enter(ask != nil); err != nil {
		return result, s.notStarted(err)
	}
	defer s.exit()
	if result, err = runStep(s, work, ask); a.rehearsal != nil {
		a.rehearsal.StepEnded(s.key, err == nil)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.succeeded = err == nil
	if delete(a.steps.blocked, name); errors.Is(err, ErrStoreUnavailable) || errors.Is(err, storage.ErrInFlight) {
		a.steps.blocked[name] = true
	}
	return result, err
}

func runStep[T any](s *StepRun, work func(context.Context) (T, error), ask Recovery[T]) (result T, err error) {
	switch stored, err := s.recall(); {
	case err != nil:
		return result, err
	case stored != nil:
		return replay[T](stored)
	}
	if err := Storable[T](); err != nil {
		return result, err
	}
	if s.earlier != nil && ask != nil {
		if err := s.attempt.confirm(); err != nil {
			return result, s.notStarted(err)
		}
		switch found, done, err := ask(s.ctx, s.earlier.Began); {
		case err != nil:
			return failStep(s, result, err)
		case done:
			return finishStep(s, found)
		}
	}
	if s.earlier != nil && s.earlier.Kept {
		return result, ErrSpent
	}
	if err := s.start(); err != nil {
		return result, err
	}
	s.announce()
	if result, err = work(s.ctx); err != nil {
		return failStep(s, result, err)
	}
	return finishStep(s, result)
}

func (s *StepRun) notStarted(err error) error {
	return fmt.Errorf("idempotency: step %q was not started: %w", s.name, err)
}

// enter has the attempt hold its key for the step, if it may take one.
func (s *StepRun) enter(asks bool) error {
	a := s.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.phase == unclaimed: // as in strict middleware, before the handler or after a replay
		return errUnclaimed
	case a.phase == proceeding && asks:
		return errProceeding
	case a.steps.taken[s.name] != nil:
		return errors.New("it has already run in this attempt; give each step a name of its own, such as one with an item's id")
	case a.phase == draining && a.endsIn == released:
		return errReleased
	case a.phase != proceeding && a.over() != nil:
		return a.over()
	case a.steps.taken == nil:
		a.steps.taken, a.steps.running, a.steps.blocked = map[string]*StepRun{}, map[*StepRun]bool{}, map[string]bool{}
	}
	a.steps.taken[s.name], a.steps.running[s], s.stores = s, true, a.phase == holding || a.phase == draining
	return nil
}

// exit lets the attempt's key go, if that only waited for this step.
func (s *StepRun) exit() {
	a := s.attempt
	a.mu.Lock()
	if !s.succeeded {
		delete(a.steps.taken, s.name)
	}
	if s.late == nil {
		a.drain(s)
		return
	}
	a.mu.Unlock()
	go func() {
		<-s.late
		_, _ = s.lookup() // which notes a result that has arrived
		a.mu.Lock()
		a.drain(s)
	}()
}

// noteCommits looks for the results that transactions may have committed since.
func (a *Attempt) noteCommits() {
	a.mu.Lock()
	undecided := slices.Collect(maps.Keys(a.steps.undecided))
	a.mu.Unlock()
	for _, s := range undecided {
		if _, err := s.lookup(); errors.Is(err, ErrStoreUnavailable) {
			return
		}
	}
}

// drain forgets a step that has ended. It is called with the mutex held, and unlocks it.
func (a *Attempt) drain(s *StepRun) {
	if delete(a.steps.running, s); a.phase == draining && len(a.steps.running) == 0 {
		a.leave(a.endsIn, "")
	} else {
		a.mu.Unlock()
	}
}

// Rewind lets the steps that have succeeded be taken again, by a new call of its handler.
func (a *Attempt) Rewind() {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.steps.taken, func(_ string, s *StepRun) bool { return s.succeeded })
}

// recall finds out what has become of the step, and returns its result if it has one.
func (s *StepRun) recall() (stored []byte, err error) {
	a := s.attempt
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	if s.stores {
		if err := a.adoptList(s.ctx); err != nil {
			return nil, err
		}
	}
	a.mu.Lock()
	key := record.Record{Fingerprint: a.target.Fingerprint, Steps: a.claim.Steps}
	s.key = key.StepKey(a.target.Key, s.name)
	if step := key.Steps.Find(s.name); step != nil && a.phase != proceeding {
		s.earlier = new(*step)
	}
	a.mu.Unlock()
	if s.earlier == nil {
		return nil, nil
	}

	if err := a.terms.Store.Flush(a.values, storage.Finish, s.key); err != nil {
		return nil, unavailable(err)
	}
	if s.earlier.Finished && !a.terms.Store.Instant {
		stored, err = s.lookupAhead(&key)
	} else {
		stored, err = s.lookup()
	}
	// A listed step has a claim of its own, which can outlive its key's by a lease.
	for until := time.Now().Add(a.terms.Store.Lease); key.Steps.Listed && errors.Is(err, storage.ErrInFlight) && time.Now().Before(until) && wire.Sleep(s.ctx, maxPause); {
		stored, err = s.lookup()
	}
	if err == nil && stored == nil && s.earlier.Finished { // its result has expired
		err = ErrSpent
	}
	if err == nil || errors.Is(err, ErrSpent) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.steps.reached = true
	}
	return stored, err
}

// lookup returns the step's stored result, or nil if there is none.
func (s *StepRun) lookup() ([]byte, error) {
	a := s.attempt
	found, err := a.terms.Store.Lookup(a.values, storage.Finish, s.key)
	if err != nil {
		return nil, unavailable(err)
	}
	if !found.Pending {
		a.mu.Lock()
		delete(a.steps.undecided, s)
		a.mu.Unlock()
	}
	return s.read(&found)
}

// read returns the result in what the step's store key holds, and notes that it has one.
func (s *StepRun) read(found *storage.Found) ([]byte, error) {
	a := s.attempt
	if found.Kind == record.Claim {
		return nil, storage.ErrInFlight
	}
	answer := decide(found, a.target.Fingerprint, record.Result)
	if answer.Outcome == wire.Replayed || answer.Outcome == wire.ResponseUnavailable {
		s.noteFinished()
	}
	if answer.Outcome == "" || answer.Outcome == wire.Replayed {
		return answer.Result, nil
	}
	a.logUnreadable(answer.Cause)
	return nil, refusal(s.ctx, answer)
}

// noteFinished has the next swap say that the step has a result, so that it does not run
// again when that has expired.
func (s *StepRun) noteFinished() {
	s.attempt.mu.Lock()
	defer s.attempt.mu.Unlock()
	if step := s.attempt.claim.Steps.Find(s.name); step != nil {
		step.Finished = true
	}
}

// keep is called with the attempt's mutex held.
func (s *StepRun) keep() {
	if step := s.attempt.claim.Steps.Find(s.name); step != nil {
		step.Kept = true
	}
}

// start notes in the key's claim that the step begins now.
func (s *StepRun) start() error {
	a := s.attempt
	if err := s.ctx.Err(); err != nil {
		return err
	}
	a.mu.Lock()
	all, proceeds := &a.claim.Steps, a.phase == proceeding
	switch step := all.Find(s.name); {
	case step != nil:
		step.Began = record.Now()
	case len(all.Started) < maxSteps:
		all.Started = append(all.Started, record.Step{Name: s.name, Began: record.Now()})
	default:
		a.mu.Unlock()
		return fmt.Errorf("idempotency: step %q: a key can have %d steps; make a job of each item of a long list", s.name, maxSteps)
	}
	a.mu.Unlock()
	if proceeds {
		return nil
	}

	err := a.save(s.ctx)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case err == nil:
		a.steps.reached = true
		return nil
	case s.earlier != nil:
		all.Find(s.name).Began = s.earlier.Began
	default:
		all.Started = slices.DeleteFunc(all.Started, func(step record.Step) bool { return step.Name == s.name })
	}
	return s.notStarted(err)
}

// failStep returns what a step gives whose function has failed with err.
func failStep[T any](s *StepRun, result T, err error) (T, error) {
	if s.stores && errors.Is(err, storage.ErrClaimLost) { // its transaction has met another attempt's result
		if stored, _ := s.lookup(); stored != nil {
			return replay[T](stored)
		}
	}
	return result, err
}

// finishStep stores result, and returns the result that stands.
func finishStep[T any](s *StepRun, result T) (T, error) {
	if !s.stores {
		_, result = recordOf(s.attempt.terms, result)
		return result, nil
	}
	r := record.Record{Kind: record.Spent}
	encoded := false
	defer func() {
		if !encoded { // the work is done, whatever becomes of its result
			_, _ = s.store(r)
		}
	}()
	r, result = recordOf(s.attempt.terms, result)
	encoded = true
	switch other, err := s.store(r); {
	case err != nil:
		var none T
		return none, err
	case other != nil:
		return replay[T](other)
	}
	return result, nil
}

// store makes r the step's record, or returns the result that stands in its place.
func (s *StepRun) store(r record.Record) (other []byte, err error) {
	a := s.attempt
	a.mu.Lock()
	w := s.write(&r)
	inTransaction, kept := s.committed != nil && bytes.Equal(s.committed, r.Data), a.claim.Steps.Find(s.name).Kept
	w.Rivalled = s.committed == nil
	over := a.phase == finished
	a.mu.Unlock()
	switch {
	case inTransaction && !kept: // it is replayed if and only if that commits
		other, _ = s.lookup()
		return other, nil
	case over: // nothing resumes, and the result would outlive its key
		return nil, nil
	}

	a.count(len(w.Key)+len(w.Value), w.Lifetime)
	written := a.terms.Store.Write(a.values, w)
	switch {
	case written.Other.Value != nil:
		if w.Rivalled {
			a.terms.Store.Log.ClaimLost(a.terms.Operation, record.ID(s.key))
		}
		return s.read(&written.Other)
	case written.Late == nil:
		s.noteFinished()
		return nil, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.late = written.Late
	if s.earlier != nil && a.history.resumed || a.lease.lost || a.phase != finished && time.Since(a.lease.confirmed) >= a.terms.Store.Lease {
		return nil, unavailable(errors.New("the step's result is not yet stored, and another attempt may have left one"))
	}
	return nil, nil
}

// write returns the write of the step's record. The attempt's mutex is held.
func (s *StepRun) write(r *record.Record) storage.Write {
	a := s.attempt
	r.Fingerprint = a.target.Fingerprint
	own := a.claim.Attempt
	return storage.Write{Kind: storage.Record, Key: s.key, Attempt: own, Old: own.Owner[:], Value: a.terms.Store.Codec.Encode(s.key, r), Lifetime: own.TTL}
}

// commit passes r to write, which puts it in a transaction.
func (s *StepRun) commit(r record.Record, write Writer) error {
	a := s.attempt
	a.mu.Lock()
	w, running, first := s.write(&r), a.steps.running[s], s.committed == nil
	over := a.phase == finished
	a.mu.Unlock()
	switch {
	case !s.stores || over:
		return nil
	case !running:
		return errors.New("idempotency: the step has ended; store its result before its function returns")
	}
	if err := write(w.Key, w.Old, w.Value, w.Lifetime); err != nil {
		return err
	}
	if first {
		a.count(len(w.Key)+len(w.Value), w.Lifetime)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.committed = r.Data; a.steps.undecided == nil {
		a.steps.undecided = map[*StepRun]bool{}
	}
	a.steps.undecided[s] = true
	return nil
}
