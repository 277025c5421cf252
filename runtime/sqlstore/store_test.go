package sqlstore_test

import (
	"context"
	"database/sql"
	"net/http"
	"os"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/idemgen/idemgen/internal/sqltest"
	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/storetest"
)

var defaults idempotency.Config

func TestSQLite(t *testing.T) {
	t.Parallel()
	d := sqltest.SQLite("sqlite", "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	t.Run("takes effect exactly once", func(t *testing.T) { sqltest.ExactlyOnce(t, d) })
	t.Run("shares one write lock", func(t *testing.T) { sqltest.OneWriter(t, d) })
	testTables(t, sqltest.SQLite("sqlite", "_pragma=journal_mode(WAL)")) // without a busy timeout
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t)
	with := func(options string, level sql.IsolationLevel) sqltest.Target {
		return sqltest.Target{Driver: "mysql", Isolation: level, NewDSN: func(t *testing.T) string { return server.NewDatabase(t) + options }}
	}
	d := with("", sql.LevelDefault)
	root := d.Join(t, server.DSN(), defaults)
	for level, options := range map[sql.IsolationLevel]string{
		sql.LevelReadUncommitted: "?time_zone='-11:00'", sql.LevelReadCommitted: "?clientFoundRows=true&sql_mode=''",
		sql.LevelSerializable: "?interpolateParams=true", sql.LevelRepeatableRead: "",
	} {
		root.Exec("SET GLOBAL TRANSACTION ISOLATION LEVEL " + level.String())
		t.Run("takes effect exactly once at "+level.String(), func(t *testing.T) { sqltest.ExactlyOnce(t, with(options, level)) })
	}
	testTables(t, with("?time_zone='-11:00'&clientFoundRows=true", sql.LevelDefault))

	for _, c := range []struct{ words, change, undo string }{
		{"read-only", "SET GLOBAL read_only = 1", "SET GLOBAL read_only = 0"},
		{"flush_log", "SET GLOBAL innodb_flush_log_at_trx_commit = 2", "SET GLOBAL innodb_flush_log_at_trx_commit = 1"},
		{"InnoDB", "ALTER TABLE idempotency_records MODIFY store_key varbinary(900), ENGINE = MyISAM", "DO 0"},
		{"store_key", "ALTER TABLE idempotency_claims MODIFY store_key varchar(255)", "DO 0"},
	} {
		t.Run("starts no handler despite "+c.words, func(t *testing.T) {
			s := d.Open(t, defaults)
			s.Post("done", 201, s.Order)
			s.Exec(c.change)
			defer s.Exec(c.undo)
			later := d.Join(t, s.DSN, defaults)
			later.Refuses(c.words)
			later.Post("done", 201, nil)
		})
	}
	t.Run("starts no handler whose record it could not store", func(t *testing.T) {
		s := d.Open(t, idempotency.Config{MaxResponseBytes: 64 << 20})
		s.Refuses("max_allowed_packet")
		d.Join(t, s.DSN+"?autocommit=0", defaults).Refuses("autocommit")
		s.Exec("CREATE USER clerk@localhost")
		s.Exec("GRANT SELECT, INSERT, UPDATE, DELETE ON idempotency_claims TO clerk@localhost")
		s.Exec("GRANT SELECT ON idempotency_records TO clerk@localhost")
		d.Join(t, strings.Replace(s.DSN, "root", "clerk", 1), defaults).Refuses("GRANT")
	})
	t.Run("spends a key whose headers exceed a packet", func(t *testing.T) {
		root.Exec("SET GLOBAL max_allowed_packet = 4194304")
		s := d.Open(t, defaults)
		s.Post("a", 201, func(_ context.Context, w http.ResponseWriter) error {
			w.Header().Set("Link", strings.Repeat("x", 5<<20))
			return sqltest.Created(w)
		})
		s.Count("idempotency_records", 1)
	})
	t.Run("a pending record holds up neither its renewal nor other keys", func(t *testing.T) {
		s := d.Open(t, defaults)
		s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
			tx := s.Begin()
			s.Must(s.Store.CompleteTx(ctx, tx, sqltest.Created))
			s.Must(idempotency.Keep(ctx))
			for _, key := range strings.Split("bcdefg", "") {
				s.Post(key, 201, s.Order)
			}
			s.Must(tx.Commit())
			return sqltest.Created(w)
		})
	})
	t.Run("a record outlasts the server's crash", func(t *testing.T) {
		s := d.Open(t, defaults)
		s.Post("a", 201, s.Order)
		server.Restart()
		s.Post("a", 201, nil)
		s.Post("b", 201, s.Order)
	})
}

func testTables(t *testing.T, d sqltest.Target) {
	t.Run("keeps the contract", func(t *testing.T) { storetest.Run(t, d.Open(t, defaults).Store) })
	t.Run("opens and sweeps version 1", func(t *testing.T) {
		s := d.Join(t, d.NewDSN(t), defaults)
		dump, err := os.ReadFile("testdata/" + d.Driver + "-v1.sql")
		s.Must(err)
		for statement := range strings.SplitSeq(strings.TrimSpace(string(dump)), ";\n") {
			s.Exec(statement)
		}
		s.Must(s.Store.Migrate(t.Context()))
		for key, want := range map[string]string{"a": "\x01\xff", "b": "\x03\x00", "c": ""} {
			if got, _, err := s.Store.Lookup(t.Context(), key); string(got) != want || err != nil {
				t.Errorf("key %s holds %q, %v; want %q", key, got, err, want)
			}
		}
		s.Exec("UPDATE idempotency_records SET expires_at = 1")
		s.Must(s.Store.Sweep())
		s.Count("idempotency_records", 0)
		s.Count("idempotency_claims", 1)
	})
	t.Run("ends a forgotten transaction", func(t *testing.T) {
		s := d.Open(t, defaults)
		s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
			tx := s.Begin()
			s.Must(s.Store.CompleteTx(ctx, tx, sqltest.Created))
			s.Must(s.Store.Sweep())
			return tx.Commit()
		})
		s.Post("a", 201, s.Order)
		s.Count("orders", 1)
	})
}
