package pgstore_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// A scenario is a test with a database of its own.
type scenario struct {
	name string
	run  func(*testing.T, *database)
}

func runScenarios(t *testing.T, server *testserver.Postgres, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.run(t, newDatabase(t, server))
		})
	}
}

func TestCompleteTx(t *testing.T) {
	t.Parallel()
	runScenarios(t, testserver.StartPostgres(t), []scenario{
		{"a commit is replayed", commitIsReplayed},
		{"a rollback leaves no record", rollbackLeavesNoRecord},
		{"a commit whose reply was lost is replayed", lostCommitReplyIsReplayed},
		{"a committed record is final", committedRecordIsFinal},
		{"a transaction can be tried again", transactionCanBeTriedAgain},
		{"the handler goes on after its commit", handlerGoesOnAfterCommit},
		{"a transaction that outlasts the handler decides", outerTransactionDecides},
		{"a response whose commit failed is not replayed", failedCommitIsNotReplayed},
		{"a leaked transaction delays nobody for good", leakedTransaction},
		{"a Complete that waits holds up no duplicate", waitingCompleteHoldsUpNobody},
		{"a starved pool gives 503", starvedPoolGives503},
		{"an unguarded request stores nothing", unguardedRequestStoresNothing},
		{"misuse fails", misuseFails},
		{"a committed failure is observed as stored", committedFailureIsStored},
		{"through a store that wraps this one", throughAWrapper},
		{"with database/sql", withDatabaseSQL},
	})
}

func commitIsReplayed(t *testing.T, db *database) {
	for name, mode := range execModes {
		db.exec(`TRUNCATE orders, idempotency_records RESTART IDENTITY`)
		handlers := *db
		handlers.pool = newPool(t, db.url, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
		s := newService(t, idempotency.Config{Store: db.store}, idempotency.Policy{TTL: 48 * time.Hour}, handlers.order(ordering{}))
		first, second := s.post("k"), s.post("k")
		s.want(first, "201 order 1")
		s.want(second, "201 order 1, replayed")
		second.Header().Del("Idempotent-Replayed")
		second.Header().Del("Content-Length")
		first.Header().Del("Content-Length")
		if !reflect.DeepEqual(first.Header(), second.Header()) {
			t.Errorf("%s: the replay has the headers %v, want %v", name, second.Header(), first.Header())
		}
		s.wantSilence()
		db.wantRows("orders", 1)
		db.wantRows("idempotency_claims", 0)
		// One transaction wrote both rows.
		db.wantRows(`idempotency_records r JOIN orders o ON r.xmin = o.xmin WHERE expires_at > now() + interval '47 hours'`, 1)
	}
}

func rollbackLeavesNoRecord(_ *testing.T, db *database) {
	failing, working := db.serve(db.order(ordering{rollBack: true})), db.serve(db.order(ordering{}))
	failing.want(failing.post("k"), "500 rolled back")
	db.wantRows("idempotency_records", 0)
	working.want(working.post("k"), "201 order 2")
	db.wantRows("orders", 1)
}

// In each policy the guard follows the handler's 500 with another call: Release
// in one, Complete with the 500 in the other.
var policiesAfterFailure = map[string]idempotency.Policy{"final": {}, "all": {Replay: idempotency.ReplayAll}}

func lostCommitReplyIsReplayed(t *testing.T, db *database) {
	for key, policy := range policiesAfterFailure {
		db.exec(`TRUNCATE orders RESTART IDENTITY`)
		var net network
		net.on("commit\x00", loseReply)
		handlers := *db
		handlers.pool = newPool(t, db.url, net.attach)
		s := newService(t, idempotency.Config{Store: db.store}, policy, handlers.order(ordering{}))
		if got := s.post(key); got.Code != http.StatusInternalServerError {
			t.Errorf("answer = %q, want the handler's report of the broken connection", got)
		}
		s.want(s.post(key), "201 order 1, replayed")
		s.wantSilence()
		db.wantRows("orders", 1)
	}
}

func committedRecordIsFinal(t *testing.T, db *database) {
	for name, afterCommit := range map[string]func(http.ResponseWriter){
		"fails":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusInternalServerError) },
		"differs": func(w http.ResponseWriter) { _ = created(99)(w) },
		"panics":  func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
	} {
		for replay, policy := range policiesAfterFailure {
			s := newService(t, idempotency.Config{Store: db.store}, policy, func(w http.ResponseWriter, r *http.Request) {
				must(t, pgx.BeginFunc(r.Context(), db.pool, func(tx pgx.Tx) error { return db.store.CompleteTx(r.Context(), tx, created(1)) }))
				afterCommit(w)
			})
			func() {
				defer func() { _ = recover() }()
				s.post(name + replay)
			}()
			s.want(s.post(name+replay), "201 order 1, replayed")
			s.wantSilence()
		}
	}
	db.wantRows("idempotency_claims", 0)
}

