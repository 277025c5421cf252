package sqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

const (
	// reviewInterval is how long new keys rely on settings that were found fit, and
	// retryInterval how long they are refused for those that were not.
	reviewInterval = 5 * time.Second
	retryInterval  = 100 * time.Millisecond

	// recordOverhead allows for a record's headers and steps, and for the statement around it.
	recordOverhead = 512 << 10
)

// A setUp is what the store knows of its database.
type setUp struct {
	read  time.Time
	unfit error // why it may lose keys or refuse records, with the remedy

	identitySQL string // an expression that differs between any two databases
	identity    string // and its value here

	shareLock string // the clause by which a read fails on a row that is being written
	maxPacket int64  // the largest statement, or 0
	mariaDB   bool
}

// A review keeps the setUp current.
type review struct {
	last  atomic.Pointer[setUp]
	turn  chan struct{} // is held while it is read
	ahead atomic.Bool   // it is being read before it is due
}

// Check reports whether the store can work and keeps what it is given: the database takes
// writes and makes them durable, the tables are there and current, and the connection may
// use them. It changes no key, and each error names its remedy. A guard calls it for its
// own Check, which also tests its MaxResponseBytes against MySQL's max_allowed_packet.
//
// The store makes the same check by itself, and takes no new key while that fails.
func (s *Store) Check(ctx context.Context) error {
	on, err := s.inspect(ctx, 0)
	if err == nil {
		err = on.fault(ctx)
	}
	if err == nil {
		err = s.probe(ctx)
	}
	return s.explain(err)
}

// fault returns why the guard whose call has ctx must start no handler.
func (on *setUp) fault(ctx context.Context) error {
	// Escaping, as under interpolateParams, can double a record.
	if needed := 2 * (min(storage.MaxBody(ctx), 1<<40) + recordOverhead); on.unfit == nil && on.maxPacket > 0 && on.maxPacket < needed {
		return fmt.Errorf("max_allowed_packet is %d, too little for the largest record; raise it to %d and reconnect, or lower Config.MaxResponseBytes", on.maxPacket, needed)
	}
	return on.unfit
}

// fit is Check by settings that were read within maxAge.
func (s *Store) fit(ctx context.Context, maxAge time.Duration) (err error) {
	on := s.review.last.Load()
	if on == nil || on.fault(ctx) != nil {
		maxAge = retryInterval
	} else if time.Since(on.read) > reviewInterval/2 && s.review.ahead.CompareAndSwap(false, true) {
		// That takes a dozen round trips, which no claim of a busy service should wait for.
		go func() {
			defer s.review.ahead.Store(false)
			ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
			defer cancel()
			_, _ = s.inspect(ctx, reviewInterval/2) // If it fails, a claim tries again.
		}()
	}
	if on, err = s.inspect(ctx, maxAge); err != nil {
		return err
	}
	return on.fault(ctx)
}

// setUp returns the settings as they were last read.
func (s *Store) setUp(ctx context.Context) (*setUp, error) { return s.inspect(ctx, century) }

// inspect returns settings that were read no more than maxAge before the call.
func (s *Store) inspect(ctx context.Context, maxAge time.Duration) (on *setUp, err error) {
	r, called := &s.review, time.Now()
	recent := func() bool {
		on = r.last.Load()
		return on != nil && called.Sub(on.read) < maxAge
	}
	if recent() {
		return on, nil
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if recent() {
		return on, nil
	}
	began := time.Now()
	err = s.whileBusy(ctx, func(ctx context.Context, conn *sql.Conn) (err error) {
		if on, err = s.dialect.inspect(ctx, conn); err == nil && on.unfit == nil {
			on.unfit, err = s.checkTables(ctx, conn)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	on.read = began
	r.last.Store(on)
	return on, nil
}

// whileBusy calls f with a connection, and again as long as another transaction is in its way.
func (s *Store) whileBusy(ctx context.Context, f func(context.Context, *sql.Conn) error) error {
	for {
		if err := s.withConn(ctx, f); !s.dialect.busy(err) || !wire.Sleep(ctx, maxPoll) {
			return err
		}
	}
}

// checkTables returns what is wrong with the tables, or an error if it cannot tell.
func (s *Store) checkTables(ctx context.Context, conn *sql.Conn) (unfit, err error) {
	version, err := s.version(ctx, conn)
	switch needed := len(s.dialect.migrations()); {
	case s.dialect.busy(err) || ctx.Err() != nil:
		return nil, err
	case mysqlCode(err) == tableDenied: // Only a user that calls Migrate needs to see the version.
	case err != nil:
		return err, nil
	case version < needed:
		return fmt.Errorf("idempotency_migrations says that the tables are at version %d, and this release needs %d; call Migrate, or apply the newer files of sqlstore/migrations", version, needed), nil
	}
	return nil, nil
}

// probe fails until a database that has refused a record takes one of that size. A claim
// is smaller, so it could still fit, and its handler would run in vain.
func (s *Store) probe(ctx context.Context) error {
	size := s.refused.Load()
	if size == 0 {
		return nil
	}
	record := make([]byte, min(size, storage.MaxBody(ctx)+recordOverhead))
	c := command{verb: verbComplete, key: "idem:probe:" + rand.Text(), value: record, lifetime: time.Minute}
	if _, err := s.write(ctx, c, true); err != nil {
		return fmt.Errorf("the database refuses records: %w", err)
	}
	s.refused.CompareAndSwap(size, 0)
	_, err := s.write(ctx, command{verb: verbDelete, key: c.key}, false)
	return err
}

// isFull reports whether err is for want of room, in the words of either database.
func isFull(err error) bool { return err != nil && strings.Contains(err.Error(), " is full") }
