package pgstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

const (
	// lookupTimeout bounds a call that a handler makes while it holds a connection,
	// which on a shared pool may be the last one.
	lookupTimeout = 2 * time.Second

	// maxIdle ends a transaction that holds a key and has been forgotten, or whose
	// process is frozen. It is long, since a client may already have the answer.
	maxIdle = 5 * time.Minute
)

var errOtherTables = errors.New("pgstore: the transaction reaches another idempotency_records than the store's, where no retry would find its record; give the handlers' pool the server, database and search_path of the store's pool")

// CompleteTx stores the response that write renders inside the handler's own
// transaction, so that it is replayed if and only if tx commits. The handler
// then commits, and sends the same response as usual. The Visit…Response method
// of a strict handler's response fits write. It starts with the headers that a
// plain handler has set so far.
//
// Of all attempts with one key at most one can commit, at any isolation level.
// For the others CompleteTx aborts tx and returns an error that wraps
// [idempotency.ErrClaimLost]; a retry of their request gets the replay. After
// any error, roll tx back. A handler that tries again in a new transaction calls
// CompleteTx again.
//
// The commit of tx is durable under any synchronous_commit. Where the session has
// no idle_in_transaction_session_timeout, tx gets one of five minutes.
//
// ctx is the handler's context, or derives from it. CompleteTx does nothing on a
// request without a key, or on a context from [idempotency.Unguarded]. It fails on
// any other context that has passed no guard, on a request that was claimed in
// another store, and inside a job or a step, which has [Store.ResultTx]. It also
// fails, and aborts tx, if tx reaches other tables than the store's.
func (s *Store) CompleteTx(ctx context.Context, tx pgx.Tx, write func(http.ResponseWriter) error) error {
	return idempotency.CompleteWith(ctx, s, write, s.inserter(ctx, s.pgxExecer(tx)))
}

// CompleteSQLTx is [Store.CompleteTx] for a transaction of package database/sql.
func (s *Store) CompleteSQLTx(ctx context.Context, tx *sql.Tx, write func(http.ResponseWriter) error) error {
	return idempotency.CompleteWith(ctx, s, write, s.inserter(ctx, sqlExecer(tx)))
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
func (s *Store) ResultTx(ctx context.Context, tx pgx.Tx, result any) error {
	return idempotency.ResultWith(ctx, s, result, s.inserter(ctx, s.pgxExecer(tx)))
}

// ResultSQLTx is [Store.ResultTx] for a transaction of package database/sql.
func (s *Store) ResultSQLTx(ctx context.Context, tx *sql.Tx, result any) error {
	return idempotency.ResultWith(ctx, s, result, s.inserter(ctx, sqlExecer(tx)))
}

// An execer runs a statement in a handler's transaction, and counts its rows.
type execer func(ctx context.Context, statement string, args ...any) (rows int64, err error)

func (s *Store) pgxExecer(tx pgx.Tx) execer {
	return func(ctx context.Context, statement string, args ...any) (int64, error) {
		if s.db.proxied.Load() {
			args = append([]any{unprepared}, args...)
		}
		tag, err := tx.Exec(ctx, statement, args...)
		return tag.RowsAffected(), err
	}
}

func sqlExecer(tx *sql.Tx) execer {
	return func(ctx context.Context, statement string, args ...any) (int64, error) {
		result, err := tx.ExecContext(ctx, statement, args...)
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}
}

// inserter returns the function that writes a record through exec.
func (s *Store) inserter(ctx context.Context, exec execer) func(key string, claim, record []byte, ttl time.Duration) error {
	return func(key string, _, record []byte, ttl time.Duration) error {
		insert := func() (bool, error) {
			rows, err := exec(ctx, insertRecord, key, storage.Hide(record), ttl.Microseconds(), *s.db.tables.Load(), s.maxIdle.Milliseconds())
			if state := sqlState(err); state == notNullViolation || state == serializationFailure && s.hasRecord(ctx, key) {
				return false, fmt.Errorf("pgstore: the key already has a record: %w", idempotency.ErrClaimLost)
			}
			return rows > 0, explain(err)
		}
		if inserted, err := insert(); inserted || err != nil {
			return err
		}
		// The server may have restarted since the store's last trip.
		_, unreachable := s.lookUpBriefly(ctx, key)
		if inserted, err := insert(); inserted || err != nil {
			return err
		}
		_, _ = exec(ctx, abortTransaction) // It is meant to fail.
		if unreachable != nil {
			return fmt.Errorf("pgstore: cannot tell whether the transaction reaches the store's tables: %w", unreachable)
		}
		return errOtherTables
	}
}

// hasRecord reports whether key is known to have a live record. Above READ
// COMMITTED, one that came after a transaction's snapshot shows there only as a
// serialization failure.
func (s *Store) hasRecord(ctx context.Context, key string) bool {
	a, _ := s.lookUpBriefly(ctx, key)
	return a.outcome == stored
}

func (s *Store) lookUpBriefly(ctx context.Context, key string) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return s.do(ctx, command{verb: verbLookup, key: key})
}
