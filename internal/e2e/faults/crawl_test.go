package faults

import (
	"net/http"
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
			lapsed  int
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
			if held && (v == renewals || v == completes) && time.Since(since) > lease {
				lapsed++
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

		if lapsed > 0 {
			t.Errorf("%d records and renewals came after their claims had lapsed", lapsed)
		}
		if served < best*8/10 {
			t.Errorf("%d requests ran in a minute, and the store can take %d", served, best)
		}
	})
}
