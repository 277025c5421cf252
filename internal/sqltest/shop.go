// Package sqltest holds the tests of package sqlstore that run on more than one driver.
package sqltest

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

// A Target is a kind of database.
type Target struct {
	Driver    string
	NewDSN    func(*testing.T) string // of an empty database
	Isolation sql.IsolationLevel      // of handlers
}

// A Shop is one instance of a service, whose handlers and store share a pool.
type Shop struct {
	Target
	T     *testing.T
	DSN   string
	DB    *sql.DB
	Store *sqlstore.Store
	Guard *idempotency.Guard

	hurried bool // a busy machine can make a claim outlast its lease or its timeout
}

// Open returns a shop on a new database with its tables.
func (d Target) Open(t *testing.T, config idempotency.Config) *Shop {
	s := d.Join(t, d.NewDSN(t), config)
	s.Must(s.Store.Migrate(t.Context()))
	s.Exec("CREATE TABLE orders (n integer)")
	return s
}

// Join returns a shop that shares nothing with others but the database.
func (d Target) Join(t *testing.T, dsn string, config idempotency.Config) *Shop {
	s := &Shop{Target: d, T: t, DSN: dsn, hurried: min(cmp.Or(config.Lease, time.Hour), cmp.Or(config.StoreTimeout, time.Hour)) <= lease}
	var err error
	s.DB, err = sql.Open(d.Driver, dsn)
	s.Must(err)
	s.DB.SetMaxOpenConns(16)
	s.DB.SetMaxIdleConns(16)
	if d.Driver == "mysql" {
		s.Store = sqlstore.NewMySQL(s.DB)
	} else {
		s.Store = sqlstore.NewSQLite(s.DB)
	}
	config.Prefix, config.Store, config.Logger = "shop", s.Store, slog.New(slog.DiscardHandler)
	s.Guard, err = idempotency.New(config)
	s.Must(err)
	t.Cleanup(func() { s.Guard.Close(); s.DB.Close() })
	return s
}

// Must ends the test on an error.
func (s *Shop) Must(err error) {
	if s.T.Helper(); err != nil {
		s.T.Fatal(err)
	}
}

// Exec runs a statement.
func (s *Shop) Exec(statement string) {
	s.T.Helper()
	_, err := s.DB.Exec(statement)
	s.Must(err)
}

// Count checks the number of a table's rows.
func (s *Shop) Count(table string, want int) {
	s.T.Helper()
	var got int
	if s.Must(s.DB.QueryRow("SELECT count(*) FROM " + table).Scan(&got)); got != want {
		s.T.Errorf("%s has %d rows, want %d", table, got, want)
	}
}

// AwaitNoClaims waits until the store has deleted every claim, as it may do after the response.
func (s *Shop) AwaitNoClaims() {
	s.T.Helper()
	testwait.For(s.T, "the claims are deleted", func() bool {
		var n int
		s.Must(s.DB.QueryRow("SELECT count(*) FROM idempotency_claims").Scan(&n))
		return n == 0
	})
}

// Post sends a request to handler, and checks its status. An error of handler gives a 503.
// A hurried shop sends it again if its key could not be claimed or taken over in time.
func (s *Shop) Post(key string, want int, handler func(context.Context, http.ResponseWriter) error) {
	s.T.Helper()
	guarded := s.Guard.Middleware(idempotency.Policy{Operation: "POST /orders"}, func(*http.Request) string { return "ada" })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler == nil {
			s.T.Errorf("the handler ran for key %s", key)
		} else if err := handler(r.Context(), w); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}))
	var w *httptest.ResponseRecorder
	testwait.Until(func() bool {
		r := httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", "the-key-of-order-"+key)
		w = httptest.NewRecorder()
		guarded.ServeHTTP(w, r)
		reason := w.Header().Get("Idempotency-Error")
		return !s.hurried || handler == nil || reason != idempotency.ReasonStoreUnavailable && reason != idempotency.ReasonRequestInFlight
	})
	if w.Code != want || want == http.StatusCreated && w.Body.String() != body {
		s.T.Errorf("key %s got %d %.300q, want %d", key, w.Code, w.Body, want)
	}
}

const body = "an order \x00\xff'"

// Created writes the response of an order.
func Created(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusCreated)
	_, err := fmt.Fprint(w, body)
	return err
}

// Begin returns a transaction that has made an order.
func (s *Shop) Begin() *sql.Tx {
	tx, err := s.DB.BeginTx(context.Background(), &sql.TxOptions{Isolation: s.Isolation})
	s.Must(err)
	s.T.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec("INSERT INTO orders VALUES (1)")
	s.Must(err)
	return tx
}

// Order is a handler that takes effect exactly once.
func (s *Shop) Order(ctx context.Context, w http.ResponseWriter) error {
	tx := s.Begin()
	if err := s.Store.CompleteTx(ctx, tx, Created); err != nil {
		return err
	}
	s.Must(tx.Commit())
	return Created(w)
}

// Says checks that err has words.
func (s *Shop) Says(err error, words string) {
	if s.T.Helper(); err == nil || !strings.Contains(err.Error(), words) {
		s.T.Errorf("got the error %v, want one with %q", err, words)
	}
}

// Refuses checks that no handler starts, and then that Check has words.
func (s *Shop) Refuses(words string) {
	s.T.Helper()
	s.Post("refused", http.StatusServiceUnavailable, nil)
	s.Says(s.Guard.Check(s.T.Context()), words)
}
