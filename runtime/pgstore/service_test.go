package pgstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// A service is one instance of a guarded API.
type service struct {
	t       testing.TB
	guard   *idempotency.Guard
	handler http.Handler
	runs    atomic.Int64
	log     testguard.Log
}

// newService guards a handler. Unless config says otherwise, no lease is renewed
// and no store call times out during a test.
func newService(t testing.TB, config idempotency.Config, policy idempotency.Policy, handler http.HandlerFunc) *service {
	t.Helper()
	s := &service{t: t}
	config.Prefix = "shop"
	config.Logger = slog.New(slog.NewTextHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if config.Lease == 0 {
		config.Lease = time.Hour
	}
	if config.StoreTimeout == 0 {
		config.StoreTimeout = patience
	}
	s.guard = testguard.New(t, config)
	policy.Operation = "POST /orders"
	guarded := s.guard.Middleware(policy, func(*http.Request) string { return "ada" })
	s.handler = guarded(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		handler(w, r)
	}))
	return s
}

// serve is newService on the database's store, with the default policy.
func (db *database) serve(handler http.HandlerFunc) *service {
	return newService(db.t, idempotency.Config{Store: db.store}, idempotency.Policy{}, handler)
}

type answer struct{ *httptest.ResponseRecorder }

// String gives the status, and then the reason of a refusal or else the body.
func (a answer) String() string {
	text := fmt.Sprintf("%d %s", a.Code, strings.TrimSpace(a.Body.String()))
	if reason := a.Header().Get("Idempotency-Error"); reason != "" {
		text = fmt.Sprintf("%d %s", a.Code, reason)
	}
	if a.Header().Get("Idempotent-Replayed") == "true" {
		text += ", replayed"
	}
	return text
}

const (
	inFlight    = "409 request_in_flight"
	unavailable = "503 store_unavailable"
)

const anOrder, anotherOrder = `{"pet":7}`, `{"pet":8}`

func (s *service) post(key string) answer { return s.send(key, anOrder) }

func (s *service) send(key, body string) answer {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return answer{w}
}

// start posts in the background, and returns a function that waits for the answer.
func (s *service) start(key string) func() answer {
	done := make(chan answer, 1)
	go func() { done <- s.post(key) }()
	return func() answer { return <-done }
}

func (s *service) want(got answer, want string) {
	s.t.Helper()
	if got.String() != want {
		s.t.Errorf("answer = %q, want %q\n%s", got, want, &s.log)
	}
}

func (s *service) wantRuns(want int64) {
	s.t.Helper()
	if got := s.runs.Load(); got != want {
		s.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

func (s *service) wantSilence() {
	s.t.Helper()
	if log := s.log.String(); log != "" {
		s.t.Errorf("the guard logged:\n%s", log)
	}
}

// A gate holds handlers at one point until the test opens it.
type gate struct {
	reached, opened chan struct{}
	open            func()
}

// newGate must come after newDatabase, so that a failed test opens the gate
// before it waits for the pools to close.
func newGate(t testing.TB) *gate {
	g := &gate{reached: make(chan struct{}, 100), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

// pass waits for the gate to open. A nil gate is open.
func (g *gate) pass() {
	if g != nil {
		g.reached <- struct{}{}
		<-g.opened
	}
}

// await waits until a handler is at the gate.
func (g *gate) await(t testing.TB) {
	t.Helper()
	select {
	case <-g.reached:
	case <-time.After(patience):
		t.Fatal("no handler reached the gate")
	}
}

// created renders the response for an order.
func created(id int64) func(http.ResponseWriter) error {
	return func(w http.ResponseWriter) error {
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Location", fmt.Sprintf("/orders/%d", id))
		w.WriteHeader(http.StatusCreated)
		_, err := fmt.Fprintf(w, "order %d", id)
		return err
	}
}

// An ordering is a handler that places an order and calls CompleteTx.
type ordering struct {
	level pgx.TxIsoLevel
	// Where it stops, in order. It has its snapshot before the first.
	beforeComplete, beforeCommit *gate
	// rollBack makes it fail instead of committing.
	rollBack bool
}

var isolationLevels = []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}

func (db *database) order(o ordering) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The guard cancels a handler that has lost its key. The database must
		// stop one that has not heard yet.
		ctx := context.WithoutCancel(r.Context())
		var id int64
		err := pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: o.level}, func(tx pgx.Tx) error {
			if err := tx.QueryRow(ctx, insertOrder).Scan(&id); err != nil {
				return err
			}
			return o.around(func() error { return db.store.CompleteTx(ctx, tx, created(id)) })
		})
		respond(w, id, err)
	}
}

// around stops before and after store, and returns nil if the transaction is to commit.
func (o ordering) around(store func() error) error {
	o.beforeComplete.pass()
	if err := store(); err != nil {
		return err
	}
	o.beforeCommit.pass()
	if o.rollBack {
		return errRolledBack
	}
	return nil
}

const insertOrder = `INSERT INTO orders DEFAULT VALUES RETURNING id`

var errRolledBack = errors.New("rolled back")

const claimLost = "500 claim lost"

func respond(w http.ResponseWriter, id int64, err error) {
	switch {
	case errors.Is(err, idempotency.ErrClaimLost):
		http.Error(w, "claim lost", http.StatusInternalServerError)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	default:
		_ = created(id)(w)
	}
}

// orderPlainly is a handler that places an order, stops at g, and leaves its
// record to the guard.
func (db *database) orderPlainly(g *gate) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var id int64
		err := db.pool.QueryRow(r.Context(), insertOrder).Scan(&id)
		g.pass()
		respond(w, id, err)
	}
}
