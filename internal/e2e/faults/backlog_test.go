package faults

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

func wantCount(t *testing.T, err error, n int) {
	t.Helper()
	if err == nil || !regexp.MustCompile(`\b`+strconv.Itoa(n)+`\b`).MatchString(err.Error()) {
		t.Errorf("Close returned %v, want an error that counts %d", err, n)
	}
}

// Every shard refuses records until Close. The one with most of the keys stays down.
func TestCloseTriesEveryRecordWhileAShardIsDown(t *testing.T) {
	t.Parallel()
	const requests, sound = 200, 2
	var (
		spy     = &keySpy{Store: storeAt(t, startRedis(t).Addr)}
		store   = tapInto(spy)
		closing atomic.Bool
		isSound sync.Map
		tried   sync.Map
	)
	store.around = func(v verb, key string, send func() error) error {
		if v == completes && closing.Load() {
			tried.Store(key, true)
		}
		if _, ok := isSound.Load(key); v == completes && (!ok || !closing.Load()) {
			return errDown
		}
		return send()
	}
	guard := newGuard(t, idempotency.Config{Store: store})
	handler := api.Guarded(guard, created)
	var keys [requests]string
	var firsts [requests]reply
	for i := range requests {
		firsts[i] = direct(t, handler, request{key: strconv.Itoa(i)}).wantCreated(t)
		if keys[i] = spy.last.Load().(string); i >= requests-sound {
			isSound.Store(keys[i], true)
		}
	}
	closing.Store(true)
	wantCount(t, guard.Close(), requests-sound)

	successor := api.Guarded(newGuard(t, idempotency.Config{Store: spy}), created)
	for i, key := range keys {
		if _, ok := tried.Load(key); !ok {
			t.Fatalf("Close did not try record %d of %d", i+1, requests)
		}
		if i >= requests-sound {
			direct(t, successor, request{key: strconv.Itoa(i)}).wantReplayOf(t, firsts[i])
		}
	}
}

func TestCloseCountsTheClaimsThatHandlersStillHold(t *testing.T) {
	onEachStore(t, func(t *testing.T, store idempotency.Store) {
		s := serve(t, idempotency.Config{Store: store})
		s.post(request{}).wantCreated(t)
		for i := range 3 {
			started, _ := s.holdNextRun(t, created)
			s.start(t.Context(), request{key: strconv.Itoa(i)})
			receive(t, started)
		}
		wantCount(t, s.guard.Close(), 3)
	})
}

func TestLongestDurationsDoNotOverflow(t *testing.T) {
	t.Parallel()
	const forever = math.MaxInt64
	for name, open := range map[string]func(*testing.T) idempotency.Store{
		"memory":   memoryStore,
		"redis":    func(t *testing.T) idempotency.Store { return storeAt(t, startRedis(t).Addr) },
		"postgres": func(t *testing.T) idempotency.Store { return startPostgres(t).newDatabase(t).store(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := open(t)
			var b backend
			serveOn := func(config idempotency.Config) http.Handler {
				config.Lease, config.StoreTimeout, config.DisconnectGrace = forever, forever, forever
				return newGuard(t, config).Middleware(idempotency.Policy{TTL: forever}, anonymous)(&b)
			}
			handler := serveOn(idempotency.Config{Store: store})
			started, resume := b.holdNextRun(t, created)
			first := aside(t, handler, request{})
			receive(t, started)
			direct(t, handler, request{}).wantRefusal(t, inFlight)

			asked := tapInto(store)
			waiting := aside(t, serveOn(idempotency.Config{Store: asked, Wait: forever}), request{})
			testwait.For(t, "the duplicate to wait", func() bool { return asked.succeeded(claims)+asked.succeeded(lookups) > 2 || len(waiting) > 0 })
			resume()
			own := receive(t, first).wantCreated(t)
			receive(t, waiting).wantReplayOf(t, own)
			direct(t, handler, request{}).wantReplayOf(t, own)

			// A late record counts its ttl from when the handler ended.
			failsOnce := tapInto(store)
			failsOnce.around = func(v verb, _ string, send func() error) error {
				if v == completes && failsOnce.failed(completes) == 0 {
					return errDown
				}
				return send()
			}
			late := direct(t, serveOn(idempotency.Config{Store: failsOnce}), request{key: "late"}).wantCreated(t)
			testwait.For(t, "the late record", func() bool { return failsOnce.succeeded(completes) > 0 })
			direct(t, handler, request{key: "late"}).wantReplayOf(t, late)
			b.wantRuns(t, 2)
		})
	}
}
