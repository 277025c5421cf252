package attempt

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// A lease is an attempt's hold on its key. It costs a timer, and no goroutine.
type lease struct {
	confirmed  time.Time // the store's lease began no earlier
	until      time.Time // when renewals end, so that a hung handler frees its key
	recordSent time.Time // when a large record last left for the store
	timer      *time.Timer
	renewals   int     // those that are on their way
	storing    storing // what is still to be stored, of a key that is finished
	large      bool    // its record costs more than a renewal
	lost       bool    // another attempt has taken the key

	// Changes that come together share a swap. The holder of the turn makes it, and
	// owns the two fields below.
	turn    chan struct{}
	saved   uint64 // the revision that the last such swap had at least
	failure error  // and its result
}

// A storing is how far the record of a finished key has come. Until the store has it, the
// key is held as before.
type storing byte

const (
	stored  storing = iota // or else it is on its way, and costs no more than a renewal
	queued                 // it is large, and waits for its turn
	overdue                // the store has failed to take it
)

// maxRenewals lets one renewal go past another that is stalled, and no more pile up.
const maxRenewals = 2

// hold begins the renewals of a claim that was sent at sent.
func (a *Attempt) hold(claim record.Record, value []byte, undo *storage.Write, sent time.Time) {
	a.Context() // a renewal may have to cancel it
	t := a.terms
	t.held.Add(1)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.phase, a.claim, a.value, a.undo, a.history.resumed = holding, claim, value, undo, undo.Value != nil
	a.history.resumable = claim.Attempt.Resumable()
	a.lease = lease{confirmed: sent, until: sent.Add(max(t.TTL, time.Hour))}
	if t.MaxRun > 0 {
		a.lease.until = time.Now().Add(t.MaxRun)
	}
	a.lease.timer = time.AfterFunc(min(time.Until(sent.Add(t.Store.Lease/3)), time.Until(a.lease.until)), a.renew)
}

func (a *Attempt) renew() {
	lease := a.terms.Store.Lease
	if wait := a.timeForRecord(); wait > 0 {
		a.renewIn(wait)
		return
	}
	if !a.renewIn(lease / 3) { // set first, so that the next need not wait for one that is stalled
		return
	}
	a.mu.Lock()
	a.lease.renewals++
	crowded, late := a.lease.renewals > maxRenewals, a.lease.storing == overdue
	a.mu.Unlock()
	switch {
	case crowded:
	case late && a.terms.Store.Flush(a.values, storage.Renewal, a.target.Key) == nil: // the record does as well
	case errors.Is(a.swap(storage.Renewal), ErrStoreUnavailable):
		a.renewIn(min(lease/12, time.Second))
	default:
		a.noteCommits()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lease.renewals--
}

// timeForRecord returns how long a renewal waits for a large record that may be on its way. If it
// overtook that, the record would find another claim than it expects, and be sent again.
func (a *Attempt) timeForRecord() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	store := a.terms.Store
	return min(time.Until(a.lease.recordSent.Add(store.Timeout)), time.Until(a.lease.confirmed.Add(store.Lease/2)))
}

// needsLease reports whether the key is still to be held. The mutex is held.
func (a *Attempt) needsLease() bool { return a.phase <= draining || a.lease.storing != stored }

// renewIn sets the time of the next renewal, and reports whether there are any more.
func (a *Attempt) renewIn(d time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	left := time.Until(a.lease.until)
	switch {
	case !a.needsLease() || a.lease.lost:
		return false
	case a.phase == finished:
		a.lease.timer.Reset(d)
		return true
	case left > 0:
		a.lease.timer.Reset(min(d, left))
	case a.terms.MaxRun > 0:
		a.abort(errMaxRun)
	}
	return left > 0
}

// over returns why the attempt may begin nothing more under its key, or nil. The mutex
// is held.
func (a *Attempt) over() error {
	switch {
	case a.lease.lost:
		return storage.ErrClaimLost
	case a.phase == released:
		return errReleased
	case a.phase != finished && a.terms.MaxRun > 0 && !time.Now().Before(a.lease.until):
		return errMaxRun
	}
	return nil
}

