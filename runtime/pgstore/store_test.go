package pgstore_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/storetest"
)

// execModes has pgx's default, and the modes that people choose behind PgBouncer.
var execModes = map[string]pgx.QueryExecMode{
	"prepared":        pgx.QueryExecModeCacheStatement,
	"unprepared":      pgx.QueryExecModeExec,
	"simple protocol": pgx.QueryExecModeSimpleProtocol,
}

func TestContract(t *testing.T) {
	t.Parallel()
	// The strictest default shows any statement that depends on it.
	server := testserver.StartPostgres(t, "default_transaction_isolation=serializable")
	db := newDatabase(t, server)

	t.Run("while sweeping", func(t *testing.T) {
		store := pgstore.New(newPool(t, db.url))
		store.SweepEvery(5 * time.Millisecond)
		storetest.Run(t, store)
	})
	// Without a sweep, calls meet the expired rows themselves. With few
	// connections, they meet them in batches.
	t.Run("unswept", func(t *testing.T) {
		storetest.Run(t, pgstore.New(newPool(t, db.url, func(c *pgxpool.Config) { c.MaxConns = 2 })))
	})

	t.Run("after the session was reset", func(t *testing.T) {
		pool := newPool(t, db.url, oneConnection)
		store := pgstore.New(pool)
		must(t, store.Delete(t.Context(), "reset"))
		_, err := pool.Exec(t.Context(), `DISCARD ALL`)
		must(t, err, store.Delete(t.Context(), "reset"))
	})

	for name, mode := range execModes {
		t.Run(name, func(t *testing.T) {
			store := pgstore.New(newPool(t, db.url, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode }))
			ctx, claim, record := t.Context(), []byte("\x00'claim\\"), []byte("\xff'record\\")
			_, _, err := store.Claim(ctx, name, claim, time.Hour)
			must(t, err, took(store.Renew(ctx, name, claim, claim, time.Hour)), store.Release(ctx, name, claim),
				store.Complete(ctx, name, claim, record, time.Hour), store.Migrate(ctx), store.Sweep())
			if found, _, err := store.Claim(ctx, name, []byte("other"), time.Hour); err != nil || string(found) != string(record) {
				t.Errorf("Claim = %q, %v; want %q", found, err, record)
			}
			must(t, store.Delete(ctx, name))
		})
	}

	t.Run("only the database's clock counts", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { // Its clock stands at the year 2000.
			store := pgstore.New(newPool(t, db.url))
			must(t, took(store.Claim(t.Context(), "running", []byte("claim"), time.Hour)),
				store.Complete(t.Context(), "finished", []byte("claim"), []byte("record"), time.Hour))
		})
		const inAnHour = ` WHERE expires_at BETWEEN now() + interval '50 minutes' AND now() + interval '1 hour'`
		db.wantRows("idempotency_claims"+inAnHour, 1)
		db.wantRows("idempotency_records"+inAnHour, 1)
	})
}

// took returns the error of a Claim or Renew, or one for its refusal.
func took(found []byte, ok bool, err error) error {
	if err == nil && !ok {
		return fmt.Errorf("refused, since the key holds %q", found)
	}
	return err
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestMigrate(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, "default_transaction_isolation=repeatable read")
	works := func(t *testing.T, store *pgstore.Store) {
		t.Helper()
		must(t, store.Migrate(t.Context()), store.Complete(t.Context(), "key", []byte("claim"), []byte("record"), time.Hour), store.Sweep())
	}

	t.Run("from several instances at once", func(t *testing.T) {
		pool := newPool(t, server.NewDatabase(t))
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if err := pgstore.New(pool).Migrate(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		works(t, pgstore.New(pool))
	})

	t.Run("after another tool has run the file", func(t *testing.T) {
		url := server.NewDatabase(t)
		psql(t, server, url, "migrations/0001_create_tables.sql")
		works(t, pgstore.New(newPool(t, url)))
	})

	t.Run("after a later release", func(t *testing.T) {
		db := newDatabase(t, server)
		db.exec(`INSERT INTO idempotency_migrations VALUES (99)`)
		works(t, db.store)
	})

	t.Run("as a role that cannot create tables", func(t *testing.T) {
		db := newDatabase(t, server)
		db.exec(`REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE app LOGIN;
			GRANT SELECT ON idempotency_migrations TO app;
			GRANT SELECT, INSERT, UPDATE, DELETE ON idempotency_claims, idempotency_records TO app`)
		works(t, pgstore.New(newPool(t, db.url, func(c *pgxpool.Config) { c.ConnConfig.User = "app" })))
	})

	t.Run("into the schema on the search path", func(t *testing.T) {
		db := newDatabase(t, server)
		db.exec(`CREATE SCHEMA billing`)
		works(t, pgstore.New(newPool(t, db.url+"&search_path=billing")))
		db.wantRows("billing.idempotency_records", 1)
		db.wantRows("public.idempotency_records", 0)
	})

	t.Run("a failure leaves nothing behind", func(t *testing.T) {
		url := server.NewDatabase(t)
		db := &database{t: t, pool: newPool(t, url)}
		db.exec(`CREATE TABLE idempotency_records (theirs text)`)
		if err := pgstore.New(db.pool).Migrate(t.Context()); err == nil || !strings.Contains(err.Error(), "idempotency_records") {
			t.Errorf("Migrate = %v, want an error that names the table in the way", err)
		}
		db.wantRows(`pg_tables WHERE tablename LIKE 'idempotency%'`, 1)
	})

	t.Run("when forgotten, the error says so", func(t *testing.T) {
		_, _, err := pgstore.New(newPool(t, server.NewDatabase(t))).Claim(t.Context(), "key", []byte("claim"), time.Hour)
		if err == nil || !strings.Contains(err.Error(), "call Migrate") {
			t.Errorf("Claim = %v", err)
		}
	})
}

func psql(t *testing.T, server *testserver.Postgres, url, file string) {
	t.Helper()
	cmd := exec.Command(server.Program("psql"), "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file="+file, url)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("psql: %v\n%s", err, out)
	}
}

