package idempotency_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

var proceed = idempotency.Policy{OnStoreFailure: idempotency.ProceedOnStoreFailure}

func TestEachOutageIsOneLogLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		for _, key := range []string{"secret-1", "secret-2"} {
			store.fail()
			s.post(key)
			time.Sleep(time.Hour)
			s.post(key)
			store.heal()
			s.post(key)
			time.Sleep(time.Hour)
		}
		s.expect(2, "store_unavailable", "store_unavailable", "stored", "store_unavailable", "store_unavailable", "stored")
		s.expectLog("the store is down", "the store is down")
		if strings.Contains(s.log.String(), "secret") {
			t.Errorf("the log has a key:\n%s", &s.log)
		}
	})
}

func TestAClaimThatLandsAfterItsTimeoutIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		store.delay("claim", time.Minute)
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		start := time.Now()
		if s.post("k"); time.Since(start) != 2*time.Second {
			t.Errorf("the answer came after %v", time.Since(start))
		}
		store.heal()
		time.Sleep(59 * time.Second)
		s.post("k")
		s.expect(1, "store_unavailable", "stored")
	})
}

func TestAHungStoreHoldsABoundedNumberOfCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		var held atomic.Int32
		hang := make(chan struct{})
		store.on(func(string) error {
			held.Add(1)
			<-hang
			return errDown
		})
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		for i := range 3000 {
			s.post(fmt.Sprint(i))
		}
		if got := held.Load(); got > 1100 {
			t.Errorf("the store holds %d calls", got)
		}
		store.heal()
		close(hang)
		synctest.Wait()
		if w := s.post("k"); w.Code != http.StatusCreated {
			t.Errorf("after the store's recovery, got %d", w.Code)
		}
	})
}

func TestAStoreThatPanicsIsAStoreThatFails(t *testing.T) {
	store := newFaultyStore(t)
	store.on(func(string) error { panic("a bug") })
	s := newService(t, idempotency.Config{Store: store}, proceed, created)
	s.post("k")
	s.expect(1, "proceeded")
	s.expectLog("a bug")
}

// failsDuringTheHandler returns a service whose store fails in each first run.
func failsDuringTheHandler(t *testing.T, policy idempotency.Policy, body []byte) (*service, *faultyStore) {
	store := newFaultyStore(t)
	return newService(t, idempotency.Config{Store: store}, policy, func(w http.ResponseWriter, _ *http.Request) {
		store.on(func(verb string) error { return map[string]error{"complete": errDown}[verb] })
		_, _ = w.Write(body)
	}), store
}

func TestARecordIsStoredLate(t *testing.T) {
	for name, recovery := range map[string]func(*service){
		"in the background": func(*service) { time.Sleep(time.Second) },
		"by its retry":      func(s *service) { s.post("k") },
		"by Close": func(s *service) {
			if err := s.guard.Close(); err != nil {
				s.t.Error(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, store := failsDuringTheHandler(t, proceed, []byte("charged"))
				if w := s.post("k"); w.Body.String() != "charged" {
					t.Errorf("got %d %q", w.Code, w.Body)
				}
				time.Sleep(time.Hour + time.Millisecond)
				s.post("k") // the handler is known to have run, so proceed does not apply
				s.expect(1, "deferred", "store_unavailable")
				store.heal()
				recovery(s)
				other := newService(t, idempotency.Config{Store: store}, proceed, created)
				other.post("k")
				other.expect(0, "replayed")
				s.expectLog("store is failing")
			})
		})
	}
}

func TestResponsesPast64MiBAreDroppedOnlyAfterALeaseOfFailuresAtScale(t *testing.T) {
	atScale(t)
	for outage, replays := range map[time.Duration]int{25 * time.Second: 70, time.Minute: 63} {
		synctest.Test(t, func(t *testing.T) {
			s, store := failsDuringTheHandler(t, idempotency.Policy{}, make([]byte, 1<<20))
			for i := range 70 {
				s.post(fmt.Sprint(i))
			}
			time.Sleep(outage)
			store.heal()
			time.Sleep(time.Second)
			statuses := map[int]int{}
			for i := range 70 {
				statuses[s.post(fmt.Sprint(i)).Code]++
			}
			if s.runs.Load() != 70 || statuses[http.StatusOK] != replays || statuses[http.StatusConflict] != 70-replays {
				t.Errorf("after %v and %d runs, the retries got %v", outage, s.runs.Load(), statuses)
			}
			s.expectLog([]string{"store is failing", "a response was dropped"}[:min(1+70-replays, 2)]...)
		})
	}
}

func TestCloseCountsTheRecordsThatAreLost(t *testing.T) {
	s, _ := failsDuringTheHandler(t, idempotency.Policy{}, nil)
	s.post("a")
	s.post("b")
	if err := s.guard.Close(); err == nil || !strings.Contains(err.Error(), " 2 of its records") {
		t.Errorf("Close returned %v", err)
	}
	s.post("c")
	s.expectLog("store is failing", "a record was dropped")
}

func TestForgetReachesARecordThatIsNotYetStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, store := failsDuringTheHandler(t, idempotency.Policy{}, nil)
		s.post("k")
		synctest.Wait()
		if err := s.guard.Forget(context.Background(), idempotency.Anonymous, "k", ""); err != nil {
			t.Fatal(err)
		}
		store.heal()
		time.Sleep(time.Minute)
		s.post("k")
		s.expect(2, "deferred", "deferred")
	})
}

func TestAHungCallHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		s.post("leaves a worker idle")
		store.delay("claim", time.Minute)
		hung := make(chan int)
		go func() { hung <- s.post("hangs").Code }()
		synctest.Wait()
		store.heal()
		start := time.Now()
		if w := s.post("follows"); w.Code != http.StatusCreated || time.Since(start) > 0 {
			t.Errorf("got %d after %v", w.Code, time.Since(start))
		}
		<-hung
		time.Sleep(time.Minute)
	})
}
