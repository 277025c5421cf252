package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/idemgen/idemgen/internal/sqltest"
	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/storetest"
)

var defaults idempotency.Config

func init() {
	sqlite.MustRegisterScalarFunction("dawdle", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		time.Sleep(70 * time.Millisecond)
		return true, nil
	})
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	d := sqltest.SQLite("sqlite", "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	t.Run("takes effect exactly once", func(t *testing.T) { sqltest.ExactlyOnce(t, d) })
	t.Run("shares one write lock", func(t *testing.T) { sqltest.OneWriter(t, d) })
	t.Run("migrates from many instances at once", func(t *testing.T) { migrateTogether(t, d) })
	t.Run("a takeover that times out leaves its key as it was", func(t *testing.T) {
		s := d.Open(t, idempotency.Config{StoreTimeout: 500 * time.Millisecond, Lease: time.Hour})
		s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
			idempotency.ID(ctx)
			return errors.New("failed")
		})
		before, tx := expiry(s), s.Begin()
		s.Post("a", 503, nil)
		_ = s.Guard.Close() // so that nothing undoes the takeover
		s.Must(tx.Rollback())
		s.Must(s.Store.Delete(t.Context(), "b")) // which follows whatever is still queued
		if moved := time.Duration(expiry(s)-before) * time.Microsecond; moved > time.Minute {
			t.Errorf("the key lives for %v longer", moved)
		}
	})
	t.Run("each renewal that times out lengthens the lease", func(t *testing.T) {
		s := d.Open(t, idempotency.Config{StoreTimeout: 500 * time.Millisecond, Lease: time.Hour})
		s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
			for n := range 2 { // The second expects a claim that has never landed.
				before, tx := expiry(s), s.Begin()
				s.Says(idempotency.Keep(ctx), "deadline")
				s.Must(tx.Rollback())
				s.Must(s.Store.Delete(ctx, "b"))
				if expiry(s) <= before {
					t.Errorf("renewal %d has left the lease as it was", n+1)
				}
			}
			return sqltest.Created(w)
		})
	})
	t.Run("a store that is never idle leaves the write lock to others", func(t *testing.T) {
		s := d.Open(t, defaults)
		other := d.Join(t, s.DSN, defaults)
		s.Exec("CREATE TRIGGER slow BEFORE INSERT ON idempotency_claims BEGIN SELECT dawdle(); END")
		busy, stop := context.WithCancel(t.Context())
		var claimers sync.WaitGroup
		defer claimers.Wait()
		defer stop()
		var claims atomic.Int64
		for range 3 {
			claimers.Go(func() {
				for busy.Err() == nil {
					_, _, _ = s.Store.Claim(busy, rand.Text(), []byte("claim"), time.Hour)
					claims.Add(1)
				}
			})
		}
		const turns = 10
		for range turns {
			before := claims.Load()
			testwait.For(t, "the busy store to go on", func() bool { return claims.Load() > before })
			s.Must(other.Store.Delete(t.Context(), "a"))
		}
		if n := claims.Load(); n > 10*turns {
			t.Errorf("the other store has waited for %d claims to get the lock %d times", n, turns)
		}
	})
	testTables(t, sqltest.SQLite("sqlite", "_pragma=journal_mode(WAL)")) // without a busy timeout
}

