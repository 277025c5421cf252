package attempt

import (
	"bytes"
	"context"
	"crypto/rand"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// An Answer is what became of a claim.
type Answer struct {
	// Outcome is empty if the claim is granted, [wire.Replayed], or a reason to refuse.
	Outcome wire.Outcome

	Response wire.Response // what is replayed to a request
	Result   []byte        // and to a job

	// Host is an outer attempt that holds the same key. It stands in for this one
	// after [Attempt.Join].
	Host *Attempt

	Cause      error // of a StoreUnavailable
	Unchecked  bool  // of the same: nothing is known against running the attempt
	RetryAfter time.Duration
}

// Claim asks for the target's key. A duplicate stops waiting for the first attempt
// when ctx ends. If the claim is granted, the attempt must be settled, and then
// [Attempt.Done].
func (a *Attempt) Claim(ctx context.Context, target Target) Answer {
	a.mu.Lock()
	a.target = target
	a.findRehearsal()
	a.mu.Unlock()
	switch host := a.enclosing(); {
	case host != nil && host.terms.Keeper == a.terms.Keeper:
		return Answer{Host: host}
	case a.terms.Wait > 0 && !target.Resumes:
		return a.await(ctx)
	}
	return a.judge(a.ask(false))
}

// enclosing returns the outer request that holds a key of the same name, or nil.
func (a *Attempt) enclosing() *Attempt {
	for outer := a.outer; outer != nil && a.terms.Replays == record.Response; outer = outer.outer {
		if outer.Status().Holds && outer.target.Key == a.target.Key {
			return outer
		}
	}
	return nil
}

// A reply is what asking for a key has shown. Duplicates that wait together share one.
type reply struct {
	taker   *Attempt      // the attempt that has got the key, if it did
	found   storage.Found // what the key holds
	timed   bool          // and found says how long it has left
	free    bool          // the attempt that has asked may take the key
	refusal Answer        // if that is not known, or the key may not be taken
}

// ask takes the key if it is free for this request. busy is for a key that is
// known to hold a claim, which only a lookup can judge.
func (a *Attempt) ask(busy bool) reply {
	t, key := a.terms, a.target.Key
	if err := t.Store.Flush(a.values, storage.Fresh, key); err != nil {
		return storeFailed(err, false)
	}
	over := t.Quota.Over(a.target.Subject)
	unchecked := !busy && over == 0
	var usurper *record.Digest // of a request whose claim stands in the way of this one's list
	for range storage.MaxSwaps {
		var r reply
		if busy || over > 0 || a.target.Job != nil { // which stores no input for a replay
			if r = a.look(over, usurper); !r.free {
				return r
			}
		}
		if r = a.take(r.found); r.refusal.Outcome != "" || r.taker != nil {
			r.refusal.Unchecked = r.refusal.Unchecked && unchecked
			return r
		}
		found := &r.found
		unchecked, busy = false, found.Value != nil
		switch {
		case !busy: // it has expired since the lookup
		case found.Kind != record.Claim:
			return a.saw(*found, false)
		case t.Store.Undo(a.values, found.Attempt.Owner) || found.Fingerprint == a.target.Fingerprint:
		default:
			if own, err := a.ownsList(found); err != nil {
				return storeFailed(err, false)
			} else if !own {
				return a.saw(*found, false)
			}
			usurper = new(found.Fingerprint)
		}
	}
	return reply{refusal: Answer{Outcome: wire.RequestInFlight}}
}

// look reads the key. over is how long the subject may have no new one.
func (a *Attempt) look(over time.Duration, usurper *record.Digest) reply {
	found, err := a.terms.Store.Lookup(a.values, storage.Fresh, a.target.Key)
	switch {
	case err != nil:
		return storeFailed(err, false)
	case a.target.Resumes && (found.Fingerprint != a.target.Fingerprint || !due(&found, a.terms.Store.Lease)):
		return reply{refusal: Answer{Outcome: wire.Skipped}}
	case found.Value == nil && over > 0:
		return reply{refusal: Answer{Outcome: wire.QuotaExceeded, RetryAfter: over}}
	case usurper != nil && found.Kind == record.Claim && found.Fingerprint == *usurper && stateOf(&found) != Spent:
		if stateOf(&found) == Unfinished {
			return reply{found: found, free: true}
		}
		return reply{refusal: Answer{Outcome: wire.RequestInFlight}}
	}
	r := a.saw(found, true)
	r.free = decide(&found, a.target.Fingerprint, a.terms.Replays).Outcome == ""
	return r
}

func storeFailed(cause error, unchecked bool) reply {
	return reply{refusal: Answer{Outcome: wire.StoreUnavailable, Cause: cause, Unchecked: unchecked}}
}

func (a *Attempt) saw(found storage.Found, timed bool) reply {
	a.logUnreadable(fault(&found, a.terms.Replays))
	return reply{found: found, timed: timed}
}

func (a *Attempt) logUnreadable(err error) {
	if err != nil {
		a.terms.Store.Log.Seldom("a key's record cannot be read, so its requests get 503; add the key that encrypted it to Config.DecryptionKeys, or upgrade this service. Guard.Forget deletes the record, and lets a retry run again", a.terms.Operation, err)
	}
}

// take swaps before, which is nothing or the claim of an unfinished key, for a claim
// of this attempt.
func (a *Attempt) take(before storage.Found) reply {
	t, key := a.terms, a.target.Key
	claim := record.Record{Kind: record.Claim, Fingerprint: a.target.Fingerprint, Steps: before.Steps, Attempt: record.Attempt{
		Count: before.Attempt.Count + 1, Kept: t.AtMostOnce || a.Status().Kept, Began: record.Now(), TTL: max(t.TTL, before.Attempt.TTL), Operation: t.Operation,
	}}
	rand.Read(claim.Attempt.Owner[:])
	if before.Value != nil {
		var refused reply
		if claim, refused = a.succeed(before, claim); refused.refusal.Outcome != "" {
			return refused
		}
	}
	newInput, err := a.needsInput(&claim)
	if newInput {
		err = a.storeInput(&claim)
	}
	if err != nil {
		return storeFailed(err, false)
	}
	value := t.Store.Codec.Encode(key, &claim)
	undo := &storage.Write{Kind: storage.Undo, Key: key, Attempt: claim.Attempt, Old: value, Value: before.Value, Lifetime: before.Left}
	undo.Attempt.Count = 0 // so that it covers no claim but the attempt's own

	found, taken, err := t.Store.Swap(a.peekAtList(), storage.Fresh, storage.Swap{Key: key, Old: before.Value, Claim: value, Lifetime: t.Store.Lease + claim.Attempt.TTL, AtAnyRisk: t.Proceed, Undo: undo})
	switch {
	case err != nil:
		return storeFailed(err, true)
	case !taken:
		if newInput {
			_ = t.dropInput(a.values, key, &claim.Attempt) // or else Resume does
		}
		return reply{found: found}
	}
	a.hold(claim, value, undo, found.Asked)
	if err := a.confirm(); err != nil {
		a.Undo()
		return storeFailed(err, false)
	}
	return reply{taker: a, found: storage.Found{Value: value, Record: claim}}
}

// succeed returns claim with what it inherits from before, which is an unfinished key's.
func (a *Attempt) succeed(before storage.Found, claim record.Record) (_ record.Record, refused reply) {
	t := a.terms
	if claim.Attempt.Began = before.Attempt.Began; before.Fingerprint == a.target.Fingerprint {
		claim.Attempt.Input = before.Attempt.Input
	}
	switch pending, err := t.noteFinished(a.values, a.target.Key, &claim); {
	case err != nil:
		return claim, storeFailed(err, false)
	case pending:
		return claim, reply{refusal: Answer{Outcome: wire.RequestInFlight}}
	}
	// The claim of a crash outlives, by up to a lease, a result that it had yet to note.
	if before.Attempt.Progress == record.Running && before.Left <= t.Store.Lease {
		for i := range claim.Steps.Started {
			claim.Steps.Started[i].Kept = true
		}
	}
	return claim, reply{}
}

// judge returns what r means for this attempt, which need not be the one that asked.
func (a *Attempt) judge(r reply) Answer {
	if r.taker == a {
		return Answer{}
	}
	if r.refusal.Outcome != "" {
		return r.refusal
	}
	if host := a.enclosing(); host != nil && host.owns(&r.found) { // another guard, on the same store
		return Answer{Host: host}
	}
	answer := decide(&r.found, a.target.Fingerprint, a.terms.Replays)
	if answer.Outcome == "" || !r.timed && r.found.Kind == record.Claim && answer.Outcome != wire.KeyReused {
		return Answer{Outcome: wire.RequestInFlight} // another has asked, and this one has yet to
	}
	return answer
}

// owns reports whether f is a claim of the attempt, even if it is sealed with another key.
func (a *Attempt) owns(f *storage.Found) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return bytes.Equal(f.Value, a.value) || f.Kind == record.Claim && f.Attempt.Owner == a.claim.Attempt.Owner
}

// Join leaves the key to host. If this attempt's terms ask for more than the host's
// claim promises, it fails unless the store knows of them.
func (a *Attempt) Join(host *Attempt) error {
	kept := a.Status().Kept // by strict middleware
	host.mu.Lock()
	own, was := &host.claim.Attempt, host.claim.Attempt
	host.history.kept = host.history.kept || kept
	own.TTL, own.Kept = max(own.TTL, a.terms.TTL), own.Kept || kept || a.terms.AtMostOnce
	changed := *own != was
	host.mu.Unlock()

	a.mu.Lock()
	a.host = host
	a.mu.Unlock()
	if !changed {
		return nil
	}
	return host.save(a.values)
}