func TestSweep(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	tables := []string{"idempotency_claims", "idempotency_records"}
	fill := func(db *database, prefix string, rows int, life string) {
		for _, table := range tables {
			db.exec(`INSERT INTO `+table+` SELECT $1::text || i, 'value', now() + $2::interval FROM generate_series(1, $3) i`, prefix+" "+table+" ", life, rows)
		}
	}

	t.Run("deletes what has expired, in batches", func(t *testing.T) {
		db := newDatabase(t, server)
		fill(db, "expired", 3*pgstore.SweepBatch+1, "-1 second")
		fill(db, "live", 5, "1 hour")
		db.exec(`CREATE TABLE deletions (tx bigint);
			CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO deletions VALUES (txid_current()); RETURN NULL; END'`)
		for _, table := range tables {
			db.exec(`CREATE TRIGGER note AFTER DELETE ON ` + table + ` FOR EACH ROW EXECUTE FUNCTION note()`)
		}
		must(t, db.store.Sweep())
		for _, table := range tables {
			db.wantRows(table, 5)
			db.wantRows(table+` WHERE key LIKE 'live%'`, 5)
		}
		db.wantRows(`(SELECT DISTINCT tx FROM deletions) batches`, 2*4)
	})

	t.Run("reaches every expired claim among many live ones", func(t *testing.T) {
		db := newDatabase(t, server)
		const stretches = 3
		db.fillLive("idempotency_claims", stretches*pgstore.SweepStretch)
		const lapsed = `idempotency_claims WHERE expires_at <= now()`
		db.exec(`UPDATE idempotency_claims SET expires_at = now() WHERE key LIKE '%00'`)
		for range stretches + 1 { // They are too few to keep one sweep going.
			must(t, db.store.Sweep())
		}
		db.wantRows(lapsed, 0)
		db.exec(`UPDATE idempotency_claims SET expires_at = now() WHERE key LIKE '%1'`)
		live := db.count(`idempotency_claims WHERE expires_at > now()`)
		must(t, db.store.Sweep())
		db.wantRows(lapsed, 0)
		db.wantRows("idempotency_claims", live)
	})

	t.Run("neither waits for a row in use nor holds up other keys", func(t *testing.T) {
		db := newDatabase(t, server)
		fill(db, "expired", 10, "-1 second")
		tx, err := db.pool.Begin(t.Context())
		must(t, err)
		defer tx.Rollback(t.Context()) //nolint:errcheck // It only holds locks.
		for _, table := range tables {
			_, err := tx.Exec(t.Context(), `SELECT FROM `+table+` WHERE key = $1 FOR UPDATE`, "expired "+table+" 1")
			must(t, err)
		}
		if _, claimed, err := db.store.Claim(t.Context(), "expired idempotency_records 2", []byte("claim"), time.Hour); !claimed {
			t.Errorf("Claim was refused: %v", err)
		}
		must(t, db.store.Sweep())
		db.wantRows("idempotency_claims", 2)
		db.wantRows("idempotency_records", 1)
	})

	t.Run("runs by itself, through errors, until the pool is closed", func(t *testing.T) {
		db := newDatabase(t, server)
		db.exec(`ALTER TABLE idempotency_claims RENAME TO away`)
		var tracer acquisitions
		pool := newPool(t, db.url, func(c *pgxpool.Config) { c.ConnConfig.Tracer = &tracer })
		pgstore.New(pool).SweepEvery(time.Millisecond)
		testwait.For(t, "sweeps to fail", func() bool { return tracer.n.Load() > 2 })
		db.exec(`ALTER TABLE away RENAME TO idempotency_claims`)
		fill(db, "expired", 10, "-1 second")
		db.awaitRows("idempotency_records", 0)

		pool.Close()
		closed := tracer.n.Load()
		time.Sleep(200 * time.Millisecond)
		if after := tracer.n.Load() - closed; after > 2 { // The test's sweep and New's each find out once.
			t.Errorf("%d sweeps began after the pool was closed", after)
		}
	})
}

// acquisitions counts the attempts to get a connection from a pool.
type acquisitions struct {
	n    atomic.Int64
	hook func() // if set, each of them calls it
}

func (a *acquisitions) TraceAcquireStart(ctx context.Context, _ *pgxpool.Pool, _ pgxpool.TraceAcquireStartData) context.Context {
	a.n.Add(1)
	if a.hook != nil {
		a.hook()
	}
	return ctx
}
func (*acquisitions) TraceAcquireEnd(context.Context, *pgxpool.Pool, pgxpool.TraceAcquireEndData) {}
func (*acquisitions) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)             {}
func (*acquisitions) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}
