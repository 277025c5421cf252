package replicas

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

var failovers = flag.Int("failovers", 0, "how many planned failovers to make, and how many kills of the master")

const (
	replicas  = 2
	customers = 16
	patience  = 2 * time.Minute // is reached only by a hang
)

func TestFailoversRunNoKeyTwice(t *testing.T) {
	if *failovers == 0 {
		t.Skip("make failover-test runs it")
	}
	for _, build := range []testserver.Build{testserver.SystemRedis, testserver.CurrentRedis} {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			group := build.StartSentinel(t, replicas)
			connect := func() redis.UniversalClient {
				return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testserver.SentinelMaster, SentinelAddrs: group.Addrs})
			}
			if liveThrough(t, connect, *failovers, fault{"planned failover", group.FailOver}, fault{"kill", group.KillMaster}) == 0 {
				t.Error("no key ran twice with NoReplicas either, so these failovers prove nothing")
			}
		})
	}
}

func TestForcedClusterFailoversRunNoKeyTwice(t *testing.T) {
	if *failovers == 0 {
		t.Skip("make failover-test runs it")
	}
	for _, build := range []testserver.Build{testserver.SystemRedis, testserver.CurrentRedis} {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			// Masters vote on one shard only once in twice this time.
			cluster := build.StartCluster(t, "--cluster-node-timeout", "5000")
			keys := []string{"b", "c", "a"} // one of each master
			for _, key := range keys {
				cluster.AddReplica(key)
			}
			connect := func() redis.UniversalClient {
				return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs})
			}
			turn := 0
			liveThrough(t, connect, min(*failovers, 6), fault{"forced failover", func() {
				cluster.ForceFailover(keys[turn%len(keys)])
				turn++
			}})
		})
	}
}

type fault struct {
	name string
	make func()
}

// liveThrough takes two services under load through the same faults. The one without
// options must run no key twice. It returns how many the one with NoReplicas did.
func liveThrough(t *testing.T, connect func() redis.UniversalClient, rounds int, faults ...fault) (twice int) {
	careful, hasty := newPair(t, connect, "careful", 0), newPair(t, connect, "hasty", redisstore.NoReplicas)
	for round := range rounds {
		for _, fault := range faults {
			stopCareful, stopHasty := careful.load(t), hasty.load(t)
			fault.make()
			with, without := stopCareful(), stopHasty()
			t.Logf("%s %d: by default %v; with NoReplicas, %v", fault.name, round+1, with, without)
			if with.twice > 0 {
				t.Errorf("%s %d ran %d keys twice", fault.name, round+1, with.twice)
			}
		}
	}
	// A later failover must not lose what an earlier one kept.
	with, without := careful.retry(t, careful.keys), hasty.retry(t, hasty.keys)
	t.Logf("in all: by default %v; with NoReplicas, %v", with, without)
	if with.twice > 0 {
		t.Errorf("%d keys ran twice", with.twice)
	}
	return without.twice
}

// A pair is a service with two instances. One takes first requests, the other their retries.
type pair struct {
	name          string
	first, second instance
	ledger        ledger
	sent          atomic.Int64
	keys          []string
}

func newPair(t *testing.T, connect func() redis.UniversalClient, name string, replicas int) *pair {
	s := &pair{name: name}
	for _, i := range []*instance{&s.first, &s.second} {
		*i = newInstance(t, connect(), replicas, func(key string) { s.ledger.of(key).Add(1) })
	}
	return s
}

type tally struct{ ran, twice int }

func (t tally) String() string { return fmt.Sprintf("%d of %d keys ran twice", t.twice, t.ran) }

// load sends new keys at a steady rate, and returns once they are being served.
// stop waits until they are served again, and then retries each of them.
func (s *pair) load(t *testing.T) (stop func() tally) {
	ctx, cancel := context.WithCancel(t.Context())
	var (
		all     sync.WaitGroup
		created atomic.Int64
		keys    [customers][]string
	)
	for i := range customers {
		all.Go(func() {
			for pace := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-pace {
				key := fmt.Sprint(s.name, "-", s.sent.Add(1))
				keys[i] = append(keys[i], key)
				if s.first.post(key) == http.StatusCreated {
					created.Add(1)
				}
			}
		})
	}
	served := func() {
		enough := created.Load() + 4*customers
		if !testwait.Until(func() bool { return created.Load() >= enough }) {
			t.Fatalf("the %s service takes no new keys", s.name)
		}
	}
	served()
	return func() tally {
		served()
		cancel()
		all.Wait()
		sent := slices.Concat(keys[:]...)
		s.keys = append(s.keys, sent...)
		return s.retry(t, sent)
	}
}

// retry sends each key to the second instance until it gets an answer from the
// store. A 409 is one: the owner of the claim may have had a 503.
func (s *pair) retry(t *testing.T, keys []string) (total tally) {
	var all sync.WaitGroup
	for part := range slices.Chunk(keys, len(keys)/customers+1) {
		all.Go(func() {
			for _, key := range part {
				var status int
				testwait.Until(func() bool { status = s.second.post(key); return status != http.StatusServiceUnavailable })
				if status != http.StatusCreated && status != http.StatusConflict {
					t.Errorf("the retry of %s got %d", key, status)
					return
				}
			}
		})
	}
	all.Wait()
	for _, key := range keys {
		runs := s.ledger.of(key).Load()
		if runs > 0 {
			total.ran++
		}
		if runs > 1 {
			total.twice++
		}
	}
	return total
}
