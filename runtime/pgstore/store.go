// Package pgstore keeps a guard's claims and records in Postgres.
//
// A handler whose effect is in the same database can store its response in the
// transaction that makes the effect, with [Store.CompleteTx]. Effect and record
// then commit together or not at all, so the request takes effect exactly once,
// even across a crash. [Store.ResultTx] does the same for a job or a step.
package pgstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

const (
	// maxPause is the longest that a call waits before it tries a busy key again.
	maxPause = 20 * time.Millisecond

	invalidText           = "22P02"
	readOnlyTransaction   = "25006"
	insufficientPrivilege = "42501"
	diskFull              = "53100"
	notNullViolation      = "23502"
	serializationFailure  = "40001"
	undefinedStatement    = "26000"
	undefinedTable        = "42P01"
	lockNotAvailable      = "55P03"
	queryCanceled         = "57014"
)

var errPending = fmt.Errorf("pgstore: an open transaction has written the key's record: %w", idempotency.ErrInFlight)

// A Store is an [idempotency.Store] in Postgres. Each call is one round trip,
// which it shares with others when the store is busy, and returns when its
// context ends. Only the database's clock counts.
type Store struct {
	*punctual // A pointer keeps the type comparable.
	db        *database
	sender    *sender
	sweeper   *sweeper
	maxIdle   time.Duration // of a handler's transaction that has written a record
	refusing  *atomic.Bool  // the database has refused a record, and not yet taken a probe
}

type punctual = storage.Punctual

var _ idempotency.Store = (*Store)(nil)

// New returns a store on pool, whose tables [Store.Migrate] creates. Until the
// pool is closed, the store deletes expired rows in the background.
//
// The store is fastest on a pool of its own. While handlers hold every connection
// of a shared pool, its calls wait half a second and then use one spare connection.
func New(pool *pgxpool.Pool) *Store {
	if pool == nil {
		panic("pgstore: New needs a pool; create one with pgxpool.New")
	}
	db := newDatabase(pool)
	s := &Store{db: db, sender: newSender(db), sweeper: &sweeper{db: db}, maxIdle: maxIdle, refusing: new(atomic.Bool)}
	s.punctual = storage.NewPunctual(s)
	s.sweeper.every(sweepInterval)
	return s
}

// Claim implements [idempotency.Store]. While the database would refuse the key's
// record, it finds only a stored record, and fails for every other key.
func (s *Store) Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) (found []byte, claimed bool, err error) {
	var a answer
	peek := storage.PeekOf(ctx)
	if err = s.probe(ctx); err == nil {
		a, err = s.do(ctx, command{verb: verbClaim, key: key, claim: claim, lifetime: lifetime, peek: peek.Key})
	}
	switch {
	case isRefusal(err):
		if a, _ = s.do(ctx, command{verb: verbReplay, key: key}); a.outcome == stored {
			return a.value, false, nil
		}
		return nil, false, err
	case err != nil:
		return nil, false, err
	}
	s.sweeper.report(ctx)
	peek.Absent = a.outcome == done && a.peekAbsent
	if a.outcome == done || !bytes.Equal(a.value, claim) {
		return a.value, a.outcome == done, nil
	}
	// An earlier try has written the claim, and perhaps no standby has confirmed that.
	if found, claimed, err = s.Renew(ctx, key, claim, claim, lifetime); found == nil && !claimed && err == nil {
		return s.Claim(ctx, key, claim, lifetime) // It has just lapsed.
	}
	return found, claimed, err
}

// Renew implements [idempotency.Store].
func (s *Store) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error) {
	c := command{verb: verbRenew, key: key, claim: old, next: claim, lifetime: lifetime}
	if storage.Renews(ctx, key, old, claim) {
		c.verb = verbExtend
	}
	a, err := s.do(ctx, c)
	return a.value, a.outcome == done, err
}

