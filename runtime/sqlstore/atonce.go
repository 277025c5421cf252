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
func (s *Store) outlasting(ctx context.Context, key string, write func(context.Context) (answer, error)) (answer, error) {
	if err := ctx.Err(); err != nil {
		return answer{}, err
	}
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	replies := make(chan reply, 1)
	s.underway.Begin(key)
	go func() {
		defer s.underway.End(key)
		defer cancel()
		a, err := write(own)
		replies <- reply{a, err}
	}()
	select {
	case r := <-replies:
		return r.answer, r.err
	case <-ctx.Done():
		time.AfterFunc(lateWrite, cancel)
		return answer{}, ctx.Err()
	}
}

// renewAtOnce swaps a live claim. Only the swap of a running attempt may be late, since a
// takeover that fails must leave no trace.
func (s *Store) renewAtOnce(ctx context.Context, c command) (answer, error) {
	if c.own == nil {
		return s.swapAndRead(ctx, c)
	}
	return s.outlasting(ctx, c.key, func(ctx context.Context) (answer, error) { return s.swapAndRead(ctx, c) })
}

// swapAndRead needs its read to tell whether the claim counts. Its answer is blocked if it
// takes a transaction to renew the key.
func (s *Store) swapAndRead(ctx context.Context, c command) (answer, error) {
	swapped, err := s.swapClaim(ctx, c, c.old, c.value)
	if err != nil {
		return answer{}, err
	}
	e, err := s.readKey(ctx, c.key)
	switch {
	case err != nil:
		return answer{}, err
	case swapped && e.record.value == nil:
		return answer{done: true}, nil
	}
	a := e.apply(c)
	if a.done {
		return answer{blocked: true}, nil
	}
	if e.claim.changed { // See [command.own].
		c.lifetime = e.claim.left
		_, _ = s.swapClaim(ctx, c, e.claim.value, e.claim.value) // The answer holds either way.
	}
	return a, nil
}

// swapClaim gives c's key the claim next and c's lifetime, if it has the live claim old.
func (s *Store) swapClaim(ctx context.Context, c command, old, next []byte) (bool, error) {
	update := fmt.Sprintf("UPDATE idempotency_claims SET claim = ?, expires_at = %[1]s + %[2]d WHERE store_key = %[3]s AND claim = ? AND expires_at > %[1]s",
		s.dialect.now, min(c.lifetime, century).Microseconds(), literal(c.key))
	return changedRow(s.db.ExecContext(ctx, update, storage.Hide(next), storage.Hide(old)))
}

// completeAtOnce writes the record of a key that holds c's claim and nothing else. As after a
// handler's commit, that claim then counts for nothing, and a later batch deletes it.
func (s *Store) completeAtOnce(ctx context.Context, c command) (answer, error) {
	insert := fmt.Sprintf(`INSERT INTO idempotency_records (store_key, record, expires_at)
		SELECT store_key, ?, %s + %d FROM idempotency_claims WHERE store_key = %s AND claim = ? FOR UPDATE NOWAIT`,
		s.dialect.now, min(c.lifetime, century).Microseconds(), literal(c.key))
	return s.outlasting(ctx, c.key, func(ctx context.Context) (a answer, err error) {
		if a.done, err = changedRow(s.db.ExecContext(ctx, insert, storage.Hide(c.value), storage.Hide(c.old))); a.done {
			s.releaseLater(c.key, c.old)
		}
		return a, err
	})
}

// storeStepAtOnce writes a step's result, if its key has no row. It fails rather than wait for
// a transaction that has written one.
func (s *Store) storeStepAtOnce(ctx context.Context, c command) (answer, error) {
	on, err := s.setUp(ctx)
	if err != nil {
		return answer{}, err
	}
	insert := fmt.Sprintf(`INSERT INTO idempotency_records (store_key, record, expires_at) SELECT %[1]s, ?, %[2]s + %[3]d FROM DUAL
		WHERE NOT EXISTS (SELECT 1 FROM idempotency_records WHERE store_key = %[1]s%[4]s)
		AND NOT EXISTS (SELECT 1 FROM idempotency_claims WHERE store_key = %[1]s%[4]s)`,
		literal(c.key), s.dialect.now, min(c.lifetime, century).Microseconds(), on.shareLock)
	return s.outlasting(ctx, c.key, func(ctx context.Context) (a answer, err error) {
		a.done, err = changedRow(s.db.ExecContext(ctx, insert, storage.Hide(c.value)))
		return a, err
	})
}
