package pgstore_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

func TestBatches(t *testing.T) {
	t.Parallel()
	runScenarios(t, testserver.StartPostgres(t), []scenario{
		{"calls that wait share a round trip, and each has its own answer", callsShareATrip},
		{"duplicates in one batch have one owner", duplicatesInOneBatch},
		{"a release is compared with its own key's claim", releasesKeepTheirClaims},
		{"a key that waits holds up no other", waitingKeyHoldsUpNoOther},
		{"a bad call fails alone", badCallFailsAlone},
		{"instances that meet on the same keys take turns", instancesTakeTurns},
		{"a replay takes no lock", replayTakesNoLock},
		{"a call alone keeps its context's values", loneCallKeepsValues},
		{"a caller that gives up costs no connection", givingUpKeepsTheConnection},
		{"a batch that never ends gives up its connection", endlessBatchIsEnded},
		{"a release does not overtake the claim that timed out", releaseFollowsLateClaim},
		{"a claim is not started just before its deadline", lateClaimIsNotStarted},
		{"a hook that hangs or panics holds no caller", hooksHoldNoCaller},
	})
}

// A caller makes one call, and describes its result.
type caller func(context.Context, *pgstore.Store) string

func describe(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, idempotency.ErrClaimLost):
		return "lost"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return "gave up"
	}
	return "failed"
}

func claims(key, claim string) caller {
	return func(ctx context.Context, s *pgstore.Store) string {
		found, claimed, err := s.Claim(ctx, key, []byte(claim), time.Hour)
		if err == nil && !claimed {
			return "found " + string(found)
		}
		return describe(err)
	}
}

func renews(key, claim string) caller {
	return func(ctx context.Context, s *pgstore.Store) string {
		found, renewed, err := s.Renew(ctx, key, []byte(claim), []byte(claim), time.Hour)
		switch {
		case err != nil || renewed:
			return describe(err)
		case found == nil:
			return "absent"
		}
		return "found " + string(found)
	}
}

func completes(key, claim, record string) caller {
	return func(ctx context.Context, s *pgstore.Store) string {
		return describe(s.Complete(ctx, key, []byte(claim), []byte(record), time.Hour))
	}
}

func releases(key, claim string) caller {
	return func(ctx context.Context, s *pgstore.Store) string {
		return describe(s.Release(ctx, key, []byte(claim)))
	}
}

func deletes(key string) caller {
	return func(ctx context.Context, s *pgstore.Store) string { return describe(s.Delete(ctx, key)) }
}

func looksUp(key string) caller {
	return func(ctx context.Context, s *pgstore.Store) string {
		value, _, err := s.Lookup(ctx, key)
		switch {
		case errors.Is(err, idempotency.ErrInFlight):
			return strings.TrimSpace("pending " + string(value))
		case value != nil:
			return "found " + string(value)
		}
		return describe(err)
	}
}

// A result is what a caller will get.
type result chan string

func (c caller) start(ctx context.Context, s *pgstore.Store) result {
	r := make(result, 1)
	go func() { r <- c(ctx, s) }()
	return r
}

func (r result) want(t testing.TB, want string) {
	t.Helper()
	select {
	case got := <-r:
		if got != want {
			t.Errorf("result = %q, want %q", got, want)
		}
	case <-time.After(patience):
		t.Fatalf("no result, want %q", want)
	}
}

// A jam is a store whose one connection is busy until the test says otherwise.
type jam struct {
	t      *testing.T
	pool   *pgxpool.Pool
	store  *pgstore.Store
	tracer tracer
	clear  func()
}

func newJam(t *testing.T, db *database) *jam {
	j := &jam{t: t}
	j.pool = newPool(t, db.url, j.tracer.attach, oneConnection)
	j.store = pgstore.New(j.pool)
	g := newGate(t)
	var first sync.Once
	j.tracer.started = func(context.Context, string) { first.Do(g.pass) }
	j.clear = g.open
	looksUp("jam").start(t.Context(), j.store)
	g.await(t)
	return j
}

// queue returns once the call waits for its batch.
func (j *jam) queue(ctx context.Context, c caller) result {
	ahead := j.store.Waiting()
	r := c.start(ctx, j.store)
	testwait.For(j.t, "a call to queue", func() bool { return j.store.Waiting() > ahead })
	return r
}

