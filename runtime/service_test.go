package idempotency_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// A service is one guarded handler, and what a test can see of it.
type service struct {
	http.Handler
	t     *testing.T
	guard *idempotency.Guard
	runs  atomic.Int32
	log   testguard.Log

	mu       sync.Mutex
	outcomes []string
}

func newService(t *testing.T, config idempotency.Config, policy idempotency.Policy, handler http.HandlerFunc) *service {
	t.Helper()
	s := &service{t: t}
	config.Prefix, config.Logger = "test", slog.New(slog.NewTextHandler(&s.log, nil))
	config.Observe = func(_ context.Context, e idempotency.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.outcomes = append(s.outcomes, e.Outcome)
	}
	s.guard = testguard.New(t, config)
	s.Handler = s.guard.Middleware(policy, anonymous)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		handler(w, r)
	}))
	return s
}

func created(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, "created")
}

func keyed(key, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	return r
}

func (s *service) do(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

func (s *service) post(key string) *httptest.ResponseRecorder { return s.do(keyed(key, "body")) }

// expect checks the outcomes of all requests so far, and how many of them ran.
func (s *service) expect(runs int32, outcomes ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := s.runs.Load(); got != runs || !slices.Equal(s.outcomes, outcomes) {
		s.t.Errorf("got %d runs and %v, want %d and %v", got, s.outcomes, runs, outcomes)
	}
}

// expectLog checks that the log has one line for each of texts.
func (s *service) expectLog(texts ...string) {
	s.t.Helper()
	s.log.Want(s.t, texts...)
}

// A faultyStore is a memory store whose calls first pass through a hook, which
// can delay or fail them. It heeds no context.
type faultyStore struct {
	idempotency.Store
	hook atomic.Pointer[func(verb string) error]
}

func newFaultyStore(t *testing.T) *faultyStore {
	memory := idempotency.NewMemoryStore(1 << 30)
	t.Cleanup(memory.Close)
	s := &faultyStore{Store: memory}
	s.heal()
	return s
}

var errDown = errors.New("the store is down")

func (s *faultyStore) on(hook func(verb string) error) { s.hook.Store(&hook) }
func (s *faultyStore) heal()                           { s.on(func(string) error { return nil }) }
func (s *faultyStore) fail()                           { s.on(func(string) error { return errDown }) }

// delay holds back each call of verb for d.
func (s *faultyStore) delay(verb string, d time.Duration) {
	s.on(func(called string) error {
		if called == verb {
			time.Sleep(d)
		}
		return nil
	})
}

func (s *faultyStore) Claim(ctx context.Context, key string, claim []byte, lease time.Duration) ([]byte, bool, error) {
	if err := (*s.hook.Load())("claim"); err != nil {
		return nil, false, err
	}
	return s.Store.Claim(ctx, key, claim, lease)
}

func (s *faultyStore) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error) {
	err = s.after("renew", func() (err error) {
		found, renewed, err = s.Store.Renew(ctx, key, old, claim, lifetime)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return found, renewed, nil
}

func (s *faultyStore) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	return s.after("complete", func() error { return s.Store.Complete(ctx, key, claim, record, ttl) })
}

func (s *faultyStore) Release(ctx context.Context, key string, claim []byte) error {
	return s.after("release", func() error { return s.Store.Release(ctx, key, claim) })
}

func (s *faultyStore) after(verb string, call func() error) error {
	if err := (*s.hook.Load())(verb); err != nil {
		return err
	}
	return call()
}

func (s *faultyStore) Lookup(ctx context.Context, key string) ([]byte, time.Duration, error) {
	if err := (*s.hook.Load())("lookup"); err != nil {
		return nil, 0, err
	}
	return s.Store.Lookup(ctx, key)
}

func (s *faultyStore) Scan(ctx context.Context, prefix, cursor string, onlyClaims bool) (keys []string, next string, err error) {
	err = s.after("scan", func() (err error) {
		keys, next, err = s.Store.(*idempotency.MemoryStore).Scan(ctx, prefix, cursor, onlyClaims)
		return err
	})
	return keys, next, err
}
