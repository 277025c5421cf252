package sqlstore

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"sync"
	"time"
)

// maxSharedBytes bounds a value in a shared read, so that the result fits a socket's buffers.
// The server holds the keys' locks until it has sent that, also to a frozen process.
const maxSharedBytes = 2 << 10

// reads gathers the keys that are to be read while a read is on its way. MySQL takes longer
// to parse a statement than to find a key.
type reads struct {
	mu      sync.Mutex
	running bool
	next    *sharedRead // nil if no key waits
}

type sharedRead struct {
	entries map[string]*entry
	done    chan struct{}
	err     error
}

// readTogether returns key's entry from a read that it shares with others. It returns nil if
// that is slow, or has failed, as it does for any one key that is locked, or if key's value is large.
func (s *Store) readTogether(ctx context.Context, key, lock string) *entry {
	r := &s.reads
	r.mu.Lock()
	if r.next == nil {
		r.next = &sharedRead{entries: map[string]*entry{}, done: make(chan struct{})}
	}
	shared := r.next
	if len(shared.entries) == maxBatch {
		r.mu.Unlock()
		return nil
	}
	if shared.entries[key] = new(entry); !r.running {
		r.running = true
		go s.readShared(lock)
	}
	r.mu.Unlock()

	select {
	case <-shared.done:
		if e := shared.entries[key]; shared.err == nil && e.claim.whole() && e.record.whole() {
			return new(*e) // Others may have asked for the same key.
		}
	case <-time.After(stallTime):
	case <-ctx.Done():
	}
	return nil
}

// readShared runs until no key waits.
func (s *Store) readShared(lock string) {
	for r := &s.reads; ; {
		r.mu.Lock()
		shared := r.next
		r.next, r.running = nil, shared != nil
		r.mu.Unlock()
		if shared == nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
		shared.err = s.withConn(ctx, func(ctx context.Context, conn *sql.Conn) error {
			return s.readRows(ctx, conn, shared.entries, slices.Collect(maps.Keys(shared.entries)), lock, maxSharedBytes)
		})
		cancel()
		close(shared.done)
	}
}