// transactionCanBeTriedAgain is a handler's loop around serialization failures.
// Once one of its transactions has committed, the next cannot.
func transactionCanBeTriedAgain(t *testing.T, db *database) {
	s := db.serve(func(w http.ResponseWriter, r *http.Request) {
		try := func(id int64, outcome error) error {
			return pgx.BeginFunc(r.Context(), db.pool, func(tx pgx.Tx) error {
				return errors.Join(db.store.CompleteTx(r.Context(), tx, created(id)), outcome)
			})
		}
		first, second, third := try(1, errRolledBack), try(2, nil), try(3, nil)
		if errors.Is(first, idempotency.ErrClaimLost) || second != nil || !errors.Is(third, idempotency.ErrClaimLost) {
			t.Errorf("the tries ended with %v, %v and %v; want a rollback, a commit and a refusal", first, second, third)
		}
		respond(w, 2, nil)
	})
	s.want(s.post("k"), "201 order 2")
	s.want(s.post("k"), "201 order 2, replayed")
	s.wantSilence()
}

// handlerGoesOnAfterCommit checks that a renewal does not take the attempt's own
// record for a successor's.
func handlerGoesOnAfterCommit(t *testing.T, db *database) {
	const lease = 60 * time.Millisecond
	order := db.order(ordering{})
	s := newService(t, idempotency.Config{Store: db.store, Lease: lease}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		order(w, r)
		select {
		case <-r.Context().Done():
			t.Errorf("the handler's context ended: %v", context.Cause(r.Context()))
		case <-time.After(5 * lease):
		}
	})
	s.want(s.post("k"), "201 order 1")
	s.want(s.post("k"), "201 order 1, replayed")
	s.wantSilence()
	db.wantRows(`idempotency_records WHERE expires_at > now() + interval '23 hours'`, 1)
}

// orderIn is a handler that finds its transaction open and leaves it so.
func (db *database) orderIn(tx pgx.Tx) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var id int64
		err := tx.QueryRow(r.Context(), insertOrder).Scan(&id)
		respond(w, id, errors.Join(err, db.store.CompleteTx(r.Context(), tx, created(id))))
	}
}

// begin starts a transaction and gives it its snapshot.
func (db *database) begin(level pgx.TxIsoLevel) pgx.Tx {
	db.t.Helper()
	tx, err := db.pool.BeginTx(db.t.Context(), pgx.TxOptions{IsoLevel: level})
	must(db.t, err)
	db.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(db.t.Context(), `SELECT 1`)
	must(db.t, err)
	return tx
}

// outerTransactionDecides is middleware that opens a transaction for each
// request, and ends it after the guard has returned.
func outerTransactionDecides(t *testing.T, db *database) {
	retry := db.serve(db.order(ordering{}))

	tx := db.begin(pgx.ReadCommitted)
	s := db.serve(db.orderIn(tx))
	s.want(s.post("committed"), "201 order 1")
	retry.want(retry.post("committed"), inFlight)
	must(t, tx.Commit(t.Context()))
	retry.want(retry.post("committed"), "201 order 1, replayed")
	s.wantSilence()

	tx = db.begin(pgx.ReadCommitted)
	s = db.serve(db.orderIn(tx))
	s.want(s.post("rolled-back"), "201 order 2")
	retry.want(retry.post("rolled-back"), inFlight)
	must(t, tx.Rollback(t.Context()))
	retry.want(retry.post("rolled-back"), "201 order 3")
	s.wantSilence()
}

