// Package attempt is the life of a key: its states, the attempts that claim it, their
// leases, and the jobs and steps that run under it. It knows nothing of HTTP.
//
// An unfinished key holds one claim, which lives for a lease and then for the ttl. So
// the lease has ended when no more than the ttl is left, by the store's clock. Every
// change to a claim is one compare-and-swap, which fails for an attempt that has lost
// its key.
package attempt

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// A Keeper is what all attempts of one guard share.
type Keeper struct {
	Store     *storage.Store
	Quota     *Quota
	Wait      time.Duration // for an attempt in flight
	MaxRun    time.Duration // 0 for no bound but the ttl's
	MaxResult int64         // the largest body or result that is stored

	held    atomic.Int64
	watches watches
}

// Held returns how many attempts have claimed a key and not yet let it go.
func (k *Keeper) Held() int { return int(k.held.Load()) }

// Terms are the rules for the attempts of one operation. They never change.
type Terms struct {
	*Keeper
	Operation  string
	Replays    record.Kind // what a finished attempt leaves: a response or a result
	TTL        time.Duration
	AtMostOnce bool          // a crash spends the key
	Proceed    bool          // on a failure of the store, so a claim that it may lose beats none
	Grace      time.Duration // how long the attempt's context outlives its caller's
}

// A Target is what an attempt asks for.
type Target struct {
	Key         string // in the store
	Text        string // as its client has it
	Subject     string
	Fingerprint record.Digest

	Job     *record.Job // what is to be stored of a resumable job, or nil
	Resumes bool        // it only takes over such a job, and only when that is due
}

// A phase is how far an attempt has come:
//
//	unclaimed ─► holding ─► (draining) ─► finished or released
//	    └──────► proceeding
type phase byte

const (
	unclaimed  phase = iota
	proceeding       // it runs without its key, since the store has failed
	holding
	draining // it has ended without a record, and holds its key for the steps that are still running
	finished // with a record
	released
)

// An Attempt is one try to run something under a key.
type Attempt struct {
	// Set by New.
	terms  *Terms
	caller context.Context
	values context.Context // has the values of the attempt's context, and never ends
	holder Holder
	outer  *Attempt // the one that it runs inside, or nil

	// Owned by the goroutine that claims the key, and fixed from then on.
	run   runContext
	watch *watch // where duplicates wait for it, or nil

	// Only for a test. The first is set before the handler or job runs, and is otherwise nil.
	rehearsal Rehearsal
	hasSteps  atomic.Bool // one has run in the attempt, or in another inside it

	// The rest is guarded by mu, which is never held during a call to the store.
	mu          sync.Mutex
	target      Target
	host        *Attempt // an outer attempt that holds the same key, and stands in for this one
	phase       phase
	endsIn      phase // what follows an ending without a record, after any draining
	unclaimedID string
	history     history
	lease       lease
	steps       steps

	claim     record.Record  // what the key is to hold
	value     []byte         // the claim that was last sent
	undo      *storage.Write // puts back what the key held before
	committed *record.Record // what was last written in a transaction
	written   []byte         // and its value
}

// New returns an attempt for a caller with ctx. Its own context has holder under
// [ContextKey].
func New(ctx context.Context, terms *Terms, holder Holder) *Attempt {
	a := &Attempt{terms: terms, caller: ctx, values: withHolder(context.WithoutCancel(ctx), holder), holder: holder}
	var step *StepRun
	if a.outer, step = Of(ctx); a.outer != nil && step == nil { // a retry skips what is inside a step
		a.rehearsal = a.outer.rehearsed()
	}
	return a
}

// Holder returns the request or job that makes the attempt.
func (a *Attempt) Holder() Holder { return a.holder }

// Outer returns the attempt that this one runs inside, or nil.
func (a *Attempt) Outer() *Attempt { return a.outer }

// Acting returns the attempt that has the key: an outer one that this one has joined,
// or else itself.
func (a *Attempt) Acting() *Attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.host != nil {
		return a.host
	}
	return a
}

// A Status is what an attempt knows that bears on its ending.
type Status struct {
	Claimed     bool // it has had its key
	Holds       bool // and has not settled it
	Kept        bool // Keep was called
	AtMostOnce  bool // so it was, or a policy says the same
	Foreign     bool // the key's steps are another request's, so it must leave nothing
	MissedSteps bool // the key has steps and it has reached none, or the store has kept it from one
}

// Status returns what the attempt knows now.
func (a *Attempt) Status() Status {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Status{
		Claimed: a.phase >= holding, Holds: a.phase == holding, Kept: a.history.kept, AtMostOnce: a.claim.Attempt.Kept,
		Foreign:     a.history.foreign,
		MissedSteps: len(a.claim.Steps.Started) > 0 && !a.steps.reached || len(a.steps.blocked) > 0 && !a.claim.Attempt.Kept,
	}
}

// Proceed notes that the attempt runs without its key, since the store has failed.
func (a *Attempt) Proceed() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.phase = proceeding
}

// Panicked notes that what the attempt runs has panicked.
func (a *Attempt) Panicked() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.history.panicked = true
}

// ID returns the identifier of the innermost request, job or step of ctx.
func ID(ctx context.Context) (id string, ok bool) {
	a, s := Of(ctx)
	switch {
	case Passed(ctx) != nil:
		return "", false
	case a == nil:
		return keylessOf(ctx).ownID(), false
	case s != nil:
		if a.rehearsal != nil {
			a.rehearsal.TookID(a.target.Key, s.key)
		}
		return record.ID(s.key), true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.target.Key == "" { // as in strict middleware, before the key is checked
		a.unclaimedID = cmp.Or(a.unclaimedID, randomID())
		return a.unclaimedID, false
	}
	if a.history.tookID = true; a.rehearsal != nil {
		a.rehearsal.TookID(a.target.Key, "")
	}
	return record.ID(a.target.Key), true
}

// Key returns the key of the innermost request or job of ctx.
func Key(ctx context.Context) (key string, ok bool) {
	a, _ := Of(ctx)
	if a == nil {
		return "", false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.target.Text, a.target.Text != ""
}

// Keep lets no other attempt follow that of the innermost request, job or step of ctx.
func Keep(ctx context.Context) error {
	a, s := Of(ctx)
	if a == nil {
		return Passed(ctx)
	}
	a.mu.Lock()
	phase, known, yielded := a.phase, s == nil && a.terms.AtMostOnce, a.endsIn == finished
	if s != nil {
		s.keep()
	} else {
		a.history.kept, a.claim.Attempt.Kept = true, true
	}
	a.mu.Unlock()
	switch {
	case phase == unclaimed:
		return errUnclaimed
	case phase == proceeding:
		return errProceeding
	case phase == finished && yielded:
		return errReleased
	case known && phase == holding:
		return a.confirm()
	}
	return a.save(ctx)
}

func (a *Attempt) count(size int, ttl time.Duration) { a.terms.Quota.Add(a.target.Subject, size, ttl) }