// wantValues compares the live rows with want, as in "key=value key=value".
func (db *database) wantValues(want string) {
	db.t.Helper()
	var got string
	must(db.t, db.pool.QueryRow(db.t.Context(), `
		SELECT coalesce(string_agg(key || '=' || encode(claim, 'escape'), ' ' ORDER BY key), '')
		FROM (TABLE idempotency_claims UNION ALL TABLE idempotency_records) t WHERE expires_at > now()`).Scan(&got))
	if got != want {
		db.t.Errorf("the tables hold %q, want %q", got, want)
	}
}

// callsShareATrip makes each call on a key in each state.
func callsShareATrip(t *testing.T, db *database) {
	states := []string{"absent", "expired", "other", "own", "record"}
	calls := []struct {
		name    string
		on      func(key string) caller
		results []string
		values  []string // that the key then has
	}{
		{"claim", func(k string) caller { return claims(k, "A") }, []string{"ok", "ok", "found B", "ok", "found R"}, []string{"A", "A", "B", "A", "R"}},
		{"complete", func(k string) caller { return completes(k, "A", "S") }, []string{"ok", "ok", "lost", "ok", "lost"}, []string{"S", "S", "B", "S", "R"}},
		{"delete", deletes, []string{"ok", "ok", "ok", "ok", "ok"}, []string{"", "", "", "", ""}},
		{"lookup", looksUp, []string{"ok", "ok", "found B", "found A", "found R"}, []string{"", "", "B", "A", "R"}},
		{"release", func(k string) caller { return releases(k, "A") }, []string{"ok", "ok", "ok", "ok", "ok"}, []string{"", "", "B", "", "R"}},
		{"renew", func(k string) caller { return renews(k, "A") }, []string{"absent", "absent", "found B", "ok", "found R"}, []string{"", "", "B", "A", "R"}},
	}
	j := newJam(t, db)
	results := map[result]string{}
	var values []string
	for _, c := range calls {
		db.exec(`INSERT INTO idempotency_claims VALUES ($1 || '/expired', 'B', now()), ($1 || '/other', 'B', 'infinity'), ($1 || '/own', 'A', 'infinity')`, c.name)
		db.exec(`INSERT INTO idempotency_records VALUES ($1 || '/expired', 'R', now()), ($1 || '/record', 'R', 'infinity')`, c.name)
		for i, state := range states {
			key := c.name + "/" + state
			results[j.queue(t.Context(), c.on(key))] = c.results[i]
			if c.values[i] != "" {
				values = append(values, key+"="+c.values[i])
			}
		}
	}
	j.clear()
	for r, want := range results {
		r.want(t, want)
	}
	db.wantValues(strings.Join(values, " "))
	db.wantRows(`idempotency_records WHERE key = 'claim/expired'`, 0) // CompleteTx would meet them.
	// Only the claim that finds itself goes on, to a commit that a standby would confirm.
	if trips := j.tracer.trips(claiming); trips != 2 || j.tracer.trips(completing) != 1 {
		t.Errorf("%d calls took more than one round trip", len(results))
	}
}

func duplicatesInOneBatch(t *testing.T, db *database) {
	j, ctx := newJam(t, db), t.Context()
	owner, resent, rival := j.queue(ctx, claims("k", "A")), j.queue(ctx, claims("k", "A")), j.queue(ctx, claims("k", "B"))
	first, second := j.queue(ctx, completes("l", "A", "R")), j.queue(ctx, completes("l", "B", "S"))
	j.clear()
	owner.want(t, "ok")
	resent.want(t, "ok")
	rival.want(t, "found A")
	first.want(t, "ok")
	second.want(t, "lost")
	db.wantValues("k=A l=R")
}

func releasesKeepTheirClaims(t *testing.T, db *database) {
	db.exec(`INSERT INTO idempotency_claims VALUES ('k', 'A', 'infinity'), ('l', 'A', 'infinity'), ('m', 'B', 'infinity')`)
	j, ctx := newJam(t, db), t.Context()
	results := []result{j.queue(ctx, releases("k", "A")), j.queue(ctx, releases("l", "B")), j.queue(ctx, releases("m", "B"))}
	j.clear()
	for _, r := range results {
		r.want(t, "ok")
	}
	db.wantValues("l=A")
}

