package faults

import (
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
				handler := api.Guarded(guard, func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(4 * lease)
					created(w, r)
				})
				var clients sync.WaitGroup
				for i := range c.handlers {
					time.Sleep(lease / 3 / time.Duration(c.handlers))
					clients.Go(func() { direct(t, handler, request{key: strconv.Itoa(i)}) })
				}
				clients.Wait()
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
