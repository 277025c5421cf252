package attempt

import (
	"context"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// Jobs and steps of format 1 keep a key's steps in a list: a row of numbered store keys,
// each with one step's name, which ends at the first absent one. The first also has the
// request's fingerprint. A key that is half done in that format has nothing else, so it
// looks absent. This file only reads lists.

// A list is the steps of one key in format 1.
type list struct {
	fingerprint record.Digest
	entries     []entry
}

type entry struct {
	name string
	left time.Duration
}

func (k *Keeper) readList(ctx context.Context, key string) (l list, err error) {
	for n := range maxSteps {
		found, err := k.Store.Lookup(ctx, storage.Finish, record.EntryKey(key, n))
		switch {
		case err != nil:
			return l, err
		case found.Kind != record.Entry:
			return l, found.Unreadable
		case n == 0:
			l.fingerprint = found.Fingerprint
		}
		l.entries = append(l.entries, entry{string(found.Data), found.Left})
	}
	return l, nil
}

// steps returns the list's steps. An entry is written when its step starts, to live for
// a little more than ttl, so what it has left tells when that was.
func (l *list) steps(ttl, lease time.Duration) record.Steps {
	steps := record.Steps{Listed: len(l.entries) > 0}
	for _, e := range l.entries {
		age := max(ttl+min(ttl/10, lease)-e.left, 0)
		steps.Started = append(steps.Started, record.Step{Name: e.name, Began: record.Now().Add(-age.Round(time.Microsecond))})
	}
	return steps
}

// resultKeys returns the store keys of the results of the list's steps.
func (l *list) resultKeys(key string) (keys []string) {
	for _, e := range l.entries {
		keys = append(keys, record.ListedStepKey(key, e.name))
	}
	return keys
}

// A listSearch is an attempt's search for its key's list. The holder of the attempt's
// turn owns it.
type listSearch struct {
	done    bool
	ended   time.Time // the last one that failed
	failure error

	peek storage.Peek // at its first entry; fixed once the key is claimed
}

// peekAtList returns the context of the attempt's claim, with which a store may spare a
// job the search. Few requests have steps, so theirs asks for nothing.
func (a *Attempt) peekAtList() context.Context {
	if a.terms.Replays != record.Result {
		return a.values
	}
	a.steps.list.peek = storage.Peek{Key: record.EntryKey(a.target.Key, 0)}
	return storage.WithPeek(a.values, a.terms.Store.Layers[0], &a.steps.list.peek)
}

// adoptList takes over the key's list, if its claim has no steps and there is one.
func (a *Attempt) adoptList(ctx context.Context) error {
	a.mu.Lock()
	known := len(a.claim.Steps.Started) > 0 || a.steps.list.peek.Absent
	a.mu.Unlock()
	if known {
		return nil
	}
	asked := time.Now()
	return a.inTurn(ctx, func() error {
		search := &a.steps.list
		if !search.done && !search.ended.After(asked) { // steps that come together share a failure too
			search.failure = a.searchList()
			search.done, search.ended = search.failure == nil, time.Now()
		}
		return search.failure
	})
}

func (a *Attempt) searchList() error {
	t, key := a.terms, a.target.Key
	l, err := t.readList(a.values, key)
	switch {
	case err != nil:
		return unavailable(err)
	case l.entries == nil:
		return nil
	case l.fingerprint != a.target.Fingerprint:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.history.foreign = true
		return ErrKeyReused
	}
	listed := record.Record{Steps: l.steps(t.TTL, t.Store.Lease)}
	if _, err := t.noteFinished(a.values, key, &listed); err != nil {
		return unavailable(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.claim.Steps = listed.Steps
	return nil
}

// ownsList reports whether the key has a list of this attempt's request, though it holds
// claim, which is another's. A final refusal would leave those steps undone for good.
func (a *Attempt) ownsList(claim *storage.Found) (bool, error) {
	if len(claim.Steps.Started) > 0 {
		return false, nil
	}
	first, err := a.terms.Store.Lookup(a.values, storage.Fresh, record.EntryKey(a.target.Key, 0))
	return first.Kind == record.Entry && first.Fingerprint == a.target.Fingerprint, err
}
