// Package sqlstore keeps a guard's claims and records in MySQL, MariaDB or SQLite. It
// works through package database/sql, and imports no driver.
//
// A handler whose effect is in the same database can store its response in the
// transaction that makes the effect, with [Store.CompleteTx]. Effect and record
// then commit together or not at all, so the request takes effect exactly once,
// even across a crash. [Store.ResultTx] does the same for a job or a step.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

const (
	maxKeyBytes = 1024 // as in MySQL's tables

	// maxPause is the longest that a call waits before it tries a busy key again.
	maxPause = 25 * time.Millisecond
)

var (
	errPending = fmt.Errorf("sqlstore: an open transaction has written the key's record, or keeps its lease from being renewed: %w", idempotency.ErrInFlight)
	errBlocked = errors.New("a transaction that was given to CompleteTx or ResultTx is still open")
)

// A Store is an [idempotency.Store] in a SQL database. Writes that arrive together share a
// commit, and each call returns when its context ends. Only the database's clock counts.
type Store struct {
	*punctual
	db      *sql.DB
	dialect *dialect

	queue    queue
	reads    reads
	review   review
	open     openTransactions
	grace    grace
	underway storage.Underway      // statements that may outlast their calls
	refused  atomic.Int64          // the size of a record that the database has refused, until it takes a probe
	sweepErr atomic.Pointer[error] // of the last sweep
}

type punctual = storage.Punctual

var _ idempotency.Store = (*Store)(nil)

// NewMySQL returns a store in a database of MySQL 8 or MariaDB, whose tables
// [Store.Migrate] creates. Until db is closed, the store deletes expired rows in the
// background.
//
// Give the store a db of its own, or one without a limit on its connections. It cannot
// renew a lease while handlers hold them all.
//
// The isolation level, the time zone, clientFoundRows and interpolateParams make no
// difference, and keys are compared as bytes. Records are sent as arguments, and no error
// has one. A response whose headers take its record past half of max_allowed_packet
// spends its key.
func NewMySQL(db *sql.DB) *Store { return newStore(db, &mysql) }

// NewSQLite returns a store in a SQLite file in WAL mode, whose tables [Store.Migrate]
// creates. Processes on one machine may share the file. Until db is closed, the store
// deletes expired rows in the background.
//
// SQLite has one writer at a time. So [idempotency.Step] and [idempotency.Keep] fail while
// their handler has a write transaction open, and new keys wait for every such transaction.
func NewSQLite(db *sql.DB) *Store { return newStore(db, &sqlite) }

func newStore(db *sql.DB, d *dialect) *Store {
	if db == nil {
		panic("sqlstore: the store needs a database; open one with sql.Open")
	}
	s := &Store{db: db, dialect: d}
	s.punctual = storage.NewPunctual(s)
	s.review.turn = make(chan struct{}, 1)
	s.sweepEvery(sweepInterval)
	return s
}

// Claim implements [idempotency.Store]. While [Store.Check] would fail, or the database
// refuses records, it fails for an absent key.
func (s *Store) Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) (found []byte, claimed bool, err error) {
	c := command{verb: verbClaim, key: key, value: claim, lifetime: lifetime}
	unfit := s.fit(ctx, reviewInterval)
	a, decided, err := s.peek(ctx, c)
	if !decided && unfit != nil {
		err = unfit
	}
	if !decided && (err == nil || s.dialect.busy(err)) {
		alone := err != nil
		if err = s.probe(ctx); err == nil {
			a, err = s.write(ctx, c, alone)
		}
	}
	if failure := s.sweepErr.Load(); failure != nil && err == nil {
		storage.Notice(ctx, "expired rows are not being deleted from the store's tables", *failure)
	}
	return a.value, a.done, s.explain(err)
}

// Renew implements [idempotency.Store]. On SQLite it waits for the write lock, and if ctx
// ends first, a running attempt's claim still gets its new lifetime as soon as that lock is free.
func (s *Store) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error) {
	c := command{verb: verbRenew, key: key, old: old, value: claim, lifetime: lifetime}
	// A takeover starts a handler, as a claim does. One that is running must keep its key.
	if storage.Renews(ctx, key, old, claim) {
		c.own = func(found []byte) bool { return storage.Renews(ctx, key, claim, found) }
	} else if err := s.fit(ctx, century); err != nil {
		return nil, false, s.explain(err)
	}
	var a answer
	if !s.dialect.oneWriter {
		a, err = s.renewAtOnce(ctx, c)
	}
	if s.dialect.oneWriter || a.blocked || s.dialect.busy(err) {
		a, err = s.write(ctx, c, !s.dialect.oneWriter)
	}
	return a.value, a.done, s.explain(err)
}

// Complete implements [idempotency.Store]. If a transaction that was given to
// [Store.CompleteTx] is still open, Complete waits for it to end.
func (s *Store) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) (err error) {
	// No limit bounds a response's headers.
	if on := s.review.last.Load(); on != nil && on.maxPacket > 0 && int64(len(record)) > on.maxPacket/2-2*maxKeyBytes {
		storage.Notice(ctx, "a record is too large for MySQL, so its key is spent", errors.New("raise max_allowed_packet"))
		record = storage.Spend(ctx, key, record)
	}
	c := command{verb: verbComplete, key: key, old: claim, value: record, lifetime: ttl}
	var a answer
	switch {
	case s.dialect.oneWriter || s.open.wrote(key):
	case storage.IsStep(ctx, claim):
		a, err = s.storeStepAtOnce(ctx, c)
	default:
		a, err = s.completeAtOnce(ctx, c)
	}
	if !a.done && (err == nil || s.dialect.busy(err)) {
		a, err = s.write(ctx, c, false)
	}
	switch {
	case err == nil && !a.done:
		return idempotency.ErrClaimLost
	case err != nil && ctx.Err() == nil:
		s.refused.Store(int64(len(record)))
	}
	return s.explain(err)
}

