package sqlstore

import (
	"context"
	"fmt"
)

// On MySQL, the writes that a running attempt's lease depends on are single statements. So they
// wait for no batch of new keys, and no row is locked while the server waits for the network.

// renewAtOnce swaps a live claim. A read then shows whether that claim counts.
func (s *Store) renewAtOnce(ctx context.Context, c command) (a answer, decided bool, err error) {
	update := fmt.Sprintf("UPDATE idempotency_claims SET claim = ?, expires_at = %[1]s + %[2]d WHERE store_key = %[3]s AND claim = ? AND expires_at > %[1]s",
		s.dialect.now, min(c.lifetime, century).Microseconds(), literal(c.key))
	swapped, err := changedRow(s.db.ExecContext(ctx, update, hide(c.value), hide(c.old)))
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

// completeAtOnce writes the record of a key that holds c's claim and nothing else. As after a
// handler's commit, that claim then counts for nothing, and a later batch deletes it.
func (s *Store) completeAtOnce(ctx context.Context, c command) (done bool, err error) {
	insert := fmt.Sprintf(`INSERT INTO idempotency_records (store_key, record, expires_at)
		SELECT store_key, ?, %s + %d FROM idempotency_claims WHERE store_key = %s AND claim = ? FOR UPDATE NOWAIT`,
		s.dialect.now, min(c.lifetime, century).Microseconds(), literal(c.key))
	if done, err = changedRow(s.db.ExecContext(ctx, insert, hide(c.value), hide(c.old))); done {
		s.enqueue(context.Background(), command{verb: verbRelease, key: c.key, old: c.old})
	}
	return done, err
}
