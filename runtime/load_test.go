package idempotency_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/record"
)

// atScale starts a test whose name ends in AtScale. `make test` runs those without the
// race detector, for which goroutines and megabytes are dear; smaller crowds run under it.
func atScale(t *testing.T) {
	if t.Helper(); testing.Short() {
		t.Skip("simulates a crowd or a long time")
	}
}

// distant makes the store take latency for each call, and only so many calls at once.
func (s *faultyStore) distant(latency time.Duration, atOnce int) {
	pool := make(chan struct{}, atOnce)
	s.on(func(string) error {
		pool <- struct{}{}
		time.Sleep(latency)
		<-pool
		return nil
	})
}

// burst sends n requests at once, and waits for their answers.
func (s *service) burst(name string, n int) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { s.post(fmt.Sprint(name, i)) })
	}
	all.Wait()
}

// together starts n handlers, one every millisecond or two, and has them all answer with
// body at one moment, after calling first. It returns then, with a function that waits for the answers.
func together(t *testing.T, store idempotency.Store, n int, body []byte, first ...func()) (s *service, wait func()) {
	finish := make(chan struct{})
	s = newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.Header.Get("Idempotency-Key"), "crowd") {
			<-finish
			_, _ = w.Write(body)
		}
	})
	var all sync.WaitGroup
	for i := range n {
		time.Sleep(time.Millisecond * time.Duration(1+i%2))
		all.Go(func() { s.post(fmt.Sprint("crowd", i)) })
	}
	time.Sleep(time.Second)
	for _, f := range first {
		f()
	}
	close(finish)
	return s, all.Wait
}

// retryUntil has another instance send some of the crowd's keys each second while wait
// lasts, and once more after it. None may run.
func retryUntil(t *testing.T, store idempotency.Store, n int, wait func()) {
	other, done := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created), make(chan struct{})
	go func() { wait(); close(done) }()
	for last := false; !last; {
		select {
		case <-done:
			last = true
		case <-time.After(time.Second):
		}
		for i := 0; i < n; i += n / 50 {
			other.post(fmt.Sprint("crowd", n-1-i))
		}
	}
	if other.runs.Load() > 0 || other.count("response_unavailable") > 0 {
		t.Errorf("%d retries ran, and %d found no response", other.runs.Load(), other.count("response_unavailable"))
	}
}

func TestHandlersThatFinishTogetherOnADistantStoreLoseNoRecordAtScale(t *testing.T) {
	atScale(t)
	synctest.Test(t, func(t *testing.T) {
		const crowd = 10_000
		store := newFaultyStore(t)
		store.distant(100*time.Millisecond, 128)
		s, wait := together(t, store, crowd, []byte("created"))
		if retryUntil(t, store.Store, crowd, wait); s.count("stored") != crowd {
			t.Errorf("%d were stored, %d deferred and %d refused", s.count("stored"), s.count("deferred"), s.count("store_unavailable"))
		}
	})
}

func TestRecordsThatWaitedOutAnOutageReachADistantStoreWithinTheirLeasesAtScale(t *testing.T) {
	atScale(t)
	synctest.Test(t, func(t *testing.T) {
		const crowd = 4000
		store := newFaultyStore(t)
		s, wait := together(t, store, crowd, []byte("created"), store.fail)
		wait()
		time.Sleep(5 * time.Second)
		store.distant(300*time.Millisecond, 128)
		retryUntil(t, store.Store, crowd, func() { time.Sleep(time.Minute) })
		if err := s.guard.Close(); err != nil {
			t.Error(err)
		}
	})
}

// A narrowStore carries only so many bytes of records a second.
type narrowStore struct {
	idempotency.Store
	link chan struct{}
	rate time.Duration
	sent *atomic.Int64 // bytes
}

func newNarrowStore(store idempotency.Store, rate time.Duration) narrowStore {
	return narrowStore{store, make(chan struct{}, 1), rate, new(atomic.Int64)}
}

func (s narrowStore) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	s.sent.Add(int64(len(record)))
	s.link <- struct{}{}
	time.Sleep(time.Duration(len(record)) * time.Second / s.rate)
	<-s.link
	return s.Store.Complete(ctx, key, claim, record, ttl)
}

func TestLargeResponsesThatFinishTogetherWaitTheirTurnAndKeepTheirKeysAtScale(t *testing.T) {
	atScale(t)
	for rate, refusesNone := range map[time.Duration]bool{40 << 20: true, 3 << 20: false} { // the latter takes three leases
		synctest.Test(t, func(t *testing.T) {
			const crowd = 250
			store := newFaultyStore(t)
			narrow := newNarrowStore(store, rate)
			s, wait := together(t, narrow, crowd, make([]byte, 1<<20))
			var small sync.WaitGroup
			small.Go(func() {
				for i := range 600 {
					time.Sleep(20 * time.Millisecond)
					small.Go(func() { s.post(fmt.Sprint(i)) })
				}
			})
			retryUntil(t, store, crowd, wait)
			small.Wait()
			if sent := narrow.sent.Load() >> 20; sent != crowd {
				t.Errorf("at %d bytes a second, %d responses were sent %d times", rate, crowd, sent)
			}
			if refused := s.count("store_unavailable"); s.count("stored") != crowd+600-refused || (refused == 0) != refusesNone {
				t.Errorf("at %d bytes a second, %d were stored, %d deferred and %d refused", rate, s.count("stored"), s.count("deferred"), refused)
			}
		})
	}
}

