package pgstore_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/storetest"
)

const awaitingStandby = `pg_stat_activity WHERE wait_event = 'SyncRep'`

// loseStandby names a synchronous standby that does not exist, and returns once
// commits wait for it.
func (db *database) loseStandby() {
	db.exec(`ALTER SYSTEM SET synchronous_standby_names = 'missing'`)
	db.exec(`SELECT pg_reload_conf()`)
	testwait.For(db.t, "commits to wait", func() bool {
		ended := make(chan error, 1)
		go func() {
			_, err := db.pool.Exec(db.t.Context(), insertOrder)
			ended <- err
		}()
		testwait.For(db.t, "a commit", func() bool { return len(ended)+db.count(awaitingStandby) > 0 })
		waits := len(ended) == 0
		db.cancelWaits()
		must(db.t, <-ended)
		return waits
	})
}

func (db *database) cancelWaits() { db.exec(`SELECT pg_cancel_backend(pid) FROM ` + awaitingStandby) }

func (db *database) dropStandby() {
	db.exec(`ALTER SYSTEM RESET synchronous_standby_names`)
	db.exec(`SELECT pg_reload_conf()`)
	db.awaitRows(`pg_stat_activity WHERE backend_xid IS NOT NULL`, 0)
}

func TestMissingStandbyHoldsNoMoreSessionsThanThePool(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"directly", "through PgBouncer", "under a role that cannot see its sessions"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			const poolSize = 2
			server := testserver.StartPostgres(t)
			db := newDatabase(t, server)
			db.exec(`CREATE ROLE shop; GRANT ALL ON idempotency_claims, idempotency_records TO shop`)
			url := db.url
			if strings.Contains(way, "PgBouncer") {
				url = strings.Replace(url, server.Addr, server.StartPgBouncer(t), 1)
			} else if strings.Contains(way, "role") {
				url += "&role=shop"
			}
			store := pgstore.New(newPool(t, url, func(c *pgxpool.Config) { c.MaxConns = poolSize }))
			must(t, store.Complete(t.Context(), "stored", claim, record, time.Hour))
			db.loseStandby()

			ctx, giveUp := context.WithCancel(t.Context())
			for i := range poolSize {
				completes(fmt.Sprint("early", i), "A", "R").start(ctx, store)
				db.awaitRows(awaitingStandby, i+1)
			}
			giveUp()
			for i, call := range []caller{completes("late", "A", "R"), claims("new", "A")} {
				r := call.start(t.Context(), store)
				testwait.For(t, "a call to end or wait", func() bool { return len(r) > 0 || db.count(awaitingStandby) > poolSize })
				if len(r) == 0 {
					t.Fatalf("call %d has left one more session waiting", i)
				}
				r.want(t, "failed")
			}
			wantError(t, store.Complete(t.Context(), "early0", []byte("A"), []byte("R"), time.Hour), "synchronous standby")
			claims("stored", "A").start(t.Context(), store).want(t, "found record")

			db.dropStandby()
			completes("early0", "A", "R").start(t.Context(), store).want(t, "ok")
			claims("new", "A").start(t.Context(), store).want(t, "ok")
		})
	}
}

// A commit whose wait is cancelled succeeds with a warning, and its rows can be read.
func TestUnconfirmedCommitIsNotTakenForStored(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, testserver.StartPostgres(t, "client_min_messages=error"))
	db.loseStandby()
	for name, call := range map[string]caller{"Claim": claims("a", "A"), "Complete": completes("b", "A", "R")} {
		for try := range 2 { // The second finds what the first has written.
			r := call.start(t.Context(), db.store)
			testwait.For(t, "the call to end", func() bool {
				db.cancelWaits()
				return len(r) > 0
			})
			if got := <-r; got != "failed" {
				t.Errorf("%s, try %d: %s, though no standby has the commit", name, try+1, got)
			}
		}
	}
	db.dropStandby()
	claims("a", "A").start(t.Context(), db.store).want(t, "ok")
	completes("b", "A", "R").start(t.Context(), db.store).want(t, "ok")
}

