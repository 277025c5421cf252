package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"strings"
)

const (
	claimsTable  = "idempotency_claims"
	recordsTable = "idempotency_records"
)

// A dialect is all that differs between the databases.
type dialect struct {
	name string // of its folder of migrations
	now  string // the database's time, in microseconds since 1970

	// oneWriter is for a database with one write lock. The others lock rows.
	oneWriter bool

	// inspect reads the settings. Its error is for a database that does not answer.
	inspect func(context.Context, *sql.Conn) (*setUp, error)

	// begin starts a transaction of the store's own. If it succeeds, restore are the
	// statements that put the session's settings back after the transaction.
	begin            func(context.Context, *sql.Conn) (restore []string, err error)
	commit, rollback string

	// lock keeps other stores from the keys that commands may change, or is nil if begin does.
	lock func(ctx context.Context, conn *sql.Conn, commands []command) error
	// selectRows and deleteRows touch no row of table but those of keys.
	selectRows func(columns, table string, keys []string, lock string) string
	deleteRows func(table string, keys []string) string

	// insertRecord writes a record in a handler's transaction, unless the key has a live one.
	insertRecord func(ctx context.Context, tx *sql.Tx, on *setUp, c command) (inserted bool, err error)

	busy   func(error) bool // another transaction was in the way, so a new try may succeed
	remedy func(error) string
}

// statementContext returns the context for statements on a connection that is in hand.
// SQLite's wait for no other party, and an interrupt could hit the connection's next one.
func (d *dialect) statementContext(ctx context.Context) context.Context {
	if d.oneWriter {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// literal returns a key as SQL. As bytes it is safe from every collation and character set,
// and a statement without arguments is one round trip.
func literal(key string) string { return "x'" + hex.EncodeToString([]byte(key)) + "'" }

func whereKeys(keys []string) string {
	literals := make([]string, len(keys))
	for i, key := range keys {
		literals[i] = literal(key)
	}
	return " WHERE store_key IN (" + strings.Join(literals, ", ") + ")"
}

func execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// eachRow scans every row of a query into columns, and calls f after each.
func eachRow(ctx context.Context, conn *sql.Conn, query string, f func(), columns ...any) error {
	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		f()
	}
	return rows.Err()
}

// discard closes a connection for good, so that the pool gives it to nobody else.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // It returns that error.
}

// withConn calls f with a connection, and the context for its statements.
func (s *Store) withConn(ctx context.Context, f func(context.Context, *sql.Conn) error) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return f(s.dialect.statementContext(ctx), conn)
}
