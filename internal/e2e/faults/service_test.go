package faults

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/e2e/faults/node"
	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// patience is reached only by a hang.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	node.Main(newNode)
	logging.Disable()
	// Most tests wait for a lease or for Redis, and need no core of their own.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// A backend is the handler behind a guard. It counts its runs.
type backend struct {
	runs atomic.Int32

	mu   sync.Mutex
	next []http.HandlerFunc
}

// onNextRun has handler serve one run. A run without one answers as created does.
func (b *backend) onNextRun(handler http.HandlerFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.next = append(b.next, handler)
}

// holdNextRun stops the next run until resume is called, and then has handler
// serve it. started yields the run's context.
func (b *backend) holdNextRun(t *testing.T, handler http.HandlerFunc) (started <-chan context.Context, resume func()) {
	contexts, resumed := make(chan context.Context, 1), make(chan struct{})
	b.onNextRun(func(w http.ResponseWriter, r *http.Request) {
		contexts <- r.Context()
		select {
		case <-resumed:
			handler(w, r)
		case <-t.Context().Done():
		}
	})
	return contexts, func() { close(resumed) }
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.runs.Add(1)
	handler := created
	b.mu.Lock()
	if len(b.next) > 0 {
		handler, b.next = b.next[0], b.next[1:]
	}
	b.mu.Unlock()
	handler(w, r)
}

func (b *backend) wantRuns(t *testing.T, want int) {
	t.Helper()
	if got := int(b.runs.Load()); got != want {
		t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

var receipts atomic.Int64

// created answers 201, with a body that no other run has.
func created(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"receipt":%d}`, receipts.Add(1))
}

func answers(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func panics(http.ResponseWriter, *http.Request) { panic("after the effect") }

// A service is a guarded backend that listens in the test's own process.
type service struct {
	backend
	endpoint
	guard *idempotency.Guard
	log   testguard.Log
}

// serve starts a service. Unless config sets them, the lease and the store's
// timeout are too long to end during a test.
func serve(t *testing.T, config idempotency.Config, outer ...api.MiddlewareFunc) *service {
	s := &service{}
	config.Logger = slog.New(slog.NewTextHandler(&s.log, nil))
	s.guard = newGuard(t, config)
	handler := api.Guarded(s.guard, s.ServeHTTP)
	for _, middleware := range outer {
		handler = middleware(handler)
	}
	s.endpoint = listen(t, handler)
	return s
}

func newGuard(t testing.TB, config idempotency.Config) *idempotency.Guard {
	t.Helper()
	config.Prefix = "faults"
	config.Lease = cmp.Or(config.Lease, time.Hour)
	config.StoreTimeout = cmp.Or(config.StoreTimeout, patience)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	return testguard.New(t, config)
}

func listen(t testing.TB, handler http.Handler) endpoint {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // tests panic on purpose
	server.Start()
	t.Cleanup(server.Close)
	return endpoint(server.URL)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatalf("nothing happened in %v", patience)
	}
	return value
}
