package idempotency_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

var atMostOnce = idempotency.Policy{Replay: idempotency.ReplayAll}

func (s *service) expectState(want idempotency.KeyState) {
	s.t.Helper()
	if info, err := s.guard.Inspect(s.t.Context(), idempotency.Anonymous, "k", ""); info.State != want || err != nil {
		s.t.Errorf("the key is %v (%v), want %v", info.State, err, want)
	}
}

// stall has a process claim the key "k" and call before. It then loses its store, as if
// it had died, until wake lets it answer 202.
func stall(t *testing.T, store *faultyStore, policy idempotency.Policy, before func(context.Context)) (s *service, wake func()) {
	own, woken := &faultyStore{Store: store.Store}, make(chan struct{})
	own.heal()
	s = newService(t, idempotency.Config{Store: own}, policy, func(w http.ResponseWriter, r *http.Request) {
		before(r.Context())
		own.fail()
		select {
		case <-woken:
		case <-t.Context().Done():
		}
		w.WriteHeader(http.StatusAccepted)
	})
	go s.post("k")
	synctest.Wait()
	return s, func() { own.heal(); close(woken); synctest.Wait() }
}

func nothing(context.Context) {}

func TestAFailedAttemptLeavesItsKeyUnfinishedIfThereIsAnythingToRemember(t *testing.T) {
	takeID := func(ctx context.Context) { _, _ = idempotency.ID(ctx) }
	takeStep := func(ctx context.Context) {
		_, _ = idempotency.Step(ctx, "a", func(context.Context) (int, error) { return 0, errWork })
	}
	for name, c := range map[string]struct {
		does      func(context.Context)
		status    int
		remembers bool
	}{
		"nothing":               {nothing, 500, false},
		"its ID":                {takeID, 500, true},
		"its ID and a redirect": {takeID, 308, false},
		"a step":                {takeStep, 500, true},
		"a step and a redirect": {takeStep, 307, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newService(t, idempotency.Config{}, idempotency.Policy{TTL: time.Hour}, func(w http.ResponseWriter, r *http.Request) {
					c.does(r.Context())
					w.WriteHeader(c.status)
				})
				s.post("k")
				time.Sleep(time.Hour - time.Second)
				if s.do(keyed("k", "corrected")); !c.remembers {
					s.expect(2, "released", "released")
					return
				}
				s.expectState(idempotency.KeyUnfinished)
				time.Sleep(time.Second)
				s.do(keyed("k", "corrected"))
				s.expect(2, "released", "key_reused", "released")
			})
		})
	}
}

func TestACrashLeavesTheKeyUnfinishedThroughFailedRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		stall(t, store, idempotency.Policy{}, nothing)
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, taking(0, 500))
		time.Sleep(30*time.Second - time.Millisecond)
		s.post("k")
		time.Sleep(time.Millisecond)
		s.expectState(idempotency.KeyUnfinished)
		s.do(keyed("k", "other"))
		s.post("k")
		s.do(keyed("k", "other"))
		s.expect(1, "request_in_flight", "key_reused", "released", "key_reused")
	})
}

func TestAKeptAttemptIsSpentByACrashUntilItsSlowOwnerAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		policy idempotency.Policy
		before func(context.Context)
	}{
		"replay: all": {atMostOnce, nothing},
		"Keep":        {idempotency.Policy{}, func(ctx context.Context) { _ = idempotency.Keep(ctx) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newFaultyStore(t)
				owner, wake := stall(t, store, c.policy, c.before)
				s := newService(t, idempotency.Config{Store: store}, c.policy, created)
				time.Sleep(time.Hour)
				s.post("k")
				s.expectState(idempotency.KeySpent)
				wake()
				s.post("k")
				s.expect(0, "response_unavailable", "replayed")
				owner.expect(1, "stored")
			})
		})
	}
}

func TestAtMostOnceTakesTwoCallsAndItsReplayOne(t *testing.T) {
	store, calls := newFaultyStore(t), ""
	store.on(func(verb string) error { calls += verb + " "; return nil })
	s := newService(t, idempotency.Config{Store: store}, atMostOnce, func(_ http.ResponseWriter, r *http.Request) {
		if err := idempotency.Keep(r.Context()); err != nil {
			t.Error(err)
		}
	})
	s.post("k")
	if s.post("k"); calls != "claim complete claim " {
		t.Errorf("the calls were %s", calls)
	}
}

func TestAKeepThatFailsStillKeepsTheAttempt(t *testing.T) {
	store := newFaultyStore(t)
	s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		store.fail()
		if err := idempotency.Keep(r.Context()); !errors.Is(err, idempotency.ErrStoreUnavailable) {
			t.Errorf("got %v", err)
		}
		store.heal()
		w.WriteHeader(http.StatusInternalServerError)
	})
	s.post("k")
	s.post("k")
	s.expect(1, "stored", "replayed")
}