func TestAKeyIsHeldWhileOnlyItsRecordFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, store := failsDuringTheHandler(t, idempotency.Policy{}, []byte("charged"))
		s.post("k")
		time.Sleep(10 * time.Minute)
		other := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		other.post("k")
		store.heal()
		time.Sleep(time.Second)
		other.post("k")
		other.expect(0, "request_in_flight", "replayed")
	})
}

// A shardedStore has three servers, of which the first takes longer.
type shardedStore struct {
	idempotency.Store
	slower time.Duration
	pool   chan struct{}
}

func (shardedStore) Shard(key string) string { return fmt.Sprint(key[len(key)-2] % 3) }

func (s shardedStore) Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	if time.Sleep(time.Millisecond); s.Shard(key) == "0" {
		s.pool <- struct{}{}
		time.Sleep(s.slower)
		<-s.pool
	}
	return s.Store.Claim(ctx, key, claim, lifetime)
}

func TestASlowShardHoldsUpNoOtherAtScale(t *testing.T) {
	atScale(t)
	for _, slower := range []time.Duration{100 * time.Millisecond, 500 * time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			store := shardedStore{Store: newFaultyStore(t), slower: slower, pool: make(chan struct{}, 20)}
			s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
			var all sync.WaitGroup
			var unnoticed, sound atomic.Int32
			for i := range 6000 {
				time.Sleep(time.Millisecond / 2)
				all.Go(func() {
					key, start := fmt.Sprint(i), time.Now()
					w := s.post(key)
					if store.Shard(record.RequestKey("test", idempotency.Anonymous, "", key)) == "0" {
						return
					}
					if sound.Add(1); w.Code == http.StatusCreated && time.Since(start) == time.Millisecond {
						unnoticed.Add(1)
					}
				})
			}
			if all.Wait(); unnoticed.Load() != sound.Load() {
				t.Errorf("with a shard that is %v slower, %d of the others' %d keys were served at once", slower, unnoticed.Load(), sound.Load())
			}
			time.Sleep(time.Hour)
		})
	}
}

func TestABurstIsTakenAsWellAfterAHangAsBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		store.distant(100*time.Millisecond, 640)
		s.burst("before", 2000)
		store.distant(3*time.Second, 1000)
		s.burst("during", 200)
		store.distant(100*time.Millisecond, 640)
		for i := range 15 {
			time.Sleep(time.Second)
			s.post(fmt.Sprint(i))
		}
		earlier := s.count("stored")
		if s.burst("after", 2000); earlier < 2000 || s.count("stored") != earlier+2000 {
			t.Errorf("%d were stored before the second burst, and %d after it", earlier, s.count("stored"))
		}
	})
}

func TestCloseEndsWithinAFewTimeoutsOnAHungStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		s, wait := together(t, store, 2000, nil, store.fail)
		wait()
		store.on(func(string) error { time.Sleep(2100 * time.Millisecond); return errDown })
		time.Sleep(time.Second)
		start := time.Now()
		if err := s.guard.Close(); time.Since(start) > 3*2*time.Second || !strings.Contains(fmt.Sprint(err), " 2000 of its records") {
			t.Errorf("after %v, Close returned %v", time.Since(start), err)
		}
		time.Sleep(time.Hour)
	})
}

func TestAStoreThatMovesAwayUnderSteadyLoadRefusesNoOneAtScale(t *testing.T) {
	atScale(t)
	for _, distance := range []time.Duration{120 * time.Millisecond, 150 * time.Millisecond, 200 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			store := newFaultyStore(t)
			store.distant(time.Millisecond, 1<<20)
			s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
			var all sync.WaitGroup
			for i := range 2500 {
				if time.Sleep(4 * time.Millisecond); i == 500 {
					store.distant(distance, 1<<20)
				}
				all.Go(func() { s.post(fmt.Sprint(i)) })
			}
			if all.Wait(); s.count("stored") != 2500 {
				t.Errorf("from %v away, %d were refused", distance, s.count("store_unavailable"))
			}
		})
	}
}

func TestAStoreThatPausesUnderLargeResponsesLosesNoneAtScale(t *testing.T) {
	atScale(t)
	synctest.Test(t, func(t *testing.T) {
		const crowd = 250
		store := newFaultyStore(t)
		s, wait := together(t, newNarrowStore(store, 40<<20), crowd, make([]byte, 1<<20), func() {
			resumes := time.Now().Add(5 * time.Second)
			store.on(func(string) error { time.Sleep(time.Until(resumes)); return nil })
		})
		wait()
		retryUntil(t, store, crowd, func() { time.Sleep(time.Minute) })
		if s.count("deferred") < 100 {
			t.Errorf("only %d records were deferred", s.count("deferred"))
		}
	})
}