// swap writes the attempt's claim as it is now, with a new lease. A key whose
// record is stored needs none.
//
// Swaps may overlap, and a reply may be lost, so the key can hold another claim of this
// attempt than the one expected. The swap then goes on from that one.
func (a *Attempt) swap(class storage.Class) error {
	store, began := a.terms.Store, time.Now()
	var first uint64
	var found *storage.Found
	for range storage.MaxSwaps {
		a.mu.Lock()
		if err := a.over(); err != nil || !a.needsLease() {
			a.mu.Unlock()
			return err
		}
		own, last := &a.claim.Attempt, a.value
		own.Revision++
		w := storage.Swap{Key: a.target.Key, Old: a.value, Claim: store.Codec.Encode(a.target.Key, &a.claim), Lifetime: store.Lease + own.TTL, AtAnyRisk: a.terms.Proceed}
		if a.value = w.Claim; found == nil {
			first = own.Revision
		} else {
			w.Old = found.Value
		}
		a.mu.Unlock()

		other, swapped, err := store.Swap(a.values, class, w)
		if found = &other; err != nil {
			if found.Asked.IsZero() {
				a.takeBack(w.Claim, last)
			}
			return unavailable(err)
		}
		if a.settles(found, swapped, first, began) {
			a.mu.Lock()
			defer a.mu.Unlock()
			return a.over()
		}
	}
	return unavailable(storage.ErrContended)
}

// takeBack forgets a claim that has never left for the store. Expecting it there would double
// the calls of the next write, just when the store is in trouble.
func (a *Attempt) takeBack(claim, last []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if bytes.Equal(a.value, claim) {
		a.value = last
	}
}

// settles notes the reply to a swap that began with a revision, and reports whether
// there is no use in another try.
func (a *Attempt) settles(found *storage.Found, swapped bool, revision uint64, began time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	own, other := &a.claim.Attempt, &found.Attempt
	switch {
	case !a.needsLease():
	case a.phase == finished && !swapped && found.Kind != record.Claim: // the record has arrived, or is about to
	case swapped:
		began = found.Asked
	case found.Value == nil: // the store has lost the key, or it was forgotten
		return false
	case bytes.Equal(found.Value, a.written): // the attempt's own transaction has finished it
	case found.Kind != record.Claim || !own.Covers(other):
		a.lease.lost = true
		a.abort(storage.ErrClaimLost)
		return true
	case other.Owner != own.Owner || other.Revision < revision:
		return false
	}
	if began.After(a.lease.confirmed) {
		a.lease.confirmed = began
	}
	return true
}

// save returns nil once the store has the changes made to the claim so far, and the
// lease is sure to be running.
func (a *Attempt) save(ctx context.Context) error {
	a.mu.Lock()
	needed, over := a.claim.Attempt.Revision+1, a.phase == finished
	a.mu.Unlock()
	if over {
		return nil
	}
	return a.inTurn(ctx, func() error {
		if l := &a.lease; l.saved < needed {
			l.saved = a.nextRevision()
			if l.failure = a.swap(storage.Finish); l.failure == nil {
				l.failure = a.confirm()
			}
		}
		return a.lease.failure
	})
}

func (a *Attempt) nextRevision() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.claim.Attempt.Revision + 1
}

// inTurn calls f when no other of the attempt's goroutines is in it.
func (a *Attempt) inTurn(ctx context.Context, f func() error) error {
	a.mu.Lock()
	if a.lease.turn == nil {
		a.lease.turn = make(chan struct{}, 1)
	}
	turn := a.lease.turn
	a.mu.Unlock()
	select {
	case turn <- struct{}{}:
	default:
		select {
		case turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-turn }()
	return f()
}

// confirm returns an error unless the lease is sure to be running. It asks the store
// only if half of it may have passed.
func (a *Attempt) confirm() error {
	age := func() (time.Duration, error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.phase == finished {
			return 0, a.over()
		}
		return time.Since(a.lease.confirmed), a.over()
	}
	lease := a.terms.Store.Lease
	if d, err := age(); err != nil || d < lease/2 {
		return err
	}
	failure := a.swap(storage.Renewal)
	switch d, err := age(); {
	case err != nil || d < lease:
		return err
	case failure != nil:
		return failure
	}
	return errSlow
}