func TestRetriesPauseForALeaseAfterAPanic(t *testing.T) {
	for value, pauses := range map[error]bool{errWork: true, http.ErrAbortHandler: false} {
		synctest.Test(t, func(t *testing.T) {
			var s *service
			s = newService(t, idempotency.Config{}, idempotency.Policy{}, func(http.ResponseWriter, *http.Request) {
				if s.runs.Load() == 1 {
					panic(value)
				}
			})
			func() {
				defer func() {
					if p, _ := recover().(error); !errors.Is(p, value) {
						t.Errorf("the panic came up as %v", p)
					}
				}()
				s.post("k")
			}()
			time.Sleep(10500 * time.Millisecond)
			w := s.post("k")
			if !pauses {
				s.expect(2, "released", "stored")
				return
			}
			if w.Code != http.StatusInternalServerError || w.Header().Get("Retry-After") != "20" {
				t.Errorf("got %d %v", w.Code, w.Header())
			}
			time.Sleep(20 * time.Second)
			s.do(keyed("k", "other"))
			s.post("k")
			s.expect(2, "released", "handler_failed", "key_reused", "stored")
		})
	}
}

func TestAnAnswerToABodyThatBrokeOffIsReleased(t *testing.T) {
	s := newService(t, idempotency.Config{}, idempotency.Policy{Fingerprint: idempotency.FingerprintNone, Replay: idempotency.ReplayAll}, func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	broken := keyed("k", "")
	broken.Body = io.NopCloser(io.MultiReader(strings.NewReader("bo"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	s.do(broken)
	s.post("k")
	s.expect(2, "released", "stored")
}

func TestARenewalBetweenLookAndTakeoverDefeatsTheTakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cut := newFaultyStore(t), newFaultyStore(t)
		cut.Store = store.Store
		owner := newService(t, idempotency.Config{Store: cut}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
			cut.fail()
			taking(time.Minute, 201)(w, r)
		})
		go owner.post("k")
		time.Sleep(31 * time.Second)
		store.on(func(verb string) error {
			if verb == "renew" {
				cut.heal()
				time.Sleep(1500 * time.Millisecond)
			}
			return nil
		})
		s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		s.post("k")
		time.Sleep(time.Minute)
		s.expect(0, "request_in_flight")
		owner.expect(1, "stored")
	})
}

// A forgetfulStore carries out each claim and swap, and then loses the reply if told to.
type forgetfulStore struct {
	idempotency.Store
	loses func() bool
}

func (s forgetfulStore) Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	found, claimed, err := s.Store.Claim(ctx, key, claim, lifetime)
	if claimed && s.loses() {
		return nil, false, errDown
	}
	return found, claimed, err
}

func (s forgetfulStore) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	found, renewed, err := s.Store.Renew(ctx, key, old, claim, lifetime)
	if renewed && s.loses() {
		return nil, false, errDown
	}
	return found, renewed, err
}

func TestAnOwnerGoesOnFromWhicheverOfItsClaimsTheKeyHolds(t *testing.T) {
	for _, fault := range []string{"replies are lost", "an earlier value returns", "the key is lost"} {
		for status, want := range map[int]string{201: "stored", 500: "released"} {
			synctest.Test(t, func(t *testing.T) {
				store, start := &listingStore{faultyStore: newFaultyStore(t)}, time.Now()
				rival := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
				loses := func() bool { return fault == "replies are lost" && time.Since(start) > 0 }
				owner := newService(t, idempotency.Config{Store: forgetfulStore{store, loses}}, idempotency.Policy{}, func(w http.ResponseWriter, _ *http.Request) {
					first := store.values()[0]
					failOver := func() {
						for key := range store.keys.Range {
							if fault != "replies are lost" {
								_ = store.Delete(t.Context(), key.(string))
							}
							if fault == "an earlier value returns" {
								_, _, _ = store.Claim(t.Context(), key.(string), []byte(first), 24*time.Hour)
							}
						}
					}
					time.Sleep(25 * time.Second)
					failOver()
					time.Sleep(50 * time.Second)
					rival.post("k")
					failOver()
					w.WriteHeader(status)
				})
				owner.post("k")
				owner.expect(1, want)
				rival.expect(0, "request_in_flight")
				owner.expectState(map[int]idempotency.KeyState{201: idempotency.KeyStored, 500: idempotency.KeyAbsent}[status])
			})
		}
	}
}

