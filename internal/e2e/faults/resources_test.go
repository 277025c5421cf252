package faults

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// The tests of this file look at the whole process, so none runs in parallel.

// guardGoroutines counts the goroutines that run the guard or its Redis store.
func guardGoroutines(t *testing.T) (n int) {
	var stacks strings.Builder
	must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
	for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
		if strings.Contains(stack, "github.com/idemgen/idemgen/runtime") {
			n++
		}
	}
	return n
}

// filesIn lists the files in dir, and those removed from it that this process
// still has open, on a system that tells.
func filesIn(t *testing.T, dir string) []string {
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, descriptor := range descriptors {
		if file, _ := os.Readlink(descriptor); strings.HasPrefix(file, dir) {
			files = append(files, file)
		}
	}
	return files
}

// burst runs n requests at once, and returns when all are answered.
func burst(n int, send func(key string)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { send(strconv.Itoa(i)) })
	}
	group.Wait()
}

func TestNoGoroutineOrFileOutlivesClose(t *testing.T) {
	db, temporary := startRedis(t), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection would close forgotten files
	client := dial(t, &redis.Options{Addr: db.Addr})
	s := serve(t, idempotency.Config{Store: redisstore.New(client), StoreTimeout: shortLease, MaxRequestBytes: 2 << 20})

	large, tooLarge := strings.Repeat("x", 3<<19), strings.Repeat("x", 3<<20)
	s.onNextRun(func(http.ResponseWriter, *http.Request) { panic("with a body on disk") })
	s.post(request{key: "panics", body: large})
	s.post(request{key: "refused", body: tooLarge})
	burst(100, func(key string) { s.post(request{key: key}) })
	burst(4, func(string) { s.post(request{key: "large", body: large}) })

	// One handler loses its client and then its store, with its body on disk.
	started, resume := s.holdNextRun(t, created)
	ctx, hangUp := context.WithCancel(t.Context())
	s.start(ctx, request{body: large})
	receive(t, started)
	if runtime.GOOS == "linux" && len(filesIn(t, temporary)) == 0 || guardGoroutines(t) == 0 {
		t.Fatal("the test sees no file or goroutine of a running request")
	}
	hangUp()
	db.Pause()
	resume()
	burst(100, func(key string) { s.post(request{key: "outage-" + key}) })
	s.post(request{body: large}).wantRefusal(t, unavailable)

	// Close ends what the guard owns. Calls that hang in the client end with it.
	_ = s.guard.Close()
	must(t, client.Close())
	testwait.For(t, "the guard's goroutines to end", func() bool { return guardGoroutines(t) == 0 })
	if files := filesIn(t, temporary); len(files) > 0 {
		t.Errorf("files are left: %q", files)
	}
}

func TestHungStoreDoesNotPileUpWork(t *testing.T) {
	const waves, wave = 8, 400
	hang := func(t *testing.T, store idempotency.Store, limit int) {
		var b backend
		handler := api.Guarded(newGuard(t, idempotency.Config{Store: store, StoreTimeout: 100 * time.Millisecond}), b.ServeHTTP)
		for i := range waves {
			burst(wave, func(key string) {
				if r := direct(t, handler, request{key: strconv.Itoa(i) + "-" + key}); r.reason() != unavailable {
					t.Errorf("want 503, got %v", r)
				}
			})
		}
		testwait.For(t, "at most "+strconv.Itoa(limit)+" goroutines", func() bool { return guardGoroutines(t) <= limit })
		b.wantRuns(t, 0)
	}
	t.Run("redis", func(t *testing.T) {
		db := startRedis(t)
		db.Pause()
		hang(t, redisstore.New(dial(t, &redis.Options{Addr: db.Addr, ReadTimeout: -1, PoolSize: 20})), 150)
	})
	t.Run("store that ignores its context", func(t *testing.T) {
		hang(t, deafStore{until: t.Context().Done()}, 1024+2*wave)
	})
	testwait.For(t, "the guard's goroutines to end", func() bool { return guardGoroutines(t) == 0 })
}

