package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// On MySQL, the writes that a running attempt's lease depends on are single statements. So they
// wait for no batch of new keys, and no row is locked while the server waits for the network.

// lateWrite is how long such a statement goes on after its caller has given up.
const lateWrite = 3 * time.Second

// outlasting returns what write does, or an error when ctx ends first. The driver closes the
// connection of a statement whose context ends. On a slow link each try would then begin with a
// new one, and none would land.
func (s *Store) outlasting(ctx context.Context, key string, write func(context.Context) (bool, error)) (done bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	type result struct {
		done bool
		err  error
	}
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	results := make(chan result, 1)
	s.underway.Begin(key)
	go func() {
		defer s.underway.End(key)
		defer cancel()
		done, err := write(own)
		results <- result{done, err}
	}()
	select {
	case r := <-results:
		return r.done, r.err
	case <-ctx.Done():
		time.AfterFunc(lateWrite, cancel)
		return false, ctx.Err()
	}
}

// renewAtOnce swaps a live claim. A read then shows whether that claim counts. Only the swap of
// a running attempt may be late, since a takeover that fails must leave no trace.
func (s *Store) renewAtOnce(ctx context.Context, c command, running bool) (a answer, decided bool, err error) {
	var swapped bool
	if running {
		swapped, err = s.outlasting(ctx, c.key, func(own context.Context) (bool, error) {
			swapped, err := s.swapClaim(own, c, c.old, c.value)
			if !swapped && err == nil {
				s.lengthenOwn(own, c)
			}
			return swapped, err
		})
	} else {
		swapped, err = s.swapClaim(ctx, c, c.old, c.value)
	}
	if err != nil {
		return answer{}, false, err
	}
	e, err := s.readKey(ctx, c.key)
	if err != nil {
		return answer{}, false, err
	}
	if swapped && e.record.value == nil {
		return answer{done: true}, true, nil
	}
	if a = e.apply(c); a.done {
		return answer{}, false, nil
	}
	return a, true, nil
}

// swapClaim gives c's key the claim next and c's lifetime, if it has the live claim old.
func (s *Store) swapClaim(ctx context.Context, c command, old, next []byte) (bool, error) {
	update := fmt.Sprintf("UPDATE idempotency_claims SET claim = ?, expires_at = %[1]s + %[2]d WHERE store_key = %[3]s AND claim = ? AND expires_at > %[1]s",
		s.dialect.now, min(c.lifetime, century).Microseconds(), literal(c.key))
	return changedRow(s.db.ExecContext(ctx, update, hide(next), hide(old)))
}

// lengthenOwn renews the lease of whichever running claim c's attempt has. After a swap that did
// not land, the attempt expects the wrong one, and a slow link may never tell it so in time.
func (s *Store) lengthenOwn(ctx context.Context, c command) {
	if e, err := s.readKey(ctx, c.key); err == nil && e.claim.live() && storage.Renews(ctx, c.key, c.value, e.claim.value) {
		c.lifetime = max(c.lifetime, e.claim.left)
		_, _ = s.swapClaim(ctx, c, e.claim.value, e.claim.value) // The caller goes by its own read.
	}
}

// completeAtOnce writes the record of a key that holds c's claim and nothing else. As after a
// handler's commit, that claim then counts for nothing, and a later batch deletes it.
func (s *Store) completeAtOnce(ctx context.Context, c command) (done bool, err error) {
	insert := fmt.Sprintf(`INSERT INTO idempotency_records (store_key, record, expires_at)
		SELECT store_key, ?, %s + %d FROM idempotency_claims WHERE store_key = %s AND claim = ? FOR UPDATE NOWAIT`,
		s.dialect.now, min(c.lifetime, century).Microseconds(), literal(c.key))
	return s.outlasting(ctx, c.key, func(ctx context.Context) (done bool, err error) {
		if done, err = changedRow(s.db.ExecContext(ctx, insert, hide(c.value), hide(c.old))); done {
			s.enqueue(context.Background(), command{verb: verbRelease, key: c.key, old: c.old})
		}
		return done, err
	})
}

// storeStepAtOnce writes a step's result, if its key has no row. It fails rather than wait for
// a transaction that has written one.
func (s *Store) storeStepAtOnce(ctx context.Context, c command) (done bool, err error) {
	on, err := s.setUp(ctx)
	if err != nil {
		return false, err
	}
	insert := fmt.Sprintf(`INSERT INTO idempotency_records (store_key, record, expires_at) SELECT %[1]s, ?, %[2]s + %[3]d FROM DUAL
		WHERE NOT EXISTS (SELECT 1 FROM idempotency_records WHERE store_key = %[1]s%[4]s)
		AND NOT EXISTS (SELECT 1 FROM idempotency_claims WHERE store_key = %[1]s%[4]s)`,
		literal(c.key), s.dialect.now, min(c.lifetime, century).Microseconds(), on.shareLock)
	return s.outlasting(ctx, c.key, func(ctx context.Context) (bool, error) {
		return changedRow(s.db.ExecContext(ctx, insert, hide(c.value)))
	})
}
