package pgstore_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	stored "github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// TestRoundTrips has its scenarios take turns, since one counts the server's transactions.
func TestRoundTrips(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, "autovacuum=off")
	for _, s := range []scenario{
		{"a job of three steps makes eight, and its repeat one without a commit", jobMakesEightTrips},
		{"a claim tells that a second key is absent only if it is", claimPeeks},
		{"a running attempt's swap changes only its own live claim", runningAttemptSwaps},
		{"calls gather only while there are as many on their way as connections", callsGather},
	} {
		t.Run(s.name, func(t *testing.T) { s.run(t, newDatabase(t, server)) })
	}
}

func jobMakesEightTrips(t *testing.T, db *database) {
	var tr tracer
	guard, err := idempotency.New(idempotency.Config{Prefix: "shop", Store: pgstore.New(newPool(t, db.url, tr.attach)), StoreTimeout: patience, Lease: time.Hour})
	must(t, err)
	defer guard.Close()
	// Only a transaction that writes takes an id.
	counts := func() (trips, commits int) {
		must(t, db.pool.QueryRow(t.Context(), `SELECT txid_snapshot_xmax(txid_current_snapshot())`).Scan(&commits))
		return tr.trips("idemgen.locks"), commits
	}
	for _, want := range []string{"3 runs, 8 round trips, 8 commits", "0 runs, 1 round trips, 0 commits"} {
		runs := 0
		tripsBefore, commitsBefore := counts()
		_, _, err := idempotency.Do(t.Context(), guard, idempotency.Job{Name: "ship", Key: "1"}, func(ctx context.Context) (int, error) {
			for _, name := range []string{"reserve", "charge", "ship"} {
				_, err := idempotency.Step(ctx, name, func(context.Context) (int, error) { runs++; return runs, nil })
				must(t, err)
			}
			return runs, nil
		})
		must(t, err)
		trips, commits := counts()
		if got := fmt.Sprintf("%d runs, %d round trips, %d commits", runs, trips-tripsBefore, commits-commitsBefore); got != want {
			t.Errorf("%s, want %s", got, want)
		}
	}
}

func claimPeeks(t *testing.T, db *database) {
	db.exec(`INSERT INTO idempotency_claims VALUES ('claim', 'B', 'infinity'); INSERT INTO idempotency_records VALUES ('record', 'R', 'infinity')`)
	peeks := func(key, at string) caller {
		return func(ctx context.Context, s *pgstore.Store) string {
			peek := storage.Peek{Key: at}
			outcome := claims(key, "A")(storage.WithPeek(ctx, s, &peek), s)
			return fmt.Sprint(outcome, " ", peek.Absent)
		}
	}
	j, ctx := newJam(t, db), t.Context()
	batched := map[result]string{j.queue(ctx, peeks("claim", "absent")): "found B false"}
	for at, want := range map[string]string{"absent": "ok true", "claim": "ok false", "record": "ok false", "": "ok false"} {
		peeks("alone/"+at, at).start(ctx, db.store).want(t, want)
		batched[j.queue(ctx, peeks("batched/"+at, at))] = want
	}
	j.clear()
	for r, want := range batched {
		r.want(t, want)
	}

	// A wrapper may have other stores, of which this one knows nothing.
	wrapper, peek := struct{ *pgstore.Store }{db.store}, storage.Peek{Key: "absent"}
	must(t, took(wrapper.Claim(storage.WithPeek(ctx, wrapper, &peek), "wrapped", claim, time.Hour)))
	if peek.Absent {
		t.Error("a wrapped store has answered for its wrapper")
	}
}

