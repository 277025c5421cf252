package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
	"weak"

	idempotency "github.com/idemgen/idemgen/runtime"
)

const (
	// lookupTimeout bounds the read that tells why a transaction has failed.
	lookupTimeout = 2 * time.Second

	// maxOpen ends a transaction that holds a key and has been forgotten. It is long,
	// since a client may already have the answer.
	maxOpen = 5 * time.Minute
)

var (
	errOtherTables = errors.New("the transaction reaches another idempotency_records than the store's, where no retry would find its record; open the handlers' database on the same server and database, or the same file, as the store's")
	errEnded       = errors.New("the database has already ended the transaction, as it does after a deadlock or on a full disk; check the error of each statement")
)

// CompleteTx stores the response that write renders inside the handler's own
// transaction, so that it is replayed if and only if tx commits. The handler
// then commits, and sends the same response as usual. The Visit…Response method
// of a strict handler's response fits write.
//
// Of all attempts with one key at most one can commit, at any isolation level. For the
// others CompleteTx returns an error that wraps [idempotency.ErrClaimLost]; a retry of
// their request gets the replay. On any error it rolls tx back, so that a commit fails.
// A handler that tries again in a new transaction calls CompleteTx again. If tx is still
// open five minutes later, the store rolls it back.
//
// ctx is the handler's context, or derives from it. CompleteTx does nothing on a
// request without a key, or on a context from [idempotency.Unguarded]. It fails on
// any other context that has passed no guard, on a request that was claimed in
// another store, and inside a job or a step, which has [Store.ResultTx]. It also
// fails if tx reaches other tables than the store's, or if the database has already
// ended it, as after a deadlock.
func (s *Store) CompleteTx(ctx context.Context, tx *sql.Tx, write func(http.ResponseWriter) error) error {
	return abortOn(idempotency.CompleteWith(ctx, s, write, s.inserter(ctx, tx)), tx)
}

// ResultTx is [Store.CompleteTx] for the innermost job or step. It stores result
// inside the transaction that makes the effect, so that the job or step takes
// effect exactly once. Its function then commits, and returns the same result.
//
// ctx is the context that [idempotency.Do] or [idempotency.Step] gave to that
// function, or derives from it. ResultTx fails in a guarded request outside any
// job or step, and for a result that does not decode into the function's type. It
// does nothing in a step of a request without a key, or on a context from
// [idempotency.Unguarded], and fails on any other that has passed no guard.
func (s *Store) ResultTx(ctx context.Context, tx *sql.Tx, result any) error {
	return abortOn(idempotency.ResultWith(ctx, s, result, s.inserter(ctx, tx)), tx)
}

// abortOn rolls tx back after an error. Neither database does so for a failed statement.
func abortOn(err error, tx *sql.Tx) error {
	if err != nil && tx != nil {
		_ = tx.Rollback() // Whatever it returns, tx cannot commit.
	}
	return err
}

// inserter returns the function that writes a record in tx. While tx is open it needs no
// other connection, since tx may have the only one.
func (s *Store) inserter(ctx context.Context, tx *sql.Tx) func(key string, claim, record []byte, ttl time.Duration) error {
	return func(key string, _, record []byte, ttl time.Duration) error {
		on := s.review.last.Load()
		if on == nil {
			return errors.New("sqlstore: the key was not claimed in this store")
		}
		inserted, err := s.dialect.insertRecord(ctx, tx, on, command{key: key, value: record, lifetime: min(ttl, century)})
		if inserted && err == nil {
			s.open.add(key, tx)
			return nil
		}
		_ = tx.Rollback() // This frees its connection and its locks for what follows.
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		switch {
		case errors.Is(err, errOtherTables):
			_, _ = s.inspect(ctx, 0) // After a failover, it is the store that is out of date.
		case err == nil || s.hasRecord(ctx, key):
			return fmt.Errorf("sqlstore: the key already has a record: %w", idempotency.ErrClaimLost)
		case isFull(err):
			s.refused.Store(int64(len(record)))
		}
		return s.explain(err)
	}
}

// hasRecord reports whether key is known to have a live record. One that came after a
// transaction's snapshot can show there as a mere conflict.
func (s *Store) hasRecord(ctx context.Context, key string) bool {
	e, err := s.readKey(ctx, key)
	return err == nil && e.record.live()
}

// openTransactions are the transactions of this process that have written a record, by its
// key. Package sql keeps an open one alive, so a weak pointer forgets only those that have ended.
type openTransactions struct{ byKey sync.Map }

type openTransaction struct {
	tx    weak.Pointer[sql.Tx]
	since time.Time
}

func (o *openTransactions) add(key string, tx *sql.Tx) {
	o.byKey.Store(key, openTransaction{weak.Make(tx), time.Now()})
}

// wrote reports whether a transaction has lately written key's record. It may have ended.
func (o *openTransactions) wrote(key string) bool {
	_, ok := o.byKey.Load(key)
	return ok
}

// has reports whether key's record is in a transaction that is still open.
func (o *openTransactions) has(key string) bool {
	open, ok := o.byKey.Load(key)
	if !ok {
		return false
	}
	if tx := open.(openTransaction).tx.Value(); tx != nil {
		if _, err := tx.ExecContext(context.Background(), "SELECT 1"); err == nil {
			return true
		}
	}
	return false
}

// forgetEnded forgets key's transaction, unless that is open.
func (o *openTransactions) forgetEnded(key string) {
	if open, ok := o.byKey.Load(key); ok && !o.has(key) {
		o.byKey.CompareAndDelete(key, open)
	}
}

// endOlder rolls back those that wrote their record more than age ago.
func (o *openTransactions) endOlder(age time.Duration) {
	for key, value := range o.byKey.Range {
		open := value.(openTransaction)
		if tx := open.tx.Value(); tx == nil || time.Since(open.since) > age {
			if o.byKey.CompareAndDelete(key, value); tx != nil {
				_ = tx.Rollback() // Most have ended long ago.
			}
		}
	}
}