// Complete implements [idempotency.Store]. If a transaction that was given to
// [Store.CompleteTx] is still open, Complete waits for it to end, without holding
// a connection or a lock.
func (s *Store) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	_, err := s.do(ctx, command{verb: verbComplete, key: key, claim: claim, next: record, lifetime: ttl})
	if isRefusal(err) {
		s.refusing.Store(true)
	}
	return err
}

// Release implements [idempotency.Store].
func (s *Store) Release(ctx context.Context, key string, claim []byte) error {
	_, err := s.do(ctx, command{verb: verbRelease, key: key, claim: claim})
	return err
}

// Delete implements [idempotency.Store].
func (s *Store) Delete(ctx context.Context, key string) error {
	_, err := s.do(ctx, command{verb: verbDelete, key: key})
	return err
}

// Lookup implements [idempotency.Store]. While a transaction with the key's record
// is open, its error wraps [idempotency.ErrInFlight]. The key's claim stays until
// that transaction ends, with no time left if it has expired or was released.
func (s *Store) Lookup(ctx context.Context, key string) (value []byte, expires time.Duration, err error) {
	a, err := s.do(ctx, command{verb: verbLookup, key: key})
	if a.outcome == pending {
		err = errPending
	}
	return a.value, a.expires, err
}

// do sends a command, which is safe to repeat, until it is decided or ctx ends.
func (s *Store) do(ctx context.Context, c command) (answer, error) {
	var (
		alone    = c.verb == verbReplay
		failures int
		pause    time.Duration
		obstacle = "another call has the key"
	)
	for {
		r := s.sender.send(ctx, c, alone)
		switch state := sqlState(r.err); {
		case r.err == nil && r.outcome == lost:
			return answer{}, idempotency.ErrClaimLost
		case r.err == nil && r.outcome == blocked:
			obstacle = "a transaction that was given to CompleteTx or ResultTx is still open"
		case r.err == nil && r.outcome != undecided:
			return r.answer, nil
		case r.err == nil && c.verb == verbExtend:
			c.verb = verbRenew
		case r.err == nil:
			c.unusual = true
		case pause > 0 && ctx.Err() != nil:
			return answer{}, fmt.Errorf("pgstore: %s: %w", obstacle, ctx.Err())
		case r.broken || state == undefinedStatement: // Something has reset the session.
			if failures++; failures == s.db.sends() {
				return answer{}, explain(r.err)
			}
			continue
		case r.shared:
			alone = true
			continue
		case state == lockNotAvailable:
			alone, obstacle = true, "another transaction has locked the key's row or its table"
		default:
			return answer{}, explain(r.err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		pause = min(2*pause+time.Millisecond/2, maxPause)
	}
}

// explain adds to a statement's error what the user can do about it.
func explain(err error) error {
	const grant = "run GRANT SELECT, INSERT, UPDATE, DELETE ON idempotency_claims, idempotency_records TO the connection's role"
	switch state := sqlState(err); {
	case err == nil:
		return nil
	case state == invalidText: // See configureClaims.
		return fmt.Errorf("pgstore: %w; %s", errNoPrivilege, grant)
	case state == insufficientPrivilege:
		return fmt.Errorf("pgstore: %w; %s, and exempt it from any row security there", err, grant)
	case state == readOnlyTransaction:
		return fmt.Errorf("pgstore: %w; connect to the primary rather than a replica, and turn default_transaction_read_only off", err)
	case state == undefinedTable:
		return fmt.Errorf("pgstore: %w; call Migrate, and check that the connection has the database and search_path of the store's tables", err)
	}
	return fmt.Errorf("pgstore: %w", err)
}

// sqlState returns the code of an error from Postgres, whichever driver it came through.
func sqlState(err error) string {
	if err == nil {
		return ""
	}
	var coded interface{ SQLState() string } // pgx and lib/pq
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	var fields interface{ Field(byte) string } // bun's pgdriver
	if errors.As(err, &fields) {
		return fields.Field('C')
	}
	return ""
}