// waitingKeyHoldsUpNoOther also holds the numbers of the locks that release 1 takes.
func waitingKeyHoldsUpNoOther(t *testing.T, db *database) {
	for _, hold := range []string{
		`SELECT pg_advisory_xact_lock(hashtextextended('held', 1))`,
		`SELECT pg_advisory_xact_lock(hashtextextended('held', 2))`,
		`SELECT FROM idempotency_claims WHERE key = 'held' FOR UPDATE`,
	} {
		db.exec(`TRUNCATE idempotency_claims, idempotency_records; INSERT INTO idempotency_claims VALUES ('held', 'A', 'infinity')`)
		tx := db.begin(pgx.ReadCommitted)
		_, err := tx.Exec(t.Context(), hold)
		must(t, err)

		j, ctx := newJam(t, db), t.Context()
		before, held, after := j.queue(ctx, completes("a", "A", "R")), j.queue(ctx, completes("held", "A", "R")), j.queue(ctx, claims("z", "A"))
		j.clear()
		before.want(t, "ok")
		after.want(t, "ok")
		claims("held", "B").start(ctx, j.store).want(t, "found A")

		// So does a call that travels alone.
		var tr tracer
		alone := completes("held", "A", "R").start(ctx, pgstore.New(newPool(t, db.url, tr.attach)))
		testwait.For(t, "a second try", func() bool { return tr.trips(completing) >= 2 })
		db.wantValues("a=R held=A z=A")

		must(t, tx.Rollback(ctx))
		held.want(t, "ok")
		alone.want(t, "ok")
		db.wantValues("a=R held=R z=A")
	}
}

func badCallFailsAlone(t *testing.T, db *database) {
	db.exec(`ALTER TABLE idempotency_records ADD CHECK (record <> 'refused')`)
	for _, bad := range []caller{claims("not\x00text", "A"), completes("b", "A", "refused")} {
		db.exec(`TRUNCATE idempotency_claims, idempotency_records`)
		j, ctx := newJam(t, db), t.Context()
		before, failing, after := j.queue(ctx, completes("a", "A", "R")), j.queue(ctx, bad), j.queue(ctx, claims("z", "A"))
		j.clear()
		before.want(t, "ok")
		failing.want(t, "failed")
		after.want(t, "ok")
		db.wantValues("a=R z=A")
		if opened := j.pool.Stat().NewConnsCount(); opened != 1 {
			t.Errorf("the pool opened %d connections", opened)
		}
	}
}

// instancesTakeTurns has batches meet on a few keys, in every order.
func instancesTakeTurns(t *testing.T, db *database) {
	const keys = 8
	var owners [keys]atomic.Int32
	var wg sync.WaitGroup
	for instance := range 3 {
		store := pgstore.New(newPool(t, db.url, func(c *pgxpool.Config) { c.MaxConns = 2 }))
		for client := range 12 {
			wg.Go(func() {
				for turn := range 20 {
					n := rand.N(keys)
					key, claim := fmt.Sprint(n), fmt.Sprint(instance, client, turn)
					got := claims(key, claim)(t.Context(), store)
					if strings.HasPrefix(got, "found ") {
						continue
					}
					if owners[n].Add(1) > 1 {
						t.Errorf("key %s has two owners", key)
					}
					got += " " + renews(key, claim)(t.Context(), store) + " " + completes(key, claim, "R"+claim)(t.Context(), store)
					owners[n].Add(-1)
					if got += " " + deletes(key)(t.Context(), store); got != "ok ok ok ok" {
						t.Errorf("an owner's calls ended %q", got)
					}
				}
			})
		}
	}
	wg.Wait()
	db.wantValues("")
}

// replayTakesNoLock holds what keeps a crowd of duplicates from starving a key's
// owner, who only ever tries the lock.
func replayTakesNoLock(t *testing.T, db *database) {
	db.exec(`INSERT INTO idempotency_claims VALUES ('k', 'A', 'infinity'); INSERT INTO idempotency_records VALUES ('l', 'R', 'infinity');
		CREATE TABLE seen (locks bigint);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			INSERT INTO seen SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid(); RETURN NULL; END$$;
		CREATE TRIGGER note AFTER INSERT ON idempotency_claims EXECUTE FUNCTION note()`)
	j, ctx := newJam(t, db), t.Context()
	running, finished := j.queue(ctx, claims("k", "B")), j.queue(ctx, claims("l", "B"))
	j.clear()
	running.want(t, "found A")
	finished.want(t, "found R")
	claims("k", "B").start(ctx, j.store).want(t, "found A")
	db.wantRows("seen WHERE locks = 0", 2)
}

