package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"time"
)

const (
	sweepInterval = 10 * time.Second
	sweepBatch    = 4 * maxBatch     // how many expired keys are read at once
	sweepTimeout  = 10 * time.Second // for that many
)

// sweepEvery sweeps at intervals until the database is closed. No call depends on a sweep,
// and the next one does the work of one that fails.
func (s *Store) sweepEvery(interval time.Duration) {
	time.AfterFunc(interval, func() {
		s.open.endOlder(maxOpen)
		switch err := s.sweep(); {
		case isClosed(err):
			return
		case err == nil:
			s.sweepErr.Store(nil)
		default:
			s.sweepErr.Store(&err)
		}
		s.sweepEvery(interval)
	})
}

// isClosed reports whether err is that of a closed [sql.DB], which has no exported name.
func isClosed(err error) bool { return err != nil && err.Error() == "sql: database is closed" }

// sweep deletes expired rows.
func (s *Store) sweep() error {
	for _, table := range []string{recordsTable, claimsTable} {
		for more := true; more; {
			var err error
			if more, err = s.sweepSome(table); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweepSome finds expired keys without a lock, and then changes them as any call does.
func (s *Store) sweepSome(table string) (more bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	var keys []string
	query := fmt.Sprintf("SELECT store_key FROM %s WHERE expires_at <= %s ORDER BY expires_at LIMIT %d", table, s.dialect.now, sweepBatch)
	err = s.whileBusy(ctx, func(ctx context.Context, conn *sql.Conn) error {
		var key string
		return eachRow(ctx, conn, query, func() { keys = append(keys, key) }, &key)
	})
	if err != nil || keys == nil {
		return false, err
	}
	if _, err := s.setUp(ctx); err != nil {
		return false, err
	}
	if table == claimsTable && s.dialect.oneWriter && !s.awaitGrace(ctx, time.Now()) {
		return false, ctx.Err()
	}
	replies := make(chan reply, len(keys))
	for _, key := range keys {
		go func() {
			a, err := s.write(ctx, command{verb: verbSweep, key: key}, false)
			replies <- reply{a, err}
		}()
	}
	for range keys {
		r := <-replies
		if more = more || r.done; err == nil {
			err = r.err
		}
	}
	return more && len(keys) == sweepBatch, err
}
