package faults

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// ttl is that of every operation but /holds.
const ttl = 24 * time.Hour

// A site is an empty store. The other fields are zero for the one in memory.
type site struct {
	store idempotency.Store

	addr string                              // of its server
	via  func(addr string) idempotency.Store // reaches that server by way of addr
	node nodeSettings                        // tells a node where it is
}

func redisSite(t *testing.T) site {
	addr, via := startRedis(t).Addr, func(addr string) idempotency.Store { return storeAt(t, addr) }
	return site{via(addr), addr, via, nodeSettings{Redis: addr}}
}

func postgresSite(t *testing.T) site {
	db := startPostgres(t).newDatabase(t)
	via := func(addr string) idempotency.Store { return pgstore.New(db.pool(t, addr)) }
	return site{via(db.Addr), db.Addr, via, nodeSettings{Postgres: db.url}}
}

// onEachServer runs test in parallel on Redis and on Postgres.
func onEachServer(t *testing.T, test func(*testing.T, site)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) site{"redis": redisSite, "postgres": postgresSite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

// onAllStores is onEachServer, and the memory store too.
func onAllStores(t *testing.T, test func(*testing.T, idempotency.Store)) {
	onEachServer(t, func(t *testing.T, s site) { test(t, s.store) })
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, memoryStore(t))
	})
}

// A slot is one key of a store, to which a test does what time or a failover would.
type slot struct {
	t     *testing.T
	store idempotency.Store
	key   string
}

// slot returns that of the last key that was claimed.
func (s *keySpy) slot(t *testing.T) slot { return slot{t, s.Store, s.last.Load().(string)} }

func (s slot) value() []byte {
	s.t.Helper()
	value, _, err := s.store.Lookup(s.t.Context(), s.key)
	must(s.t, err)
	return value
}

func (s slot) set(claim []byte, lifetime time.Duration) {
	s.t.Helper()
	must(s.t, s.store.Delete(s.t.Context(), s.key))
	_, _, err := s.store.Claim(s.t.Context(), s.key, claim, lifetime)
	must(s.t, err)
}

// endLease leaves the claim as it is, with less than the ttl to live.
func (s slot) endLease() { s.set(s.value(), ttl-time.Minute) }

func wantState(t *testing.T, guard *idempotency.Guard, key string, want idempotency.KeyState, steps ...string) {
	t.Helper()
	if info, err := guard.Inspect(t.Context(), idempotency.Anonymous, key, ""); err != nil || info.State != want || !slices.Equal(info.Steps, steps) {
		t.Fatalf("Inspect gave %+v and %v, want %v with the steps %q", info, err, want, steps)
	}
}

func awaitState(t *testing.T, guard *idempotency.Guard, key string, want idempotency.KeyState) {
	t.Helper()
	testwait.For(t, "the key to be "+want.String(), func() bool {
		info, err := guard.Inspect(t.Context(), idempotency.Anonymous, key, "")
		return err == nil && info.State == want
	})
}

// A stepLog notes each step whose function runs.
type stepLog struct {
	mu  sync.Mutex
	ran []string
}

func (l *stepLog) take(ctx context.Context, name string) error {
	_, err := idempotency.Step(ctx, name, func(context.Context) (string, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ran = append(l.ran, name)
		return name, nil
	})
	return err
}

// handler takes the named steps, and then has then answer. After an error it answers 500.
func (l *stepLog) handler(then http.HandlerFunc, names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, name := range names {
			if err := l.take(r.Context(), name); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
		}
		then(w, r)
	}
}

func (l *stepLog) want(t *testing.T, names ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.ran, names) {
		t.Errorf("the steps %q ran, want %q", strings.Join(l.ran, " "), strings.Join(names, " "))
	}
}

// keeps calls Keep, and then has then answer. After an error it answers 507.
func keeps(then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := idempotency.Keep(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInsufficientStorage)
			return
		}
		then(w, r)
	}
}
