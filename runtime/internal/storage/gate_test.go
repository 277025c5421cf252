package storage

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const timeout = 2 * time.Second

func newGate() *gate { return &gate{timeout: timeout, lease: 15 * timeout, slack: timeout / 16} }

// pool returns the calls of a store with some connections, which it hands to a
// waiter at random or in order.
func pool(size int, latency time.Duration, random bool) func(int) {
	var mu sync.Mutex
	var waiters []chan struct{}
	draw := rand.New(rand.NewPCG(1, 1))
	return func(int) {
		turn := make(chan struct{})
		mu.Lock()
		if size--; size >= 0 {
			close(turn)
		} else {
			waiters = append(waiters, turn)
		}
		mu.Unlock()
		<-turn
		time.Sleep(latency)
		mu.Lock()
		defer mu.Unlock()
		if size++; len(waiters) > 0 {
			next := 0
			if random {
				next = draw.IntN(len(waiters))
			}
			close(waiters[next])
			waiters = slices.Delete(waiters, next, next+1)
		}
	}
}

// afterAHang returns the calls of a store that answers none of the first n.
func afterAHang(n int, latency time.Duration) func(int) {
	return func(call int) {
		if call < n {
			time.Sleep(timeout)
		} else {
			time.Sleep(latency)
		}
	}
}

func TestTheGateLetsInWhatAStoreCanAnswer(t *testing.T) {
	const seconds = 20
	for name, c := range map[string]struct {
		store          func(call int)
		offered, want  int // a second
		timeoutsAtMost int
	}{
		"a small pool":            {pool(4, 10*time.Millisecond, false), 1000, 390, 0},
		"a slow pool":             {pool(4, 50*time.Millisecond, false), 400, 78, 0},
		"a pool without order":    {pool(4, 10*time.Millisecond, true), 1000, 380, 80},
		"a store that is far":     {pool(1<<20, 700*time.Millisecond, false), 300, 270, 0},
		"a store that has hung":   {afterAHang(500, time.Millisecond), 100, 70, 70},
		"a far one that has hung": {afterAHang(500, 700*time.Millisecond), 100, 18, 70},
		"one of 3 shards hangs":   {func(call int) { time.Sleep([]time.Duration{time.Millisecond, time.Millisecond, timeout}[call%3]) }, 300, 190, 100 * seconds},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				g := newGate()
				var calls sync.WaitGroup
				var served, timeouts atomic.Int32
				for call := range c.offered * seconds {
					time.Sleep(time.Second / time.Duration(c.offered))
					calls.Go(func() {
						arrived := time.Now()
						pass, err := g.enter(t.Context(), Fresh, 1)
						if err != nil {
							return
						}
						if c.store(call); time.Since(arrived) >= timeout {
							timeouts.Add(1)
							g.leave(pass, timedOut)
						} else {
							served.Add(1)
							g.leave(pass, answered)
						}
					})
				}
				if calls.Wait(); int(served.Load()) < c.want*seconds || int(timeouts.Load()) > c.timeoutsAtMost {
					t.Errorf("%d a second were answered, and %d timed out", served.Load()/seconds, timeouts.Load())
				}
			})
		})
	}
}

func TestWaitingCallsStartInOrderOfTheirClass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate()
		var passes []*ticket
		for range int(headroom * firstLimit) {
			pass, _ := g.enter(t.Context(), Renewal, 1)
			passes = append(passes, pass)
		}
		started := make(chan Class, 3)
		for _, class := range []Class{Fresh, Finish, Renewal} {
			go func() {
				if _, err := g.enter(t.Context(), class, 1); err == nil {
					started <- class
				}
			}()
			synctest.Wait()
		}
		for _, pass := range passes {
			g.leave(pass, failed)
			synctest.Wait()
		}
		if got := []Class{<-started, <-started, <-started}; !slices.Equal(got, []Class{Renewal, Finish, Fresh}) {
			t.Errorf("the order is %v", got)
		}
	})
}

func TestSlowFirstCallsDoNotPassForTheStoresDistance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate()
		call := func(load int, took time.Duration) {
			g.running++
			g.leave(&ticket{started: time.Now().Add(-took), weight: 1, load: load}, answered)
		}
		call(1, time.Second) // it opened a connection
		for i := range 100 {
			call(50, time.Duration(1+i%4*30)*10*time.Millisecond)
		}
		if g.target() > 2*g.slack {
			t.Errorf("calls may take %v, although some take 10 ms under load", g.target())
		}
	})
}

func TestAFewSlowCallsShedNoNewWork(t *testing.T) {
	for _, apart := range []time.Duration{0, 100 * time.Millisecond, 200 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			g := newGate()
			for range 3 { // Each waits for an open transaction, say, and never ends here.
				_, _ = g.enter(t.Context(), Finish, 1)
				time.Sleep(apart)
			}
			time.Sleep(150 * time.Millisecond)
			start := time.Now()
			for i := range 10 {
				pass, err := g.enter(t.Context(), Fresh, 1)
				if err != nil {
					t.Fatalf("with slow calls %v apart, call %d: %v", apart, i, err)
				}
				time.Sleep(time.Millisecond)
				g.leave(pass, answered)
			}
			if took := time.Since(start); took > apart+10*time.Millisecond {
				t.Errorf("with slow calls %v apart, new work took %v", apart, took)
			}
		})
	}
}

func TestTheGatesOwnQueueDoesNotPassForTheStoresDistanceAtScale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, store := newGate(), pool(50, 10*time.Millisecond, false)
		var calls sync.WaitGroup
		var slow atomic.Int32
		for call := range 50_000 { // at twice the store's rate
			time.Sleep(100 * time.Microsecond)
			calls.Go(func() {
				if pass, err := g.enter(t.Context(), Fresh, 1); err == nil {
					if store(call); time.Since(pass.started) > 3*g.slack {
						slow.Add(1)
					}
					g.leave(pass, answered)
				}
			})
		}
		if calls.Wait(); slow.Load() > 0 {
			t.Errorf("%d calls queued for long inside the store", slow.Load())
		}
	})
}

func TestCallsThatAreAboutToGiveUpKeepNoBurstOut(t *testing.T) {
	for period := 400 * time.Millisecond; period <= 550*time.Millisecond; period += 25 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			const capacity, bursts = 640, 6 // a second
			g, store := newGate(), pool(capacity/10, 100*time.Millisecond, false)
			var calls sync.WaitGroup
			var served atomic.Int32
			for range bursts {
				for range 3 * capacity * period / time.Second {
					calls.Go(func() {
						if pass, err := g.enter(t.Context(), Fresh, 1); err == nil {
							store(0)
							served.Add(1)
							g.leave(pass, answered)
						}
					})
				}
				time.Sleep(period)
			}
			if got, best := served.Load(), int32(bursts*period*capacity/time.Second); got < best*9/10 {
				t.Errorf("with a burst every %v, %d calls were answered of the %d that the store could", period, got, best)
			}
			calls.Wait()
		})
	}
}
