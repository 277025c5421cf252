package moving

import (
	"context"
	"crypto/rand"
	"database/sql"
	"flag"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
	"github.com/idemgen/idemgen/runtime/sqlstore"
	"github.com/idemgen/idemgen/runtime/storetest"
)

const (
	ttl   = 3 * time.Second
	lease = 2 * time.Second

	clients = 8
)

var (
	keysPerStage = flag.Int("keys", 64, "how many new keys each stage of a move gets")
	contract     = flag.Bool("contract", false, "also run storetest on the moving store of each pair of servers")
)

func startRedis(t *testing.T) idempotency.Store {
	rdb := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr})
	t.Cleanup(func() { rdb.Close() })
	return redisstore.New(rdb)
}

func startPostgres(t *testing.T) idempotency.Store {
	db, err := pgxpool.New(t.Context(), testserver.StartPostgres(t).URL())
	must(t, err)
	t.Cleanup(db.Close)
	store := pgstore.New(db)
	must(t, store.Migrate(t.Context()))
	return store
}

func startMySQL(t *testing.T) idempotency.Store {
	db, err := sql.Open("mysql", testserver.StartMySQL(t).DSN())
	must(t, err)
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(4 * clients)
	db.SetMaxIdleConns(4 * clients)
	store := sqlstore.NewMySQL(db)
	must(t, store.Migrate(t.Context()))
	return store
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMoveFromRedis(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) idempotency.Store{"to Postgres": startPostgres, "to MySQL": startMySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := startRedis(t), start(t)
			t.Run("runs no key twice", func(t *testing.T) { testMove(t, from, to) })
			t.Run("a plain switch runs some twice", func(t *testing.T) { testPlainSwitch(t, from, to) })
			if *contract {
				t.Run("keeps the contract of a store", func(t *testing.T) { storetest.Run(t, idempotency.NewMovingStore(from, to)) })
			}
		})
	}
}

func testMove(t *testing.T, from, to idempotency.Store) {
	s := &service{t: t}
	old, next := s.instance(from), s.instance(to)
	moving, moving2 := s.instance(idempotency.NewMovingStore(from, to)), s.instance(idempotency.NewMovingStore(from, to))
	s.stage("before", 0, old)
	s.stage("first deploy", 0, old, moving, moving2)
	s.stage("rolled back", 0, old)
	s.stage("first deploy again", 0, old, moving, moving2)
	s.stage("the wait", ttl+lease, moving, moving2)
	s.stage("second deploy", 0, moving, moving2, next)
	s.stage("rolled back", 0, moving, moving2)
	s.stage("second deploy again", 0, moving, moving2, next)
	s.stage("after", 0, next)
	if twice, wrong := s.twice.Load(), s.wrong.Load(); twice > 0 || wrong > 0 {
		t.Errorf("%d second runs, and %d wrong responses", twice, wrong)
	}
}

func testPlainSwitch(t *testing.T, from, to idempotency.Store) {
	s := &service{t: t}
	s.stage("the switch", 0, s.instance(from), s.instance(to))
	if twice, wrong := s.twice.Load(), s.wrong.Load(); twice == 0 || wrong == 0 {
		t.Errorf("%d second runs, and %d wrong responses; want some of each", twice, wrong)
	}
}

// A service has what its instances and their clients have seen.
type service struct {
	t                      *testing.T
	twice, wrong, replayed atomic.Int64

	mu     sync.Mutex
	orders []*order
}

// An order is one key. Its handler debits in a step, and may fail after that.
type order struct {
	key      string
	sent     time.Time
	failures atomic.Int32 // that are still to come

	running, debits, successes atomic.Int32
	response                   atomic.Pointer[string]
}

// protected reports whether nothing of the order can have expired.
func (o *order) protected() bool { return time.Since(o.sent) < ttl }

type orderKey struct{}

func (s *service) instance(store idempotency.Store) http.Handler {
	guard, err := idempotency.New(idempotency.Config{
		Prefix: "moving", Store: store, Lease: lease, EncryptionKey: []byte("0123456789abcdef0123456789abcdef"), Logger: slog.New(slog.DiscardHandler),
	})
	must(s.t, err)
	s.t.Cleanup(func() { _ = guard.Close() })
	must(s.t, guard.Check(s.t.Context()))
	policy := idempotency.Policy{Operation: "POST /orders", Required: true, TTL: ttl}
	return guard.Middleware(policy, func(*http.Request) string { return "ann" })(http.HandlerFunc(s.handle))
}

func (s *service) handle(w http.ResponseWriter, r *http.Request) {
	o := r.Context().Value(orderKey{}).(*order)
	once := func(count *atomic.Int32) {
		if count.Add(1) > 1 && o.protected() {
			s.twice.Add(1)
		}
	}
	once(&o.running)
	defer o.running.Add(-1)
	debit, err := idempotency.Step(r.Context(), "debit", func(context.Context) (string, error) {
		once(&o.debits)
		return rand.Text(), nil
	})
	if err != nil || o.failures.Add(-1) >= 0 {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	once(&o.successes)
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, o.key, debit, rand.Text())
}

// stage sends keysPerStage new orders, spread over at least d. Each goes to two instances at
// once, and is followed by retries of recent orders, also those of the stage before.
func (s *service) stage(name string, d time.Duration, instances ...http.Handler) {
	replayed, end := s.replayed.Load(), time.Now().Add(d)
	var load sync.WaitGroup
	for range clients {
		load.Go(func() {
			for left := *keysPerStage / clients; left > 0; left-- {
				o := s.newOrder()
				var copies sync.WaitGroup
				for range 2 {
					copies.Go(func() { s.send(o, instances) })
				}
				copies.Wait()
				for range 4 {
					s.send(s.recentOrder(), instances)
				}
				time.Sleep(time.Until(end) / time.Duration(left))
			}
		})
	}
	load.Wait()
	replayed = s.replayed.Load() - replayed
	s.t.Logf("%s: %d replays; so far %d keys, %d second runs, %d wrong responses", name, replayed, len(s.orders), s.twice.Load(), s.wrong.Load())
	if replayed == 0 {
		s.t.Errorf("%s: nothing was replayed", name)
	}
}

func (s *service) newOrder() *order {
	o := &order{key: rand.Text(), sent: time.Now()}
	o.failures.Store(mathrand.Int32N(4))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orders = append(s.orders, o)
	return o
}

func (s *service) recentOrder() *order {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.orders[len(s.orders)-1-mathrand.IntN(min(len(s.orders), *keysPerStage/2))]
}

func (s *service) send(o *order, instances []http.Handler) {
	r := httptest.NewRequestWithContext(context.WithValue(s.t.Context(), orderKey{}, o), http.MethodPost, "/orders", nil)
	r.Header.Set("Idempotency-Key", o.key)
	w := httptest.NewRecorder()
	instances[mathrand.IntN(len(instances))].ServeHTTP(w, r)
	switch body := w.Body.String(); {
	case !o.protected(), w.Code == http.StatusConflict, w.Code == http.StatusInternalServerError, w.Code == http.StatusServiceUnavailable:
	case w.Code != http.StatusCreated:
		s.wrong.Add(1)
	case o.response.CompareAndSwap(nil, &body):
	case *o.response.Load() == body:
		s.replayed.Add(1)
	default:
		s.wrong.Add(1)
	}
}
