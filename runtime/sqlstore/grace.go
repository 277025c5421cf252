package sqlstore

import (
	"context"
	"sync"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

const (
	graceTurns = 10
	gracePause = 4 * maxPoll
	// graceWait is the longest that a call waits for a grace, before it reports its key in flight.
	graceWait = 500 * time.Millisecond
)

// A grace is the time that running attempts get to renew their leases on SQLite.
//
// No lease can be renewed while a handler holds the write lock, so one that has ended need
// not be a dead process's. But a live one keeps trying for the lock. So a lease counts as
// ended only once this store has had the lock since, and left it free graceTurns times.
type grace struct {
	mu      sync.Mutex
	began   time.Time     // of the last grace that has ended
	running chan struct{} // is closed at the end of the one under way, or nil
}

// allowForRenewal returns the entry of a key as it stands after a grace, if e needs one. It
// is marked as locked if the write lock stays taken.
func (s *Store) allowForRenewal(ctx context.Context, key string, e *entry) (*entry, error) {
	wait := graceWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	if e.locked || e.claim.value == nil || e.record.value != nil {
		return e, nil
	}
	ago, lapsed := storage.Lapsed(ctx, key, e.claim.value, e.claim.left)
	if !lapsed {
		return e, nil
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if !s.awaitGrace(waiting, time.Now().Add(-ago)) {
		e.locked = true
		return e, nil
	}
	return s.readKey(ctx, key)
}

// awaitGrace reports whether a grace that began after since has ended before ctx.
func (s *Store) awaitGrace(ctx context.Context, since time.Time) bool {
	for g := &s.grace; ; {
		g.mu.Lock()
		over := g.began.After(since)
		if !over && g.running == nil {
			g.running = make(chan struct{})
			go s.giveGrace()
		}
		running := g.running
		g.mu.Unlock()
		if over {
			return true
		}
		select {
		case <-running:
		case <-ctx.Done():
			return false
		}
	}
}

func (s *Store) giveGrace() {
	began := time.Now()
	for range graceTurns + 1 {
		// A store whose writes fail takes over no key either.
		<-s.enqueue(context.Background(), command{verb: verbPause})
	}
	g := &s.grace
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.running)
	g.began, g.running = began, nil
}
