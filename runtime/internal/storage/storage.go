// Package storage lets the guard outlive a slow or failing store. Every call passes a
// gate and ends within a timeout, whether or not the store heeds its context, and what
// must not be lost is tried again in the background.
package storage

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// The errors of a store's contract, which package idempotency documents.
var (
	ErrClaimLost = errors.New("idempotency: another attempt owns the key")
	ErrInFlight  = errors.New("idempotency: another attempt with this key is still running")
)

// ErrAtRisk is wrapped by the error of a claim or renewal that has landed in a store which
// may lose it.
var ErrAtRisk = errors.New("the store may lose the key")

// Backend is package idempotency's Store.
type Backend interface {
	Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) (found []byte, claimed bool, err error)
	Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error)
	Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error
	Release(ctx context.Context, key string, claim []byte) error
	Delete(ctx context.Context, key string) error
	Lookup(ctx context.Context, key string) (value []byte, expires time.Duration, err error)
}

// Options describe a store.
type Options struct {
	// Layers holds the backend that is called, and then each that it wraps.
	Layers []Backend

	// Instant is for a backend that never waits, and does nothing if it fails.
	Instant bool

	Prefix         string
	Timeout, Lease time.Duration
	MaxBody        int64 // of a record
	Codec          *record.Codec
	Log            *Log
}

// A Store is a backend whose calls are bounded.
type Store struct {
	Options

	backend  Backend
	checker  checker // or nil
	scanner  scanner // or nil
	sharder  sharder // or nil
	punctual bool    // the backend keeps its calls' deadlines

	open     context.Context // ends the work in the background
	stop     context.CancelFunc
	shards   sync.Map                       // by name
	deadline atomic.Pointer[sharedDeadline] // the latest
	underway Underway
	endings  backlog // the writes that leave a record or an unfinished key, by key
	undoings backlog // those that take a claim back, by its owner
	review   review
}

// New returns a store. It starts to check the backend a little later.
func New(options Options) *Store {
	s := &Store{Options: options, backend: options.Layers[0], sharder: First[sharder](options.Layers), scanner: First[scanner](options.Layers)}
	s.checker, s.punctual = First[checker](options.Layers), IsPunctual(s.backend)
	s.open, s.stop = context.WithCancel(context.Background())
	s.endings.store, s.undoings.store = s, s
	s.scheduleReview()
	return s
}

// First returns the outermost layer that has the optional methods T.
func First[T any](layers []Backend) (found T) {
	for _, layer := range layers {
		if found, ok := layer.(T); ok {
			return found
		}
	}
	return found
}

// Has reports whether backend is one of the store's layers.
func (s *Store) Has(backend Backend) bool {
	return slices.ContainsFunc(s.Layers, func(layer Backend) bool { return reflect.ValueOf(layer).Comparable() && layer == backend })
}

// CanCommit returns an error if the backend says that no transaction can hold its records.
func (s *Store) CanCommit() error {
	if refuser := First[interface{ RefuseTransactions() error }](s.Layers); refuser != nil {
		return refuser.RefuseTransactions()
	}
	return nil
}

// Close gives each late write a last try, and counts the records that are lost.
func (s *Store) Close() (lost int) {
	s.stop()
	s.endReview()
	var undone sync.WaitGroup
	undone.Go(func() { s.undoings.close() })
	lost = s.endings.close()
	undone.Wait()
	return lost
}

// Closed reports whether Close has been called.
func (s *Store) Closed() bool { return s.open.Err() != nil }

// Sleep waits for d between two tries, or until the store is closed.
func (s *Store) Sleep(d time.Duration) { wire.Sleep(s.open, d) }

// Found is what a key holds.
type Found struct {
	Value []byte // nil if the key is absent
	record.Record
	Unreadable error     // why Value gives no Record
	Asked      time.Time // when the call left for the store, after any wait at the gate

	// Only a lookup finds these.
	Left    time.Duration // of the value's life, by the store's clock
	Pending bool          // an open transaction has written the key's record
}

func (s *Store) read(key string, r result) Found {
	f := Found{Value: r.found, Left: r.expires, Pending: r.pending, Asked: r.sent}
	if f.Value != nil {
		f.Record, f.Unreadable = s.Codec.Decode(key, f.Value)
	}
	return f
}

// Lookup returns what key holds, and changes nothing.
func (s *Store) Lookup(ctx context.Context, class Class, key string) (Found, error) {
	r := s.do(ctx, class, command{verb: verbLookup, key: key})
	return s.read(key, r), r.err
}

// A Swap replaces what a key holds by a claim.
type Swap struct {
	Key        string
	Old, Claim []byte // Old is nil for an absent key
	Lifetime   time.Duration

	// AtAnyRisk counts a swap that has landed, even with [ErrAtRisk].
	AtAnyRisk bool

	// Undo, if set, is carried out in the background when the swap fails and may
	// yet have landed.
	Undo *Write
}

// Swap carries out w, or returns what its key holds instead.
func (s *Store) Swap(ctx context.Context, class Class, w Swap) (found Found, swapped bool, err error) {
	c := command{verb: verbRenew, key: w.Key, old: w.Old, value: w.Claim, lifetime: w.Lifetime, undo: w.Undo}
	if w.Old == nil {
		c.verb = verbClaim
	}
	r := s.do(ctx, class, c)
	if w.AtAnyRisk && errors.Is(r.err, ErrAtRisk) {
		r.wrote, r.err = true, nil
	}
	if r.err != nil && !r.sent.IsZero() && w.Undo != nil && !s.Instant {
		s.postpone(*w.Undo, true)
	}
	return s.read(w.Key, r), r.wrote, r.err
}

// Replace makes a key that holds old, or nothing, hold a record. It reports whether it did.
func (s *Store) Replace(ctx context.Context, key string, old, value []byte, lifetime time.Duration) (bool, error) {
	r := s.do(ctx, Finish, command{verb: verbComplete, key: key, old: old, value: value, lifetime: lifetime})
	return r.wrote, r.err
}

// Delete removes a key once no write of this process is on its way there.
func (s *Store) Delete(ctx context.Context, key string) error {
	s.endings.cancel(key)
	waiting, cancel := context.WithTimeout(ctx, 2*s.Timeout)
	defer cancel()
	if err := s.underway.Wait(waiting, key); err != nil {
		return fmt.Errorf("a record for the key is still on its way to the store; try again: %w", err)
	}
	return s.do(ctx, Finish, command{verb: verbDelete, key: key}).err
}
