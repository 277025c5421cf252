package faults

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// The store serves one call at a time, also those whose callers have given up, as
// a narrow network or a busy server does. In the middle of a flood it slows down so
// far that only eight calls fit into a timeout.
func TestStoreThatSlowsToACrawlStillTakesEveryRecord(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const timeout, lease, crawl, window = 2 * time.Second, 30 * time.Second, 250 * time.Millisecond, time.Minute
		var (
			mu      sync.Mutex
			perCall = time.Millisecond
			free    time.Time                // when the store has served all that was sent
			claimed = map[string]time.Time{} // or last renewed, by key
			oldest  time.Duration            // that a lease has become
		)
		store := tapInto(memoryStore(t))
		store.around = func(v verb, key string, send func() error) error {
			mu.Lock()
			wait := max(time.Until(free), 0) + perCall
			free = time.Now().Add(wait)
			mu.Unlock()
			time.Sleep(wait)
			mu.Lock()
			defer mu.Unlock()
			since, held := claimed[key]
			if held && (v == renewals || v == completes) {
				oldest = max(oldest, time.Since(since))
			}
			if v == claims || held && v == renewals {
				claimed[key] = time.Now()
			} else if v == completes {
				delete(claimed, key)
			}
			return send()
		}
		setPace := func(d time.Duration) {
			mu.Lock()
			defer mu.Unlock()
			perCall = d
		}
		var runs atomic.Int64
		guard := newGuard(t, idempotency.Config{Store: store, StoreTimeout: timeout, Lease: lease})
		handler := api.Guarded(guard, func(w http.ResponseWriter, r *http.Request) {
			runs.Add(1)
			time.Sleep(time.Second)
			created(w, r)
		})
		stopRegulars := flood(t, handler, 30)
		time.Sleep(5 * time.Second)

		setPace(crawl)
		stopCrowd := flood(t, handler, 100)
		time.Sleep(window)
		before := runs.Load()
		time.Sleep(window)
		served, best := runs.Load()-before, int64(window/crawl/2)
		stopRegulars()
		stopCrowd()
		setPace(0)
		time.Sleep(time.Hour) // for all that is still on its way

		mu.Lock()
		defer mu.Unlock()
		if oldest > lease {
			t.Errorf("a claim went without renewal or record for %v", oldest)
		}
		if served < best*8/10 {
			t.Errorf("%d requests ran in a minute, and the store can take %d", served, best)
		}
	})
}

// The store has room for any number of calls, but how long each takes is up to chance, as on a
// starved host. That is no queue, and sending less does not shorten it.
func TestErraticStoreCostsNoRunningHandlerItsKeyAtScale(t *testing.T) {
	t.Parallel()
	const timeout, lease = 2 * time.Second, 30 * time.Second
	for name, c := range map[string]struct {
		handlers       int
		stall          time.Duration // before it turns erratic
		least, longest time.Duration
	}{
		"always in time":      {100, 0, timeout / 20, timeout * 9 / 10},
		"after a stall":       {100, 2 * timeout, timeout / 3, timeout * 9 / 10},
		"sometimes too late":  {100, 0, timeout / 4, timeout * 11 / 10},
		"under many handlers": {1500, 2 * timeout, timeout / 20, timeout * 9 / 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				var (
					mu      sync.Mutex
					random  = rand.New(rand.NewPCG(1, 1))
					turns   = time.Now().Add(lease)
					renewed = map[string]time.Time{}
					oldest  time.Duration // that a lease has become
				)
				store := tapInto(memoryStore(t))
				store.around = func(_ verb, key string, send func() error) error {
					mu.Lock()
					wait := time.Millisecond
					if time.Now().After(turns) {
						wait = max(time.Until(turns.Add(c.stall)), 0) + c.least + time.Duration(random.Int64N(int64(c.longest-c.least)))
					}
					mu.Unlock()
					time.Sleep(wait)
					mu.Lock()
					defer mu.Unlock()
					if since, held := renewed[key]; held {
						oldest = max(oldest, time.Since(since))
					}
					renewed[key] = time.Now()
					return send()
				}
				guard := newGuard(t, idempotency.Config{Store: store, StoreTimeout: timeout, Lease: lease})
				serveAll(t, guard, c.handlers, lease/3/time.Duration(c.handlers), 4*lease)
				time.Sleep(time.Hour) // for all that is still on its way
				mu.Lock()
				defer mu.Unlock()
				if len(renewed) != c.handlers || oldest >= lease {
					t.Errorf("of %d claims, one went without renewal for %v", len(renewed), oldest)
				}
			})
		})
	}
}

// A missCounter counts the renewals that expect another claim than the key holds.
type missCounter struct {
	idempotency.Store
	misses atomic.Int64
}

func (s *missCounter) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	found, renewed, err := s.Store.Renew(ctx, key, old, claim, lifetime)
	if !renewed {
		s.misses.Add(1)
	}
	return found, renewed, err
}

// More renewals come due than are sent to a store that hangs. It carries out those that were, in order.
func TestRenewalThatWasNeverSentCostsTheNextNoSecondCall(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const timeout, lease, handlers = 2 * time.Second, 30 * time.Second, 200
		counter, hangs := &missCounter{Store: memoryStore(t)}, time.Now().Add(lease/3)
		store := tapInto(counter)
		store.around = func(_ verb, _ string, send func() error) error {
			if since := time.Since(hangs); 0 <= since && since < 2*timeout {
				time.Sleep(2*timeout - since + since/1000)
			}
			return send()
		}
		guard := newGuard(t, idempotency.Config{Store: store, StoreTimeout: timeout, Lease: lease})
		serveAll(t, guard, handlers, 0, lease/2)
		if renewed, misses := store.succeeded(renewals), counter.misses.Load(); renewed < handlers || misses > 0 {
			t.Errorf("%d of %d renewals expected a claim that the store never got", misses, renewed)
		}
	})
}

// serveAll sends n requests some time apart, whose handlers each work for d, and awaits their answers.
func serveAll(t *testing.T, guard *idempotency.Guard, n int, apart, d time.Duration) {
	handler := api.Guarded(guard, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(d)
		created(w, r)
	})
	var clients sync.WaitGroup
	for i := range n {
		time.Sleep(apart)
		clients.Go(func() { direct(t, handler, request{key: strconv.Itoa(i)}).wantCreated(t) })
	}
	clients.Wait()
}