// expiry returns when the only claim expires.
func expiry(s *sqltest.Shop) (at int64) {
	s.Must(s.DB.QueryRow("SELECT expires_at FROM idempotency_claims").Scan(&at))
	return at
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
			s.AwaitNoClaims() // A store that is unfit does not wait for a key's lock.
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
	t.Run("a running handler goes on when new keys are refused", func(t *testing.T) {
		s := d.Open(t, defaults)
		s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
			s.Exec("SET GLOBAL innodb_flush_log_at_trx_commit = 2")
			defer s.Exec("SET GLOBAL innodb_flush_log_at_trx_commit = 1")
			s.Says(s.Store.Check(ctx), "flush_log")
			s.Must(idempotency.Keep(ctx))
			return sqltest.Created(w)
		})
	})
	t.Run("a key that a frozen store holds delays no other", func(t *testing.T) {
		s := d.Open(t, defaults)
		claim := []byte("claim")
		renew := func(key string) error {
			ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond) // less than a wait for a lock
			defer cancel()
			_, _, err := s.Store.Renew(ctx, key, claim, claim, time.Hour)
			return err
		}
		for _, key := range []string{"a", "b"} {
			_, _, err := s.Store.Claim(t.Context(), key, claim, time.Hour)
			s.Must(err)
		}
		_, err := s.Begin().Exec("UPDATE idempotency_claims SET expires_at = expires_at + 1 WHERE store_key = 'a'")
		s.Must(err)
		var held sync.WaitGroup
		defer held.Wait()
		for range 10 {
			held.Go(func() { s.Says(renew("a"), "deadline") })
			s.Must(renew("b"))
		}
	})
	t.Run("a running attempt's writes land although their calls time out", func(t *testing.T) {
		s := d.Open(t, idempotency.Config{StoreTimeout: 500 * time.Millisecond, Lease: time.Hour})
		// late runs call while no connection is to be had, and waits until query gives another value.
		late := func(query string, call func() error) {
			read := func() (value string) {
				s.Must(s.DB.QueryRow(query).Scan(&value))
				return value
			}
			s.DB.SetMaxOpenConns(1)
			before, holder := read(), s.Begin()
			s.Says(call(), "deadline")
			s.Must(holder.Rollback())
			testwait.For(t, "the write lands", func() bool { return read() != before })
		}
		s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
			keep := func() error { return idempotency.Keep(ctx) }
			s.Exec("CREATE TABLE earlier SELECT claim FROM idempotency_claims")
			late("SELECT claim FROM idempotency_claims", keep)
			s.Exec("UPDATE idempotency_claims SET claim = (SELECT claim FROM earlier)") // as if that had not landed
			late("SELECT expires_at FROM idempotency_claims", keep)
			return sqltest.Created(w)
		})
		_, _, err := s.Store.Claim(t.Context(), "b", []byte("claim"), time.Hour)
		s.Must(err)
		late("SELECT count(*) FROM idempotency_records", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			return s.Store.Complete(ctx, "b", []byte("claim"), []byte("record"), time.Hour)
		})
	})
	t.Run("a result or a record does not wait behind new keys", func(t *testing.T) {
		s := d.Open(t, defaults)
		holder := s.Begin()
		var claims sync.WaitGroup
		s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
			s.Exec("CREATE TRIGGER slow BEFORE INSERT ON idempotency_claims FOR EACH ROW DO GET_LOCK('slow', 60), RELEASE_LOCK('slow')")
			_, err := holder.Exec("DO GET_LOCK('slow', 0)")
			s.Must(err)
			for stuck, n := 0, 0; stuck < 3; n++ { // which is every batch that the store runs at once
				claims.Go(func() { _, _, _ = s.Store.Claim(t.Context(), fmt.Sprint(n), []byte("claim"), time.Hour) })
				s.Must(s.DB.QueryRow("SELECT count(*), SLEEP(0.05) FROM information_schema.processlist WHERE state = 'User lock'").Scan(&stuck, new(int)))
			}
			_, err = idempotency.Step(ctx, "pay", func(context.Context) (int, error) { return 1, nil })
			s.Count("idempotency_records", 1)
			return errors.Join(err, sqltest.Created(w))
		})
		s.Count("idempotency_records", 2)
		_, err := holder.Exec("DO RELEASE_LOCK('slow')")
		claims.Wait()
		s.Must(err)
	})
	t.Run("a claim beside a record is deleted after its release has returned", func(t *testing.T) {
		s := d.Open(t, defaults)
		_, _, err := s.Store.Claim(t.Context(), "a", []byte("claim"), time.Hour)
		s.Must(err)
		s.Exec("INSERT INTO idempotency_records SELECT store_key, 'record', expires_at FROM idempotency_claims")
		s.Exec("CREATE TRIGGER slow BEFORE DELETE ON idempotency_claims FOR EACH ROW DO GET_LOCK('delete', 600), RELEASE_LOCK('delete')")
		holder := s.Begin()
		_, err = holder.Exec("DO GET_LOCK('delete', 0)")
		s.Must(err)
		ctx, cancel := context.WithTimeout(t.Context(), testwait.Patience)
		defer cancel()
		released := s.Store.Release(ctx, "a", []byte("claim"))
		_, err = holder.Exec("DO RELEASE_LOCK('delete')")
		s.Must(errors.Join(released, err))
		s.AwaitNoClaims()
		s.Count("idempotency_records", 1)
	})
	t.Run("migrates from many instances at once", func(t *testing.T) { migrateTogether(t, d) })
	t.Run("a record outlasts the server's crash", func(t *testing.T) {
		s := d.Open(t, defaults)
		s.Post("a", 201, s.Order)
		server.Restart()
		s.Post("a", 201, nil)
		s.Post("b", 201, s.Order)
	})
}

func migrateTogether(t *testing.T, d sqltest.Target) {
	dsn := d.NewDSN(t)
	var all sync.WaitGroup
	for range 6 {
		s := d.Join(t, dsn, defaults)
		all.Go(func() {
			if err := errors.Join(s.Store.Migrate(t.Context()), s.Store.Check(t.Context())); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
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

func TestMySQLReplicaReplaysAndStartsNothing(t *testing.T) {
	t.Parallel()
	source := testserver.StartMySQL(t, "server-id=1", "log-bin=log")
	replica := testserver.StartMySQL(t, "server-id=2", "read-only=1", "replicate-ignore-db=test")
	d := sqltest.Target{Driver: "mysql", NewDSN: func(t *testing.T) string { return source.NewDatabase(t) }}
	s := d.Open(t, defaults)
	s.Post("done", 201, s.Order)

	root := d.Join(t, replica.DSN(), defaults)
	host, port, _ := strings.Cut(source.Addr, ":")
	change := fmt.Sprintf("CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s, MASTER_USER = 'root'", host, port)
	if os.Getenv("IDEMGEN_MYSQL") == "mysql8" {
		change = strings.NewReplacer("MASTER TO", "REPLICATION SOURCE TO", "MASTER_", "SOURCE_").Replace(change)
	}
	root.Exec(change)
	root.Exec("START REPLICA")
	later := d.Join(t, strings.Replace(s.DSN, source.Addr, replica.Addr, 1), defaults)
	for start, rows := time.Now(), 0; rows == 0; time.Sleep(20 * time.Millisecond) {
		if err := later.DB.QueryRow("SELECT count(*) FROM orders").Scan(&rows); time.Since(start) > time.Minute {
			t.Fatal("the replica does not catch up:", err)
		}
	}
	later.AwaitNoClaims()
	later.Refuses("read-only")
	later.Post("done", 201, nil)
}