// Release implements [idempotency.Store]. A claim beside a record counts for nothing, and
// may be deleted after Release has returned.
func (s *Store) Release(ctx context.Context, key string, claim []byte) error {
	c := command{verb: verbRelease, key: key, old: claim}
	if s.dialect.oneWriter && s.open.wrote(key) {
		if s.open.has(key) { // The caller may be the one who is to end that transaction.
			s.releaseLater(key, claim)
			return nil
		}
		// Under load, a place in a batch costs less than a read. But a read waits for no other handler.
		briefly, cancel := context.WithTimeout(ctx, stallTime)
		defer cancel()
		if _, err := s.write(briefly, c, false); err == nil {
			return nil
		}
	}
	// The key may be another's, whose renewals a lock would hold up.
	if e, err := s.readKey(ctx, key); err == nil {
		switch e.apply(c); {
		case !e.claim.changed:
			return nil
		case e.record.value != nil: // On MySQL a handler's commit leaves the claim.
			s.releaseLater(key, claim)
			return nil
		}
	}
	_, err := s.write(ctx, c, false)
	return s.explain(err)
}

// releaseLater leaves a claim to the next batch. If that fails, the claim expires.
func (s *Store) releaseLater(key string, claim []byte) {
	s.enqueue(context.Background(), command{verb: verbRelease, key: key, old: claim})
}

// Delete implements [idempotency.Store].
func (s *Store) Delete(ctx context.Context, key string) error {
	err := s.underway.Wait(ctx, key) // or a late write could bring the key back
	if err == nil {
		_, err = s.write(ctx, command{verb: verbDelete, key: key}, false)
	}
	return s.explain(err)
}

// Lookup implements [idempotency.Store]. While a transaction with the key's record is
// open, its error wraps [idempotency.ErrInFlight].
//
// SQLite hides the open transactions of other processes. There, a guard also gets that
// error for a lease that has ended, until the write lock has been free for its renewal.
func (s *Store) Lookup(ctx context.Context, key string) (value []byte, expires time.Duration, err error) {
	c := command{verb: verbLookup, key: key}
	a, _, err := s.peek(ctx, c)
	switch {
	case s.dialect.busy(err):
		a, err = s.write(ctx, c, true)
	case err == nil && s.dialect.oneWriter && !a.pending && s.open.wrote(key):
		// A transaction counts as ended before its commit shows. It has the write lock until then.
		if s.hasRecord(ctx, key) {
			a, _, err = s.peek(ctx, c)
		} else if a, err = s.write(ctx, c, false); err == nil {
			s.open.forgetEnded(key)
		}
	}
	if a.pending {
		return a.value, a.left, errPending
	}
	return a.value, a.left, s.explain(err)
}

// peek answers c by a read, if c changes nothing. It waits for no lock, and may fail as busy.
func (s *Store) peek(ctx context.Context, c command) (a answer, decided bool, err error) {
	e, err := s.readKey(ctx, c.key)
	if err == nil && s.dialect.oneWriter && (c.verb == verbLookup || !e.claim.live()) {
		e, err = s.allowForRenewal(ctx, c.key, e)
	}
	if err != nil {
		return answer{}, false, err
	}
	if a = e.apply(c); a.blocked || e.claim.changed || e.record.changed {
		return answer{}, false, nil
	}
	return a, true, nil
}

// write carries out c, which is safe to repeat, in a batch or else alone.
func (s *Store) write(ctx context.Context, c command, alone bool) (answer, error) {
	if len(c.key) > maxKeyBytes { // which MySQL might cut short
		return answer{}, fmt.Errorf("a key has %d bytes, and the most is %d", len(c.key), maxKeyBytes)
	}
	if _, err := s.setUp(ctx); err != nil {
		return answer{}, err
	}
	if !alone {
		if !s.dialect.oneWriter {
			defer time.AfterFunc(stallTime, func() { s.addWriter(rowWriters) }).Stop()
		}
		select {
		case r := <-s.enqueue(ctx, c):
			if r.err == nil && !r.blocked {
				return r.answer, nil
			}
		case <-ctx.Done():
			return answer{}, ctx.Err()
		}
	}
	for pause := time.Millisecond; ; pause = min(2*pause, maxPause) {
		a, err := s.writeAlone(ctx, c)
		switch {
		case err == nil && a.blocked:
			err = errBlocked
		case !s.dialect.busy(err):
			return a, err
		}
		if !wire.Sleep(ctx, pause) {
			return answer{}, fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

// explain adds to an error what the user can do about it.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	if remedy := s.dialect.remedy(err); remedy != "" {
		return fmt.Errorf("sqlstore: %w; %s", err, remedy)
	}
	return fmt.Errorf("sqlstore: %w", err)
}