func loneCallKeepsValues(t *testing.T, db *database) {
	type span struct{}
	var tr tracer
	var traced atomic.Int32
	tr.started = func(ctx context.Context, _ string) {
		if ctx.Value(span{}) != nil {
			traced.Add(1)
		}
	}
	store := pgstore.New(newPool(t, db.url, tr.attach))
	for i, c := range []caller{claims("k", "A"), renews("k", "A"), completes("k", "A", "R"), releases("k", "A"), deletes("k"), looksUp("k")} {
		c.start(context.WithValue(t.Context(), span{}, true), store).want(t, "ok")
		if got := traced.Load(); got != int32(i+1) {
			t.Fatalf("%d calls made %d round trips with their context's values", i+1, got)
		}
	}
}

// stall makes a claim of the key "slow" wait inside the server until there is an order.
func (db *database) stall() {
	db.exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			WHILE NOT EXISTS (SELECT FROM orders) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NEW; END$$;
		CREATE TRIGGER stall BEFORE INSERT ON idempotency_claims FOR EACH ROW WHEN (NEW.key = 'slow') EXECUTE FUNCTION stall()`)
}

// abandon claims the key "slow", and gives up once the server is at work on it.
func (db *database) abandon(t *testing.T, store *pgstore.Store) {
	ctx, giveUp := context.WithCancel(t.Context())
	r := claims("slow", "A").start(ctx, store)
	db.awaitRows(`pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()`, 1)
	giveUp()
	r.want(t, "gave up")
}

func givingUpKeepsTheConnection(t *testing.T, db *database) {
	db.stall()
	pool := newPool(t, db.url, oneConnection)
	store := pgstore.New(pool)
	db.abandon(t, store)
	db.exec(insertOrder)
	claims("k", "A").start(t.Context(), store).want(t, "ok")
	if opened := pool.Stat().NewConnsCount(); opened != 1 {
		t.Errorf("the pool opened %d connections", opened)
	}
}

func endlessBatchIsEnded(t *testing.T, db *database) {
	db.stall()
	store := pgstore.New(newPool(t, db.url, oneConnection))
	db.abandon(t, store)
	claims("k", "A").start(t.Context(), store).want(t, "ok")
	db.exec(insertOrder)
}

func releaseFollowsLateClaim(t *testing.T, db *database) {
	var tr tracer
	store := pgstore.New(newPool(t, db.url, tr.attach))
	g := newGate(t)
	tr.started = func(_ context.Context, sql string) {
		if strings.Contains(sql, claiming) {
			g.pass()
		}
	}
	ctx, giveUp := context.WithCancel(t.Context())
	late := claims("k", "A").start(ctx, store)
	g.await(t)
	giveUp()
	late.want(t, "gave up")
	release := releases("k", "A").start(t.Context(), store)
	testwait.For(t, "the release to wait or end", func() bool { return store.Waiting()+len(release) > 0 })
	g.open()
	release.want(t, "ok")
	testwait.For(t, "the claim to land", func() bool { return tr.trips(claiming) == 1 })
	db.wantValues("")
}

// An aboutToEnd is a context whose deadline is always a microsecond away.
type aboutToEnd struct{ context.Context }

func (aboutToEnd) Deadline() (time.Time, bool) { return time.Now().Add(time.Microsecond), true }

func lateClaimIsNotStarted(t *testing.T, db *database) {
	j := newJam(t, db)
	ended, end := context.WithCancel(t.Context())
	gone := j.queue(ended, claims("gone", "A"))
	late, finishing := j.queue(aboutToEnd{t.Context()}, claims("late", "A")), j.queue(aboutToEnd{t.Context()}, completes("finished", "A", "R"))
	end()
	gone.want(t, "gave up")
	j.clear()
	late.want(t, "gave up")
	finishing.want(t, "ok") // A record is of use even if it comes too late for its caller.
	db.wantValues("finished=R")
}

func hooksHoldNoCaller(t *testing.T, db *database) {
	checks := func(ctx context.Context, s *pgstore.Store) string { return describe(s.Check(ctx)) }
	for want, hook := range map[string]func(){"gave up": func() { <-t.Context().Done() }, "failed": func() { panic("in a hook") }} {
		for _, c := range []caller{claims("k", "A"), renews("k", "A"), completes("k", "A", "R"), releases("k", "A"), deletes("k"), looksUp("k"), checks} {
			store := pgstore.New(newPool(t, db.url, func(c *pgxpool.Config) { c.ConnConfig.Tracer = &acquisitions{hook: hook} }))
			ctx, cancel := context.WithTimeout(t.Context(), map[string]time.Duration{"gave up": 10 * time.Millisecond, "failed": patience}[want])
			c.start(ctx, store).want(t, want)
			cancel()
		}
	}
	if !storage.IsPunctual(db.store) {
		t.Error("the store does not say that it keeps its deadlines")
	}
}