// runningAttemptSwaps sends one batch, with a key in each state and claims of its own for each.
func runningAttemptSwaps(t *testing.T, db *database) {
	j, ctx := newJam(t, db), t.Context()
	encode := func(key string, revision uint64) []byte {
		return new(stored.Codec).Encode(key, &stored.Record{Kind: stored.Claim, Attempt: stored.Attempt{Count: 1, Revision: revision, Began: time.Unix(1, 0), TTL: time.Hour, Operation: key}})
	}
	db.exec(`INSERT INTO idempotency_records VALUES ('finished', 'R', 'infinity'), ('hidden', 'R', now())`)
	locker := db.begin(pgx.ReadCommitted)
	_, err := locker.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended('locked', 1))`)
	must(t, err)

	results, wants := map[string]result{}, map[string]string{}
	for i, tc := range []struct {
		key   string
		holds uint64
		left  string
		want  string
	}{
		{"other", 7, "1 day", "found " + string(encode("other", 7))},
		{"own", 1, "1 minute", "ok"},
		{"own too", 1, "1 minute", "ok"},
		{"repeated", 2, "1 minute", "ok"},
		{"expired", 1, "0", "found "},
		{"finished", 1, "1 day", "found R"},
		{"hidden", 1, "1 day", "found "},
		{"locked", 1, "1 minute", "ok"},
	} {
		db.exec(`INSERT INTO idempotency_claims VALUES ($1, $2, now() + $3::text::interval)`, tc.key, encode(tc.key, tc.holds), tc.left)
		wants[tc.key] = tc.want
		results[tc.key] = j.queue(ctx, func(ctx context.Context, s *pgstore.Store) string {
			found, renewed, err := s.Renew(ctx, tc.key, encode(tc.key, 1), encode(tc.key, 2), time.Duration(i)*time.Hour)
			if err == nil && !renewed {
				return "found " + string(found)
			}
			return describe(err)
		})
	}
	j.clear()
	locked := results["locked"]
	delete(results, "locked")
	for key, r := range results {
		r.want(t, wants[key])
	}
	if j.tracer.trips("UPDATE idempotency_claims SET claim") != 1 || len(locked) > 0 {
		t.Error("the swaps were not one UPDATE, or one has passed its key's lock")
	}
	must(t, locker.Rollback(ctx))
	locked.want(t, wants["locked"])
	for key, hours := range map[string]int{"own": 1, "own too": 2, "repeated": 3, "locked": 7} {
		value, left, err := db.store.Lookup(ctx, key)
		if err != nil || !bytes.Equal(value, encode(key, 2)) || left.Round(time.Hour) != time.Duration(hours)*time.Hour {
			t.Errorf("%s holds %q for %v, want its new claim for %d hours; error: %v", key, value, left, hours, err)
		}
	}
}

func callsGather(t *testing.T, db *database) {
	var tr tracer
	store, ctx := pgstore.New(newPool(t, db.url, tr.attach, func(c *pgxpool.Config) { c.MaxConns = 2 })), t.Context()
	store.SetLinger(time.Hour)
	first, second, batch := newGate(t), newGate(t), newGate(t)
	gates := make(chan *gate, 3)
	tr.started = func(_ context.Context, sql string) {
		if strings.Contains(sql, "idemgen.locks") && len(gates) > 0 {
			(<-gates).pass()
		}
	}
	for _, g := range []*gate{first, second} { // Each has a connection at once.
		gates <- g
		looksUp("k").start(ctx, store)
		g.await(t)
	}
	j := &jam{t: t, store: store}
	j.queue(ctx, looksUp("k"))
	j.queue(ctx, looksUp("k"))
	gates <- batch
	first.open()
	batch.await(t)
	second.open()
	testwait.For(t, "a free connection", func() bool { return tr.trips("idemgen.locks") == 2 })

	// The batch of two never ends, and no other call comes.
	store.SetLinger(20 * time.Millisecond)
	start := time.Now()
	claims("alone", "A").start(ctx, store).want(t, "ok")
	if waited := time.Since(start); waited < 20*time.Millisecond {
		t.Errorf("a call waited only %v for others", waited)
	}

	store.SetLinger(time.Hour)
	var full []result
	for i := range 32 {
		full = append(full, completes(fmt.Sprint(i), "A", "R").start(ctx, store))
	}
	for _, r := range full {
		r.want(t, "ok")
	}
	if trips := tr.trips(completing); trips != 1 {
		t.Errorf("32 calls took %d round trips", trips)
	}
	batch.open()
}
