package storage

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// maxAbandoned bounds the goroutines that a hung shard can hold.
const maxAbandoned = 1024

var errStoreHung = errors.New("too many earlier calls to the store have not returned")

// Punctual is embedded, under an unexported alias, in those stores of this module whose
// calls return by their context's deadline. The guard then need not watch each call from
// a second goroutine.
type Punctual struct{ store Backend }

// NewPunctual returns what store embeds.
func NewPunctual(store Backend) *Punctual { return &Punctual{store} }

func (p *Punctual) declares(store Backend) bool { return p.store == store }

// IsPunctual reports whether store has said so itself. A type that embeds such a store has
// not, since its own methods may take any time.
func IsPunctual(store Backend) bool {
	p, ok := store.(interface{ declares(Backend) bool })
	return ok && p.declares(store)
}

// A command is one call to the backend.
type command struct {
	verb       verb
	key        string
	old, value []byte
	lifetime   time.Duration
	cursor     string // of a scan, whose key is a prefix
	onlyClaims bool
	latest     func() []byte // if set, it gives old when the call starts
	undo       *Write        // for a claim that lands after its caller has left
}

type verb byte

const (
	verbClaim verb = iota
	verbRenew
	verbComplete
	verbRelease
	verbDelete
	verbLookup
	verbScan
	verbCheck
)

type result struct {
	found   []byte
	expires time.Duration
	pending bool
	keys    []string // of a scan
	cursor  string
	wrote   bool      // the key holds the command's value
	sent    time.Time // when the backend was called, if it was
	err     error
}

// do passes c through the gate, and logs the store's outages.
func (s *Store) do(ctx context.Context, class Class, c command) (r result) {
	if s.Instant {
		r = s.run(ctx, c)
	} else {
		r = s.admit(ctx, class, c)
	}
	switch {
	case r.err == nil:
		if r.wrote {
			s.Log.storeWrote()
		}
		s.review.storeAnswered()
	case ctx.Err() == nil:
		s.Log.storeFailed(r.err)
	}
	return r
}

// bound runs c until deadline. Unless the backend is known to keep that, c runs
// on another goroutine, which is then abandoned. Nothing less bounds a client
// that ignores its context.
func (s *Store) bound(ctx context.Context, on *shard, c command, deadline time.Time) result {
	if s.punctual {
		if shared := s.sharing(ctx, deadline); shared != nil {
			return s.run(shared, c)
		}
	}
	ctx, cancel := context.WithDeadline(context.WithValue(ctx, callerKey{}, s), deadline)
	defer cancel()
	switch {
	case s.punctual:
		return s.run(ctx, c)
	case on.abandoned.Load() >= maxAbandoned:
		return result{err: errStoreHung}
	}
	sent := time.Now()
	answer, left := make(chan result), make(chan struct{})
	go func() {
		r := s.run(ctx, c)
		select {
		case answer <- r:
		case <-left:
			on.abandoned.Add(-1)
			s.landed(c, r)
		}
	}()
	select {
	case r := <-answer:
		return r
	case <-ctx.Done():
	}
	if on.abandoned.Add(1); c.verb == verbComplete {
		s.underway.Begin(c.key)
	}
	close(left)
	return result{sent: sent, err: fmt.Errorf("the store has not answered: %w", ctx.Err())}
}

// landed ends a call that its caller has abandoned.
func (s *Store) landed(c command, r result) {
	switch {
	case c.verb == verbComplete:
		s.underway.End(c.key)
	case r.wrote && c.undo != nil:
		s.postpone(*c.undo, false)
	}
}

func (s *Store) run(ctx context.Context, c command) (r result) {
	defer func() {
		// No server recovers a panic on one of the guard's own goroutines.
		if p := recover(); p != nil {
			r.err = fmt.Errorf("the store panicked: %v", p)
		}
	}()
	if r.sent = time.Now(); c.latest != nil {
		c.old = c.latest()
	}
	switch c.verb {
	case verbClaim:
		r.found, r.wrote, r.err = s.backend.Claim(ctx, c.key, c.value, c.lifetime)
	case verbRenew:
		r.found, r.wrote, r.err = s.backend.Renew(ctx, c.key, c.old, c.value, c.lifetime)
	case verbComplete:
		if err := s.backend.Complete(ctx, c.key, c.old, c.value, c.lifetime); !errors.Is(err, ErrClaimLost) {
			r.wrote, r.err = err == nil, err
		}
	case verbRelease:
		r.err = s.backend.Release(ctx, c.key, c.old)
	case verbDelete:
		r.err = s.backend.Delete(ctx, c.key)
	case verbLookup:
		if r.found, r.expires, r.err = s.backend.Lookup(ctx, c.key); errors.Is(r.err, ErrInFlight) {
			r.pending, r.err = true, nil
		}
	case verbScan:
		r.keys, r.cursor, r.err = s.scanner.Scan(ctx, c.key, c.cursor, c.onlyClaims)
	case verbCheck:
		r.err = s.checker.Check(ctx)
	}
	return r
}

// Underway counts, by key, the writes that may reach the store after their callers have
// left, so that a deletion can wait for them.
type Underway struct {
	mu   sync.Mutex
	keys map[string]*writeCount
}

type writeCount struct {
	n    int
	none chan struct{}
}

// Begin counts a write.
func (u *Underway) Begin(key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.keys == nil {
		u.keys = map[string]*writeCount{}
	}
	if u.keys[key] == nil {
		u.keys[key] = &writeCount{none: make(chan struct{})}
	}
	u.keys[key].n++
}

// End notes that one has landed or failed.
func (u *Underway) End(key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	count := u.keys[key]
	if count.n--; count.n == 0 {
		close(count.none)
		delete(u.keys, key)
	}
}

// Wait returns when key has no write underway.
func (u *Underway) Wait(ctx context.Context, key string) error {
	u.mu.Lock()
	count := u.keys[key]
	u.mu.Unlock()
	if count == nil {
		return nil
	}
	select {
	case <-count.none:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
