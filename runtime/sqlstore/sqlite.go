package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/idemgen/idemgen/runtime/internal/storage"
)

const (
	sqliteNow  = "CAST(round((julianday('now') - 2440587.5) * 86400000) * 1000 AS INTEGER)"
	sqliteFile = "(SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main')"

	synchronousFull = 2
)

// Drivers differ in their types of error, but all pass on SQLite's own words.
var sqlite = dialect{
	name:      "sqlite",
	now:       sqliteNow,
	oneWriter: true,
	inspect:   inspectSQLite,

	begin:    beginSQLite,
	commit:   "COMMIT",
	rollback: "ROLLBACK",

	selectRows: func(columns, table string, keys []string, _ string) string {
		return "SELECT " + columns + " FROM " + table + whereKeys(keys)
	},
	deleteRows:   func(table string, keys []string) string { return "DELETE FROM " + table + whereKeys(keys) },
	insertRecord: insertSQLiteRecord,

	busy: func(err error) bool { return says(err, "database is locked") || says(err, "table is locked") },
	remedy: func(err error) string {
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return "SQLite has one writer at a time, and an open transaction may hold the write lock or the last connection; call Step and Keep outside the handler's write transaction, and keep that short"
		case says(err, "database is locked"):
			return "open the handlers' database with _txlock=immediate and a busy timeout"
		case says(err, "no such table"):
			return "call Migrate, and check that the DSN names the file of the store's tables"
		case says(err, "readonly database"):
			return "open the file for writing, and let the process write to it and to its folder"
		case isFull(err):
			return "make room on the disk, or raise max_page_count"
		}
		return ""
	},
}

func says(err error, words string) bool { return err != nil && strings.Contains(err.Error(), words) }

// beginSQLite takes the write lock or fails at once. SQLite's own waiting heeds no context,
// and sleeps for so long that a renewal could miss its turn. The commit will be durable
// whatever the connection's setting.
func beginSQLite(ctx context.Context, conn *sql.Conn) (restore []string, err error) {
	var timeout, synchronous int
	if err := errors.Join(pragma(ctx, conn, "busy_timeout", &timeout), pragma(ctx, conn, "synchronous", &synchronous)); err != nil {
		return nil, err
	}
	var statements []string
	if timeout > 0 {
		statements, restore = append(statements, "PRAGMA busy_timeout = 0"), append(restore, fmt.Sprint("PRAGMA busy_timeout = ", timeout))
	}
	if synchronous < synchronousFull {
		statements, restore = append(statements, "PRAGMA synchronous = FULL"), append(restore, fmt.Sprint("PRAGMA synchronous = ", synchronous))
	}
	if err = execAll(ctx, conn, append(statements, "BEGIN IMMEDIATE")...); err != nil && execAll(ctx, conn, restore...) != nil {
		discard(conn)
	}
	return restore, err
}

func pragma[T int | string](ctx context.Context, conn *sql.Conn, name string, value *T) error {
	return conn.QueryRowContext(ctx, "PRAGMA "+name).Scan(value)
}

// insertSQLiteRecord also deletes the claim, which saves the store a commit.
func insertSQLiteRecord(ctx context.Context, tx *sql.Tx, on *setUp, c command) (inserted bool, err error) {
	const insert = `INSERT INTO idempotency_records (store_key, record, expires_at)
		VALUES (?, ?, CASE WHEN ` + sqliteFile + ` = ? THEN ` + sqliteNow + ` + ? END)
		ON CONFLICT (store_key) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at WHERE expires_at <= ` + sqliteNow
	if err := ctx.Err(); err != nil {
		return false, err
	}
	ctx = context.WithoutCancel(ctx) // See [dialect.statementContext].
	// After some errors the connection goes on without a transaction, and would commit the
	// record alone. Only then can it begin another.
	if _, err := tx.ExecContext(ctx, "BEGIN"); err == nil {
		return false, errEnded
	}
	inserted, err = changedRow(tx.ExecContext(ctx, insert, []byte(c.key), storage.Hide(c.value), []byte(on.identity), c.lifetime.Microseconds()))
	switch {
	case says(err, "NOT NULL constraint failed") || says(err, "no such table"):
		return false, errOtherTables
	case inserted:
		_, err = tx.ExecContext(ctx, "DELETE FROM idempotency_claims WHERE store_key = ?", []byte(c.key))
	}
	return inserted, err
}

func inspectSQLite(ctx context.Context, conn *sql.Conn) (*setUp, error) {
	var (
		on                                  setUp
		journal, locking                    string
		synchronous, uncommitted, queryOnly int
	)
	err := errors.Join(
		conn.QueryRowContext(ctx, "SELECT coalesce("+sqliteFile+", '')").Scan(&on.identity),
		pragma(ctx, conn, "journal_mode", &journal), pragma(ctx, conn, "locking_mode", &locking),
		pragma(ctx, conn, "synchronous", &synchronous), pragma(ctx, conn, "read_uncommitted", &uncommitted), pragma(ctx, conn, "query_only", &queryOnly))
	switch {
	case err != nil:
		return nil, err
	case on.identity == "":
		on.unfit = errors.New("the database is in memory or temporary, so its keys end with a connection; name a file in the DSN, or use idempotency.NewMemoryStore")
	case journal != "wal":
		on.unfit = fmt.Errorf("journal_mode is %s, and the store needs WAL to read while a handler writes; run PRAGMA journal_mode = WAL once, or set it in the DSN", journal)
	case synchronous == 0:
		on.unfit = errors.New("synchronous is OFF, so a power cut can corrupt the file; set it to FULL in the DSN")
	case locking != "normal":
		on.unfit = errors.New("locking_mode is EXCLUSIVE, which keeps every other connection out; take it out of the DSN")
	case uncommitted != 0:
		on.unfit = errors.New("read_uncommitted is on, so a response could be replayed and then rolled back; take it out of the DSN")
	case queryOnly != 0:
		on.unfit = errors.New("query_only is on, so the store cannot write; take it out of the DSN")
	}
	return &on, nil
}
