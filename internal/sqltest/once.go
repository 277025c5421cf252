package sqltest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

const lease = time.Second

func (d Target) run(t *testing.T, config idempotency.Config, cases map[string]func(s, other *Shop)) {
	var wg sync.WaitGroup
	for name, test := range cases {
		wg.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := d.Open(t, config)
				test(s, d.Join(t, s.DSN, config))
			})
		})
	}
	wg.Wait()
}

// ExactlyOnce checks each row of the manual's table.
func ExactlyOnce(t *testing.T, d Target) {
	// A renewal would put back the claim that the first case deletes.
	d.run(t, idempotency.Config{Lease: time.Hour, StoreTimeout: testwait.Patience}, map[string]func(s, other *Shop){
		"an attempt that has lost cannot commit": func(s, other *Shop) {
			s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
				s.Exec("DELETE FROM idempotency_claims")
				other.Post("a", 201, other.Order)
				tx := s.Begin()
				err := s.Store.CompleteTx(context.WithoutCancel(ctx), tx, Created)
				if !errors.Is(err, idempotency.ErrClaimLost) || tx.Commit() == nil {
					s.T.Errorf("CompleteTx returned %v, want ErrClaimLost and no commit", err)
				}
				return err
			})
			s.Count("orders", 1)
		},
		"a rollback lets a retry run, as it does a new transaction": func(s, other *Shop) {
			undo := func(ctx context.Context, _ http.ResponseWriter) error {
				tx := s.Begin()
				s.Must(errors.Join(s.Store.CompleteTx(ctx, tx, Created), tx.Rollback()))
				return sql.ErrTxDone
			}
			s.Post("a", 503, undo)
			s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error { _ = undo(ctx, w); return s.Order(ctx, w) })
			other.Post("a", 201, nil)
			s.Count("orders", 1)
			s.AwaitNoClaims()
		},
		"a commit outlasts a failure of its handler": func(s, other *Shop) {
			s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
				tx := s.Begin()
				s.Must(errors.Join(s.Store.CompleteTx(ctx, tx, Created), tx.Commit()))
				other.Post("a", 201, nil) // as if the process had died here
				return sql.ErrConnDone
			})
			other.Post("a", 201, nil)
		},
		"a transaction writes over an expired record": func(s, other *Shop) {
			s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
				s.Exec("INSERT INTO idempotency_records SELECT store_key, 'old', 1 FROM idempotency_claims")
				return s.Order(context.WithoutCancel(ctx), w)
			})
			other.Post("a", 201, nil)
		},
		"a transaction on other tables, or one that has ended, stores nothing": func(s, _ *Shop) {
			elsewhere := d.Open(s.T, idempotency.Config{})
			s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
				tx := elsewhere.Begin()
				s.Says(s.Store.CompleteTx(ctx, tx, Created), "another idempotency_records")
				s.Says(tx.Commit(), "rolled back")
				tx = s.Begin()
				_, err := tx.Exec("ROLLBACK")
				s.Must(err)
				s.Says(s.Store.CompleteTx(ctx, tx, Created), "already ended")
				return sql.ErrTxDone
			})
			s.Count("idempotency_records", 0)
		},
		"a step's result commits with its effect, on a pool of one": func(s, _ *Shop) {
			s.DB.SetMaxOpenConns(1)
			for _, status := range []int{503, 201} {
				s.Post("a", status, func(ctx context.Context, w http.ResponseWriter) error {
					n, err := idempotency.Step(ctx, "reserve", func(ctx context.Context) (int, error) {
						tx := s.Begin()
						return status, errors.Join(s.Store.ResultTx(ctx, tx, status), tx.Commit())
					})
					if s.Must(err); n == status {
						return sql.ErrConnDone
					}
					return s.Order(ctx, w)
				})
			}
			s.Count("orders", 2)
		},
		"different keys do not deadlock": func(s, other *Shop) {
			var wg sync.WaitGroup
			for i := range 24 {
				on := []*Shop{s, other}[i%2]
				wg.Go(func() { on.Post(fmt.Sprint(i), 201, on.Order) })
			}
			wg.Wait()
			s.Count("orders", 24)
		},
	})
	d.run(t, idempotency.Config{Lease: lease}, map[string]func(s, other *Shop){
		"a transaction that outlives its handler and its lease holds the key": func(s, other *Shop) {
			var tx *sql.Tx
			s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
				tx = s.Begin()
				s.Must(s.Store.CompleteTx(ctx, tx, Created))
				other.Post("a", 409, nil)
				return Created(w)
			})
			time.Sleep(lease)
			s.Post("a", 409, nil)
			other.Post("a", 409, nil)
			s.Must(tx.Commit())
			other.Post("a", 201, nil)
		},
	})
}

