package pgstore_test

import (
	"crypto/rand"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// TestWorkDoesNotGrowWithTheTables counts the rows that Postgres reads. Its
// scenarios take turns, since any open transaction keeps dead rows in an index.
func TestWorkDoesNotGrowWithTheTables(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, "autovacuum=off")
	for _, s := range []scenario{
		{"calls, after the tables were analyzed while empty", callsUseTheIndex},
		{"a sweep among live claims", sweepReadsOneStretch},
		{"the index of claims, without a vacuum", indexReusesItsRoom},
	} {
		t.Run(s.name, func(t *testing.T) {
			db := newDatabase(t, server)
			db.exec(`VACUUM ANALYZE idempotency_claims, idempotency_records`)
			s.run(t, db)
		})
	}
}

// rowsRead closes pool, and returns how many rows of the store's tables have been read.
func (db *database) rowsRead(pool *pgxpool.Pool) (rows int) {
	pool.Close()
	// A server process reports its counts before it ends.
	db.awaitRows(`pg_stat_activity WHERE application_name = 'counted'`, 0)
	testwait.For(db.t, "the counts", func() bool {
		must(db.t, db.pool.QueryRow(db.t.Context(), `SELECT
			(SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)`).Scan(&rows))
		return rows > 10 // Migrate has read some.
	})
	return rows
}

func (db *database) fillLive(table string, rows int) {
	db.exec(`INSERT INTO `+table+` SELECT md5($2::text || i), 'value', now() + interval '1 hour' FROM generate_series(1, $1::integer) i`, rows, table)
}

func callsUseTheIndex(t *testing.T, db *database) {
	pool := newPool(t, db.url+"&application_name=counted", oneConnection)
	ctx, store := t.Context(), pgstore.New(pool)
	everyCall := func() {
		for range 10 { // Postgres keeps a statement's plan from its sixth use on.
			_, _, first := store.Claim(ctx, "k", claim, 0)
			_, _, lapsed := store.Claim(ctx, "k", claim, time.Hour)
			must(t, first, lapsed, took(store.Renew(ctx, "k", claim, claim, time.Hour)), store.Release(ctx, "k", claim),
				store.Complete(ctx, "k", claim, record, time.Hour), store.Complete(ctx, "k", claim, record, time.Hour))
			_, _, replay := store.Claim(ctx, "k", claim, time.Hour)
			_, _, lookup := store.Lookup(ctx, "k")
			must(t, replay, lookup, store.Delete(ctx, "k"))
		}
	}
	everyCall()
	const rows = 4000
	db.fillLive("idempotency_claims", rows)
	db.fillLive("idempotency_records", rows)
	everyCall()
	if read := db.rowsRead(pool); read >= rows {
		t.Errorf("the calls read %d rows", read)
	}
}

func sweepReadsOneStretch(t *testing.T, db *database) {
	pool := newPool(t, db.url+"&application_name=counted", oneConnection)
	store := pgstore.New(pool)
	for range 10 {
		must(t, store.Sweep())
	}
	const rows = 30_000
	db.fillLive("idempotency_claims", rows)
	db.fillLive("idempotency_records", rows)
	must(t, store.Sweep())
	if read := db.rowsRead(pool); read > rows/3 {
		t.Errorf("a sweep read %d rows, among %d live claims", read, rows)
	}
}

func indexReusesItsRoom(t *testing.T, db *database) {
	const inFlight, rounds = 400, 10
	var pages [rounds]int
	for round := range rounds {
		var claimed, released sync.WaitGroup
		claimed.Add(inFlight)
		for range inFlight {
			released.Go(func() {
				key := fmt.Sprint("idem:v1:shop:", rand.Text(), rand.Text())
				_, _, err := db.store.Claim(t.Context(), key, claim, time.Hour)
				claimed.Done()
				claimed.Wait()
				if err == nil {
					err = db.store.Release(t.Context(), key, claim)
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		released.Wait()
		must(t, db.store.Sweep())
		must(t, db.pool.QueryRow(t.Context(), `SELECT pg_relation_size('idempotency_claims_pkey') / 8192`).Scan(&pages[round]))
	}
	if pages[rounds-1] > 3*pages[0] {
		t.Errorf("with %d claims at a time, the index grew to %v pages", inFlight, pages)
	}
}