func TestStoreLeavesADemotedPrimary(t *testing.T) {
	t.Parallel()
	demoted, promoted := testserver.StartPostgres(t), testserver.StartPostgres(t)
	old, current := newDatabase(t, demoted), newDatabase(t, promoted)
	url := strings.Replace(old.url, demoted.Addr, demoted.Addr+","+promoted.Addr, 1) + "&target_session_attrs=read-write"
	busy, idle := newPool(t, url), newPool(t, url)
	openSessions(t, busy, 4)
	openSessions(t, idle, 4)
	old.exec(`ALTER SYSTEM SET default_transaction_read_only = on`)
	old.exec(`SELECT pg_reload_conf()`)
	old.awaitRows(`pg_settings WHERE name = 'default_transaction_read_only' AND setting = 'on'`, 1)

	// A session hears of the change a moment later, and then fails once.
	moves := func(what string, try func() error) {
		testwait.For(t, what+" to fail", func() bool { return try() != nil })
		if err := try(); err != nil {
			t.Errorf("%s stays on the old primary: %v", what, err)
		}
	}
	store := pgstore.New(busy)
	moves("Complete", func() error { return store.Complete(t.Context(), "k", claim, record, time.Hour) })
	current.wantRows("idempotency_records", 1)
	checked := pgstore.New(idle)
	moves("Check", func() error { return checked.Check(t.Context()) })
}

// openSessions has n transactions open at once, so that each has a session of its own.
func openSessions(t *testing.T, pool *pgxpool.Pool, n int) {
	if n > 0 {
		must(t, pgx.BeginFunc(t.Context(), pool, func(pgx.Tx) error {
			openSessions(t, pool, n-1)
			return nil
		}))
	}
}

// The URL has no parameter for PgBouncer's sake.
func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	url := strings.Replace(server.NewDatabase(t), server.Addr, server.StartPgBouncer(t), 1)
	db := &database{t: t, url: url, pool: newPool(t, url+"&default_query_exec_mode=exec"), store: pgstore.New(newPool(t, url))}
	openSessions(t, db.pool, 4)

	t.Run("Migrate and Check", func(t *testing.T) {
		for range 5 {
			store := pgstore.New(newPool(t, url))
			must(t, store.Migrate(t.Context()), store.Check(t.Context()), store.Check(t.Context()))
		}
	})
	must(t, pgstore.New(db.pool).Migrate(t.Context()))
	db.exec(`CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY)`)

	t.Run("CompleteTx", func(t *testing.T) {
		handlers := newPool(t, url)
		s := db.serve(func(w http.ResponseWriter, r *http.Request) {
			var id int64
			err := pgx.BeginFunc(r.Context(), handlers, func(tx pgx.Tx) error {
				if err := tx.QueryRow(r.Context(), insertOrder, pgx.QueryExecModeExec).Scan(&id); err != nil {
					return err
				}
				return db.store.CompleteTx(r.Context(), tx, created(id))
			})
			respond(w, id, err)
		})
		s.t = t
		for i := 1; i <= 8; i++ {
			s.want(s.post(fmt.Sprint(i)), fmt.Sprintf("201 order %d", i))
			s.want(s.post(fmt.Sprint(i)), fmt.Sprintf("201 order %d, replayed", i))
		}
		s.wantSilence()
	})

	t.Run("a call is one round trip", func(t *testing.T) {
		var tr tracer
		store := pgstore.New(newPool(t, url, tr.attach, oneConnection))
		calls := []caller{claims("k", "A"), renews("k", "A"), releases("k", "A")}
		for range 8 {
			for _, call := range calls {
				call.start(t.Context(), store).want(t, "ok")
			}
		}
		// One call finds out that a prepared statement does not last.
		if trips := tr.trips("") - tr.trips("stretch") - tr.trips("TABLESAMPLE") - tr.trips("unused"); trips > 8*len(calls)+1 {
			t.Errorf("%d calls took %d round trips", 8*len(calls), trips)
		}
	})

	t.Run("contract", func(t *testing.T) {
		db.store.SweepEvery(50 * time.Millisecond)
		storetest.Run(t, db.store)
	})
}
