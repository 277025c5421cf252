package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

var errRecordLocked = errors.New("another transaction holds a record's row")

// readKey reads what is committed for key, without waiting for a lock.
func (s *Store) readKey(ctx context.Context, key string) (*entry, error) {
	on, err := s.setUp(ctx)
	if err != nil {
		return nil, err
	}
	if !s.dialect.oneWriter {
		if e := s.readTogether(ctx, key, on.shareLock); e != nil {
			return e, nil
		}
	}
	// This comes first, so that a commit during the call shows one way or the other.
	e := &entry{locked: s.dialect.oneWriter && s.open.has(key)}
	for {
		err := s.withConn(ctx, func(ctx context.Context, conn *sql.Conn) error {
			return s.readRows(ctx, conn, map[string]*entry{key: e}, []string{key}, on.shareLock, 0)
		})
		// SQLite keeps readers out only while a connection opens or closes the log.
		if !s.dialect.oneWriter || !s.dialect.busy(err) || !wire.Sleep(ctx, time.Millisecond) {
			return e, err
		}
	}
}

// readRows fills the entries of keys from both tables, in one statement. Unless most is 0, a
// row with more bytes than that comes without its value.
func (s *Store) readRows(ctx context.Context, conn *sql.Conn, entries map[string]*entry, keys []string, lock string, most int) error {
	d, claim, record := s.dialect, "claim", "record"
	if most > 0 {
		const bounded = "CASE WHEN length(%[1]s) <= %[2]d THEN %[1]s END"
		claim, record = fmt.Sprintf(bounded, claim, most), fmt.Sprintf(bounded, record, most)
	}
	query := d.selectRows("0, store_key, "+claim+", expires_at - "+d.now, claimsTable, keys, lock) + " UNION ALL " +
		d.selectRows("1, store_key, "+record+", expires_at - "+d.now, recordsTable, keys, lock)
	var (
		isRecord bool
		key      string
		value    []byte
		left     int64
	)
	return eachRow(ctx, conn, query, func() {
		r := row{stored: true, left: time.Duration(left) * time.Microsecond}
		if len(value) > 0 {
			r.value = value
		}
		switch e := entries[key]; {
		case e == nil: // Check refuses the table that has matched another key.
		case isRecord:
			e.record = r
		default:
			e.claim = r
		}
	}, &isRecord, &key, &value, &left)
}

// transact carries out commands in one transaction. It asks for them once that has begun.
// With locked, their records' rows are known to be held by another.
func (s *Store) transact(ctx context.Context, locked bool, commands func() []command) (answers []answer, err error) {
	d := s.dialect
	err = s.withConn(ctx, func(ctx context.Context, conn *sql.Conn) error {
		restore, err := d.begin(ctx, conn)
		if err != nil {
			return err
		}
		if answers, err = s.change(ctx, conn, locked, commands()); err == nil {
			err = execAll(ctx, conn, d.commit)
		}
		var stuck error
		if err != nil {
			stuck = execAll(ctx, conn, d.rollback)
		}
		// On a full disk, SQLite has rolled back by itself.
		if stuck != nil && !says(stuck, "no transaction is active") || execAll(ctx, conn, restore...) != nil {
			discard(conn)
		}
		return err
	})
	return answers, err
}

// writeAlone gives c a transaction of its own.
func (s *Store) writeAlone(ctx context.Context, c command) (answer, error) {
	commands := func() []command { return []command{c} }
	answers, err := s.transact(ctx, false, commands)
	if errors.Is(err, errRecordLocked) { // which may have ended the transaction
		answers, err = s.transact(ctx, true, commands)
	}
	if err != nil {
		return answer{}, err
	}
	return answers[0], nil
}

// change locks and reads the commands' keys, and writes what the commands make of them.
func (s *Store) change(ctx context.Context, conn *sql.Conn, locked bool, commands []command) ([]answer, error) {
	if len(commands) == 0 {
		return nil, nil
	}
	entries := make(map[string]*entry, len(commands))
	for _, c := range commands {
		entries[c.key] = &entry{locked: locked}
	}
	keys := slices.Sorted(maps.Keys(entries))
	if s.dialect.lock != nil {
		if err := s.dialect.lock(ctx, conn, commands); err != nil {
			return nil, err
		}
	}
	// Other stores are now kept from these keys, so only a handler can hold a record's row.
	lock := s.review.last.Load().shareLock
	if locked {
		lock = ""
	}
	switch err := s.readRows(ctx, conn, entries, keys, lock, 0); {
	case lock != "" && s.dialect.busy(err):
		return nil, fmt.Errorf("%w: %w", errRecordLocked, err)
	case err != nil:
		return nil, err
	}

	answers := make([]answer, len(commands))
	for i, c := range commands {
		select {
		case <-c.abandoned:
			if c.verb == verbComplete { // Its key may have been deleted since.
				answers[i].blocked = true
				continue
			}
		default:
		}
		answers[i] = entries[c.key].apply(c)
	}
	var claims, records changes
	for _, key := range keys {
		e := entries[key]
		if e.claim.stored && e.claim.value == nil {
			claims.deleted = append(claims.deleted, key)
		}
		if e.record.stored && e.record.changed {
			records.deleted = append(records.deleted, key)
		}
		claims.add(key, e.claim, s.dialect.now)
		records.add(key, e.record, s.dialect.now)
	}
	// A record is never replaced unseen: if a handler has written one since, the insert fails.
	if err := s.writeRows(ctx, conn, "INSERT", recordsTable, "record", records); err != nil {
		return nil, err
	}
	return answers, s.writeRows(ctx, conn, "REPLACE", claimsTable, "claim", claims)
}

// changes are what a transaction does to one table.
type changes struct {
	deleted []string // keys
	rows    []string // SQL, with one of values each
	values  []any
}

func (c *changes) add(key string, r row, now string) {
	if r.changed && r.value != nil {
		c.rows = append(c.rows, fmt.Sprintf("(%s, ?, %s + %d)", literal(key), now, r.left.Microseconds()))
		c.values = append(c.values, storage.Hide(r.value))
	}
}

func (s *Store) writeRows(ctx context.Context, conn *sql.Conn, verb, table, column string, c changes) (err error) {
	if c.deleted != nil {
		err = execAll(ctx, conn, s.dialect.deleteRows(table, c.deleted))
	}
	if c.rows != nil && err == nil {
		_, err = conn.ExecContext(ctx, verb+" INTO "+table+" (store_key, "+column+", expires_at) VALUES "+strings.Join(c.rows, ", "), c.values...)
	}
	return err
}