var errDown = errors.New("the store is down")

// A deafStore answers no claim or release until it is told to.
type deafStore struct {
	idempotency.Store
	until <-chan struct{}
}

func (s deafStore) Claim(ctx context.Context, _ string, _ []byte, _ time.Duration) ([]byte, bool, error) {
	return nil, false, s.Release(ctx, "", nil)
}

func (s deafStore) Release(context.Context, string, []byte) error {
	<-s.until
	return errDown
}

// A watchedStore is a memory store that counts its calls and can be down. It
// keeps a weak pointer to the last record.
type watchedStore struct {
	*idempotency.MemoryStore
	calls  atomic.Int32
	down   atomic.Bool
	record atomic.Value
}

func (s *watchedStore) call(f func() error) error {
	if s.calls.Add(1); s.down.Load() {
		return errDown
	}
	return f()
}

func (s *watchedStore) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) (found []byte, renewed bool, err error) {
	err = s.call(func() (err error) {
		found, renewed, err = s.MemoryStore.Renew(ctx, key, old, claim, lifetime)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return found, renewed, nil
}

func (s *watchedStore) Release(ctx context.Context, key string, claim []byte) error {
	return s.call(func() error { return s.MemoryStore.Release(ctx, key, claim) })
}

func (s *watchedStore) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	record = bytes.Clone(record) // so that only the store has it
	s.record.Store(weak.Make(&record[0]))
	return s.call(func() error { return s.MemoryStore.Complete(ctx, key, claim, record, ttl) })
}

func (s *watchedStore) holdsLastRecord() bool {
	runtime.GC()
	return s.record.Load().(weak.Pointer[byte]).Value() != nil
}

// A goroutine that is left in the bubble fails the test by itself. A timer shows
// by its calls to the store, or by sweeping it.
func TestNoTimerOutlivesClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &watchedStore{MemoryStore: idempotency.NewMemoryStore(1 << 20)}
		guard := newGuard(t, idempotency.Config{Store: store, Lease: 30 * time.Second})
		handler := api.Guarded(guard, func(w http.ResponseWriter, r *http.Request) {
			n, _ := strconv.Atoi(r.Header.Get("Idempotency-Key"))
			time.Sleep(time.Duration(n) * time.Second)
			w.WriteHeader(200 + n%2*300)
		})
		time.AfterFunc(25*time.Second, func() { store.down.Store(true) })
		burst(50, func(key string) { direct(t, handler, request{key: key}) })
		if guard.Close() == nil {
			t.Error("Close reports no lost record")
		}
		store.down.Store(false)
		must(t, store.Complete(t.Context(), "last", []byte("claim"), make([]byte, 64), time.Second))
		store.Close()

		synctest.Wait() // for a renewal that began in the same instant
		calls := store.calls.Load()
		time.Sleep(48 * time.Hour)
		if after := store.calls.Load(); after != calls {
			t.Errorf("the store was called %d times after Close", after-calls)
		}
		if !store.holdsLastRecord() {
			t.Error("the store was swept after Close")
		}
	})
}

func TestExpiredKeyLeavesTheMemoryStoreUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &watchedStore{MemoryStore: idempotency.NewMemoryStore(1 << 20)}
		defer store.Close()
		handler := api.Guarded(newGuard(t, idempotency.Config{Store: store}), created)
		first := direct(t, handler, request{}).wantCreated(t)

		time.Sleep(24*time.Hour - time.Second)
		direct(t, handler, request{}).wantReplayOf(t, first)
		if !store.holdsLastRecord() {
			t.Fatal("the test cannot see the record")
		}
		time.Sleep(time.Minute)
		if store.holdsLastRecord() {
			t.Error("the record is still in memory a minute after its ttl")
		}
		direct(t, handler, request{body: `{"amount":7}`}).wantCreated(t)
	})
}