// failedCommitIsNotReplayed is a handler that answers although its transaction
// is gone. The guard stores that answer only if it may stand for another effect.
func failedCommitIsNotReplayed(t *testing.T, db *database) {
	retry := db.serve(func(w http.ResponseWriter, _ *http.Request) { respond(w, 99, nil) })
	for key, tc := range map[string]struct {
		sends   int64
		keep    bool
		maxBody int64
		retry   string
	}{
		"same-response":  {sends: 1, retry: "201 order 99"},
		"too-large":      {sends: 1, maxBody: 3, retry: "201 order 99"},
		"other-response": {sends: 2, retry: "201 order 2, replayed"},
		"kept":           {sends: 1, keep: true, retry: "201 order 1, replayed"},
	} {
		config := idempotency.Config{Store: db.store, MaxResponseBytes: tc.maxBody}
		s := newService(t, config, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
			tx := db.begin(pgx.ReadCommitted)
			must(t, db.store.CompleteTx(r.Context(), tx, created(1)), tx.Rollback(r.Context()))
			if tc.keep {
				must(t, idempotency.Keep(r.Context()))
			}
			w.Header().Set("X-From-Middleware", "1")
			respond(w, tc.sends, nil)
		})
		s.post(key)
		retry.want(retry.post(key), tc.retry)
	}
}

// leakedTransaction is a handler that calls CompleteTx, sends another response,
// and leaves its transaction to be rolled back later.
func leakedTransaction(t *testing.T, db *database) {
	retry := db.serve(db.order(ordering{}))
	for key, tc := range map[string]struct {
		status int
		retry  string
	}{
		"released": {http.StatusInternalServerError, "201 order 1"},
		"stored":   {http.StatusPaymentRequired, "402 no, replayed"},
	} {
		tx := db.begin(pgx.ReadCommitted)
		s := newService(t, idempotency.Config{Store: db.store, StoreTimeout: time.Second}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
			must(t, db.store.CompleteTx(r.Context(), tx, created(7)))
			http.Error(w, "no", tc.status)
		})
		if got := s.post(key); got.Code != tc.status {
			t.Fatalf("answer = %q, want %d", got, tc.status)
		}
		retry.want(retry.post(key), inFlight)
		must(t, tx.Rollback(t.Context()))
		retry.want(retry.outlast(key, inFlight), tc.retry)
	}
}

// waitingCompleteHoldsUpNobody gives the store one connection, which the
// duplicates would not get if Complete kept it while it waits.
func waitingCompleteHoldsUpNobody(t *testing.T, db *database) {
	var tr tracer
	store := pgstore.New(newPool(t, db.url, tr.attach, oneConnection))
	tx := db.begin(pgx.ReadCommitted)
	s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		if err := store.CompleteTx(r.Context(), tx, created(7)); err != nil {
			t.Error(err)
		}
		http.Error(w, "no", http.StatusPaymentRequired)
	})
	first := s.start("k")
	for tries := range 3 {
		testwait.For(t, "Complete to find the transaction open", func() bool { return tr.trips(completing) > tries })
		s.want(s.post("k"), inFlight)
	}
	must(t, tx.Rollback(t.Context()))
	s.want(first(), "402 no")
	s.want(s.post("k"), "402 no, replayed")
	s.wantSilence()
}

// outlast posts until the answer is none of those given.
func (s *service) outlast(key string, passing ...string) (got answer) {
	s.t.Helper()
	testwait.For(s.t, "an answer other than "+strings.Join(passing, " or "), func() bool {
		got = s.post(key)
		return !slices.Contains(passing, got.String())
	})
	return got
}

func starvedPoolGives503(t *testing.T, db *database) {
	shared := *db
	shared.pool = newPool(t, db.url, func(c *pgxpool.Config) { c.MaxConns = 2 })
	shared.store = pgstore.New(shared.pool)
	g := newGate(t)
	busy := shared.serve(shared.order(ordering{beforeComplete: g}))
	first := busy.start("first")
	g.await(t)
	second := busy.start("second")
	g.await(t)

	s := newService(t, idempotency.Config{Store: shared.store, StoreTimeout: 200 * time.Millisecond}, idempotency.Policy{}, shared.order(ordering{}))
	s.want(s.post("third"), unavailable)
	s.wantRuns(0)

	// With a pool of its own, the store is not affected.
	separate := db.serve(shared.order(ordering{}))
	separate.want(separate.post("first"), inFlight)

	g.open()
	busy.want(first(), "201 order 1")
	busy.want(second(), "201 order 2")
	busy.want(busy.post("third"), "201 order 3")
}