func TestAClaimOrTakeoverWhoseHandlerNeverStartsIsUndoneAfterAnyOutage(t *testing.T) {
	for _, before := range []idempotency.KeyState{idempotency.KeyAbsent, idempotency.KeyUnfinished} {
		synctest.Test(t, func(t *testing.T) {
			store, cut := newFaultyStore(t), newFaultyStore(t)
			cut.Store = store.Store
			other := newJourney(t, idempotency.Config{Store: store}, idempotency.Policy{}, "a", "b")
			if before == idempotency.KeyUnfinished {
				other.failing = "b"
				other.post("k")
			}
			lost := false
			loses := func() bool {
				if lost {
					return false
				}
				cut.fail()
				lost = true
				return true
			}
			s := newService(t, idempotency.Config{Store: forgetfulStore{cut, loses}}, atMostOnce, created)
			s.post("k")
			time.Sleep(10 * time.Minute)
			other.expectState(idempotency.KeySpent)
			cut.heal()
			time.Sleep(time.Second)
			other.expectState(before)
			other.failing = ""
			if other.post("k"); other.count("stored") != 1 || strings.Count(strings.Join(other.taken, ""), "a") != 1 {
				t.Errorf("the outcomes are %v, and the steps %v", other.outcomes, other.taken)
			}
			s.expect(0, "store_unavailable")
		})
	}
}

// A lateStore carries out each claim at once, and answers after a delay.
type lateStore struct {
	idempotency.Store
	delay time.Duration
}

func (s lateStore) Claim(ctx context.Context, key string, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	defer time.Sleep(s.delay)
	return s.Store.Claim(ctx, key, claim, lifetime)
}

func TestAHandlerNeverStartsOnALeaseThatMayHaveEnded(t *testing.T) {
	for _, rivalled := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			store := newFaultyStore(t)
			slow := newService(t, idempotency.Config{Store: lateStore{store, 1500 * time.Millisecond}, Lease: time.Second}, idempotency.Policy{}, created)
			rival := newService(t, idempotency.Config{Store: store, Lease: time.Second}, idempotency.Policy{}, taking(time.Second, 201))
			go slow.post("k")
			if time.Sleep(1200 * time.Millisecond); rivalled {
				rival.post("k")
				rival.expect(1, "stored")
				slow.expect(0, "store_unavailable")
				return
			}
			time.Sleep(time.Second)
			slow.expect(1, "stored")
		})
	}
}

func TestAnInnerGuardsTermsReachTheStoreBeforeItsHandlerStartsAtScale(t *testing.T) {
	atScale(t)
	synctest.Test(t, func(t *testing.T) {
		store, cut := newFaultyStore(t), newFaultyStore(t)
		cut.Store = store.Store
		s := newService(t, idempotency.Config{Store: cut}, idempotency.Policy{Replay: idempotency.ReplayAll, TTL: 48 * time.Hour}, func(http.ResponseWriter, *http.Request) {
			cut.fail()
			<-t.Context().Done()
		})
		s.guardAgain(idempotency.Anonymous, s.Handler)
		go s.post("k")
		time.Sleep(47 * time.Hour)
		retry := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created)
		retry.post("k")
		retry.expect(0, "response_unavailable")
	})
}

func TestUnderProceedAKeyThatIsSeenToBeUnfinishedNeverRunsUnguarded(t *testing.T) {
	for _, failing := range []string{"lookup", "renew"} {
		store := newFaultyStore(t)
		j := newJourney(t, idempotency.Config{Store: store}, proceed, "a")
		j.failing = "a"
		j.post("k")
		store.on(func(verb string) error { return map[string]error{failing: errDown}[verb] })
		j.post("k")
		j.expect(1, "released", "store_unavailable")
	}
}

func TestUnderProceedWhatNeedsTheStoreSaysThatItIsDown(t *testing.T) {
	store := newFaultyStore(t)
	store.fail()
	var s *service
	s = newService(t, idempotency.Config{Store: store}, proceed, func(_ http.ResponseWriter, r *http.Request) {
		_, stepErr := idempotency.StepOrRecover(r.Context(), "pay", work(s, 1, nil), func(context.Context, time.Time) (int, bool, error) { return 0, true, nil })
		if keepErr := idempotency.Keep(r.Context()); !errors.Is(stepErr, idempotency.ErrStoreUnavailable) || !errors.Is(keepErr, idempotency.ErrStoreUnavailable) {
			t.Errorf("got %v and %v", stepErr, keepErr)
		}
	})
	s.post("k")
	s.expect(1, "proceeded")
}

func TestUnfinishedKeysCountTowardsTheQuotaAndStillResume(t *testing.T) {
	j := newJourney(t, idempotency.Config{MaxSubjectBytes: 500}, idempotency.Policy{}, "a")
	j.failing = "a"
	for _, key := range []string{"1", "2", "3", "1"} {
		j.post(key)
	}
	j.expect(3, "released", "released", "quota_exceeded", "released")
}