// SQLite returns a driver's target. options make a DSN's query for WAL, and a busy timeout.
func SQLite(driver, options string) Target {
	return Target{Driver: driver, NewDSN: func(t *testing.T) string {
		return "file:" + filepath.Join(t.TempDir(), "shop.db") + "?_txlock=immediate&" + options
	}}
}

// OneWriter checks what is particular to SQLite.
func OneWriter(t *testing.T, d Target) {
	d.run(t, idempotency.Config{Lease: lease, StoreTimeout: time.Second}, map[string]func(s, other *Shop){
		"a long transaction costs no other handler its key": func(s, other *Shop) {
			s.Post("done", 201, s.Order)
			s.Post("a", 201, func(_ context.Context, w http.ResponseWriter) error {
				tx := other.Begin()
				time.Sleep(2 * lease)
				other.Post("a", 409, nil)
				other.Post("done", 201, nil)
				s.Must(tx.Commit())
				other.Post("a", 409, nil)
				return Created(w)
			})
		},
		"a long transaction does not hold up the release of a committed key": func(s, other *Shop) {
			s.Post("a", 201, func(ctx context.Context, w http.ResponseWriter) error {
				s.Must(s.Order(ctx, w))
				var key string
				s.Must(s.DB.QueryRow("SELECT store_key FROM idempotency_records").Scan(&key))
				tx := other.Begin()
				ctx, cancel := context.WithTimeout(context.Background(), testwait.Patience)
				defer cancel()
				s.Must(s.Store.Release(ctx, key, []byte("claim")))
				return tx.Rollback()
			})
		},
		"a dead instance's key is taken over": func(s, other *Shop) {
			s.Post("a", 503, func(context.Context, http.ResponseWriter) error {
				s.Must(s.DB.Close())
				time.Sleep(lease)
				other.Post("a", 201, other.Order)
				return sql.ErrConnDone
			})
		},
		"a step or Keep inside a write transaction names the cause": func(s, _ *Shop) {
			s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
				tx := s.Begin()
				_, err := idempotency.Step(ctx, "charge", func(context.Context) (int, error) { return 0, nil })
				s.Says(err, "outside the handler's write transaction")
				s.Says(idempotency.Keep(ctx), "outside the handler's write transaction")
				return errors.Join(err, tx.Rollback())
			})
		},
		"a full disk refuses new keys until it has room": func(s, _ *Shop) {
			s.DB.SetMaxOpenConns(1)
			s.Post("done", 201, s.Order)
			s.Exec("PRAGMA max_page_count = 1")
			s.Post("a", 503, func(ctx context.Context, _ http.ResponseWriter) error {
				return s.Store.CompleteTx(ctx, s.Begin(), func(w http.ResponseWriter) error { _, err := w.Write(make([]byte, 1<<16)); return err })
			})
			s.Refuses("make room")
			s.Post("done", 201, nil)
			s.Exec("PRAGMA max_page_count = 10000")
			s.Post("a", 201, s.Order)
		},
		"settings that lose keys start no handler": func(s, _ *Shop) {
			d.Join(s.T, ":memory:", idempotency.Config{}).Refuses("in memory")
			d.Join(s.T, d.NewDSN(s.T), idempotency.Config{}).Refuses("call Migrate")
			for _, c := range [][2]string{{"journal_mode = DELETE", "WAL"}, {"synchronous = OFF", "synchronous"}, {"read_uncommitted = 1", "read_uncommitted"}} {
				unfit := d.Join(s.T, d.NewDSN(s.T), idempotency.Config{})
				unfit.DB.SetMaxOpenConns(1)
				unfit.Exec("PRAGMA " + c[0])
				unfit.Must(unfit.Store.Migrate(s.T.Context()))
				unfit.Refuses(c[1])
			}
		},
	})
}