func unguardedRequestStoresNothing(t *testing.T, db *database) {
	s := db.serve(db.order(ordering{}))
	s.want(s.post(""), "201 order 1")
	s.want(s.post(""), "201 order 2")
	must(t, db.store.CompleteTx(idempotency.Unguarded(t.Context()), db.begin(pgx.ReadCommitted), func(http.ResponseWriter) error { return errors.New("called") }))
	db.wantRows("idempotency_records", 0)
}

func misuseFails(t *testing.T, db *database) {
	wantFailure := func(s *service, text string) {
		t.Helper()
		if got := s.post("k"); got.Code != http.StatusInternalServerError || !strings.Contains(got.String(), text) {
			t.Errorf("answer = %q, want an error with %q", got, text)
		}
		db.wantRows("orders", 0)
		db.wantRows("idempotency_records", 0)
	}
	wantFailure(newService(t, idempotency.Config{}, idempotency.Policy{}, db.order(ordering{})), "store")

	elsewhere := *db
	elsewhere.pool = newPool(t, db.url+"&search_path=elsewhere")
	db.exec(`CREATE SCHEMA elsewhere; CREATE TABLE elsewhere.orders (id serial)`)
	wantFailure(db.serve(elsewhere.order(ordering{})), "search_path")

	wantFailure(db.serve(func(w http.ResponseWriter, r *http.Request) {
		respond(w, 0, pgx.BeginFunc(r.Context(), db.pool, func(tx pgx.Tx) error {
			return db.store.CompleteTx(r.Context(), tx, func(http.ResponseWriter) error { return errors.New("cannot render") })
		}))
	}), "cannot render")
}

func committedFailureIsStored(t *testing.T, db *database) {
	var outcomes []string
	observe := func(_ context.Context, e idempotency.Event) { outcomes = append(outcomes, e.Outcome) }
	fail := func(w http.ResponseWriter) error {
		http.Error(w, "declined", http.StatusInternalServerError)
		return nil
	}
	s := newService(t, idempotency.Config{Store: db.store, Observe: observe}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		must(t, pgx.BeginFunc(r.Context(), db.pool, func(tx pgx.Tx) error { return db.store.CompleteTx(r.Context(), tx, fail) }), fail(w))
	})
	s.want(s.post("k"), "500 declined")
	s.want(s.post("k"), "500 declined, replayed")
	if want := []string{idempotency.OutcomeStored, idempotency.OutcomeReplayed}; !slices.Equal(outcomes, want) {
		t.Errorf("the outcomes are %q, want %q", outcomes, want)
	}
}

// A wrapper stands for a store that adds metrics. Its slice makes it a value that
// cannot be compared.
type wrapper struct {
	idempotency.Store
	_ []string
}

func (w wrapper) Unwrap() idempotency.Store { return w.Store }

func throughAWrapper(t *testing.T, db *database) {
	s := newService(t, idempotency.Config{Store: wrapper{Store: wrapper{Store: db.store}}}, idempotency.Policy{}, db.order(ordering{}))
	s.want(s.post("k"), "201 order 1")
	s.want(s.post("k"), "201 order 1, replayed")
	db.wantRows(`idempotency_records r JOIN orders o ON r.xmin = o.xmin`, 1)
}

func withDatabaseSQL(t *testing.T, db *database) {
	sqlDB, err := sql.Open("pgx", db.url)
	must(t, err)
	t.Cleanup(func() { sqlDB.Close() })
	g := newGate(t)
	var runs atomic.Int64
	s := db.serve(func(w http.ResponseWriter, r *http.Request) {
		tx, err := sqlDB.BeginTx(r.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
		if err != nil {
			respond(w, 0, err)
			return
		}
		var id int64
		err = tx.QueryRowContext(r.Context(), insertOrder).Scan(&id)
		if runs.Add(1) == 1 {
			g.pass()
		}
		respond(w, id, errors.Join(err, db.store.CompleteSQLTx(r.Context(), tx, created(id)), tx.Commit()))
	})
	late := s.start("k")
	g.await(t)
	db.lapse()
	s.want(s.post("k"), "201 order 2")
	g.open()
	s.want(late(), claimLost)
	s.want(s.post("k"), "201 order 2, replayed")
	db.wantRows("orders", 1)
	db.wantRows(`idempotency_records r JOIN orders o ON r.xmin = o.xmin`, 1)
}
