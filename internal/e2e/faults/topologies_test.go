package faults

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// wantEveryTransition takes a new key through release, record, replay and Forget.
func wantEveryTransition(t *testing.T, s *service, key string) {
	t.Helper()
	r := request{key: key}
	s.onNextRun(answers(http.StatusBadGateway))
	s.post(r).wantFresh(t, http.StatusBadGateway)
	first := s.post(r).wantCreated(t)
	s.post(r).wantReplayOf(t, first)
	must(t, s.guard.Forget(t.Context(), idempotency.Anonymous, key, ""))
}

func TestRedisWithPasswordAndTLS(t *testing.T) {
	t.Parallel()
	server, trust := testserver.StartRedisTLS(t, "--requirepass", "sesame")
	as := func(user, password string) *redis.Client {
		return dial(t, &redis.Options{Addr: server.Addr, Username: user, Password: password, TLSConfig: trust, DialTimeout: patience})
	}
	serveAs := func(user, password string) *service {
		return serve(t, idempotency.Config{Store: redisstore.New(as(user, password))})
	}
	t.Run("right password", func(t *testing.T) {
		s := serveAs("", "sesame")
		wantEveryTransition(t, s, "k")
		s.log.Want(t)
	})
	t.Run("user with the rights that the manual lists", func(t *testing.T) {
		rules := strings.Fields("on >secret ~idem:v1:* +get +set +del +pttl +pexpire +eval +evalsha +info +wait")
		admin := as("", "sesame")
		must(t, admin.ACLSetUser(t.Context(), "guard", rules...).Err())
		s := serveAs("guard", "secret")
		wantEveryTransition(t, s, "k")

		// A full Redis takes a record by other commands.
		started, resume := s.holdNextRun(t, created)
		running := s.start(t.Context(), request{})
		receive(t, started)
		must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
		resume()
		own := receive(t, running).wantCreated(t)
		s.post(request{}).wantReplayOf(t, own)
		s.log.Want(t)
	})
	for name, c := range map[string]struct{ password, cause string }{
		"wrong password": {"barley", "WRONGPASS"},
		"no password":    {"", "NOAUTH"},
	} {
		t.Run(name, func(t *testing.T) {
			s := serveAs("", c.password)
			s.post(request{}).wantRefusal(t, unavailable)
			s.wantRuns(t, 0)
			s.log.Want(t, c.cause)
		})
	}
}

func TestRedisThatRefusesWritesReplaysAndRunsNothing(t *testing.T) {
	t.Parallel()
	// This master never answers, so a server that follows it keeps its data.
	master := startRedis(t)
	master.Pause()
	host, port, _ := strings.Cut(master.Addr, ":")
	for refusal, c := range map[string]struct{ begin, end []any }{
		"READONLY":   {[]any{"replicaof", host, port}, []any{"replicaof", "no", "one"}},
		"NOREPLICAS": {[]any{"config", "set", "min-replicas-to-write", 1}, []any{"config", "set", "min-replicas-to-write", 0}},
	} {
		t.Run(refusal, func(t *testing.T) {
			s, db := serveRedis(t, idempotency.Config{})
			stored := s.post(request{key: "stored"}).wantCreated(t)
			started, resume := s.holdNextRun(t, created)
			running := s.start(t.Context(), request{key: "running"})
			receive(t, started)

			must(t, db.admin.Do(t.Context(), c.begin...).Err())
			s.post(request{}).wantRefusal(t, unavailable)
			s.post(request{key: "stored"}).wantReplayOf(t, stored)
			resume()
			own := receive(t, running).wantCreated(t)
			s.wantRuns(t, 2)
			s.log.Want(t, refusal)

			must(t, db.admin.Do(t.Context(), c.end...).Err())
			s.post(request{key: "running"}).wantReplayOf(t, own)
			s.post(request{}).wantCreated(t)
		})
	}
}

func TestServiceResumesAfterASentinelFailover(t *testing.T) {
	t.Parallel()
	group := testserver.StartSentinel(t)
	store := redisstore.New(closing(t, redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: testserver.SentinelMaster, SentinelAddrs: group.Addrs, ReadTimeout: patience,
	})))
	s := serve(t, idempotency.Config{Store: store, StoreTimeout: 2 * shortLease})
	stored := s.post(request{key: "stored"}).wantCreated(t)
	started, resume := s.holdNextRun(t, created)
	running := s.start(t.Context(), request{key: "running"})
	receive(t, started)
	group.Replicate()

	group.Master.Kill()
	resume()
	s.post(request{}).wantRefusal(t, unavailable)
	own := receive(t, running).wantCreated(t)
	s.wantRuns(t, 2)
	group.AllowFailover()

	s.retry(t, request{}, unavailable, inFlight).wantCreated(t)
	s.retry(t, request{key: "stored"}, unavailable).wantReplayOf(t, stored)
	s.retry(t, request{key: "running"}, unavailable).wantReplayOf(t, own)
	s.wantRuns(t, 3)
	wantEveryTransition(t, s, "after")
}

func serveCluster(t *testing.T, config idempotency.Config) (*service, *testserver.Cluster, *keySpy) {
	cluster := testserver.StartCluster(t)
	spy := &keySpy{Store: redisstore.New(closing(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs, ReadTimeout: patience,
	})))}
	config.Store = spy
	return serve(t, config), cluster, spy
}

func TestClusterServesAKeyWhoseSlotMoves(t *testing.T) {
	t.Parallel()
	s, cluster, spy := serveCluster(t, idempotency.Config{})
	owners := map[*testserver.Redis]bool{}
	for i := range 20 {
		wantEveryTransition(t, s, strconv.Itoa(i))
		owners[cluster.Owner(spy.last.Load().(string))] = true
	}
	if len(owners) != len(cluster.Nodes) {
		t.Errorf("the keys are on %d of %d masters", len(owners), len(cluster.Nodes))
	}

	wantEveryTransition(t, s, "k")
	key := spy.last.Load().(string)
	forget := func() { must(t, s.guard.Forget(t.Context(), idempotency.Anonymous, "k", "")) }

	t.Run("new key", func(t *testing.T) {
		move := cluster.StartMove(key)
		wantEveryTransition(t, s, "k")
		move.Finish()
		wantEveryTransition(t, s, "k")
	})
	t.Run("stored key", func(t *testing.T) {
		defer forget()
		first := s.post(request{}).wantCreated(t)
		move := cluster.StartMove(key)
		for _, step := range []func(){func() {}, move.MigrateKeys, move.Finish} {
			step()
			s.post(request{}).wantReplayOf(t, first)
		}
	})
	for steps, name := range []string{"before it is carried over", "after it is carried over", "after the move"} {
		t.Run("running key ends "+name, func(t *testing.T) {
			defer forget()
			started, resume := s.holdNextRun(t, created)
			running := s.start(t.Context(), request{})
			receive(t, started)
			move := cluster.StartMove(key)
			rest := []func(){move.MigrateKeys, move.Finish}
			for _, step := range rest[:steps] {
				step()
			}
			s.post(request{}).wantRefusal(t, inFlight)
			resume()
			own := receive(t, running).wantCreated(t)
			for _, step := range rest[steps:] {
				step()
			}
			s.post(request{}).wantReplayOf(t, own)
		})
	}
	s.log.Want(t)
}

func TestClusterServesOtherKeysWhileAMasterHangs(t *testing.T) {
	t.Parallel()
	s, cluster, spy := serveCluster(t, idempotency.Config{StoreTimeout: shortLease})
	hung := cluster.Nodes[1]
	var lost string
	served := map[string]reply{}
	for i := range 12 {
		key := strconv.Itoa(i)
		first := s.retry(t, request{key: key}, unavailable, inFlight).wantCreated(t)
		if cluster.Owner(spy.last.Load().(string)) == hung {
			lost = key
		} else {
			served[key] = first
		}
	}

	hung.Pause()
	refused := s.start(t.Context(), request{key: lost})
	for key, first := range served {
		s.retry(t, request{key: key}, unavailable).wantReplayOf(t, first)
	}
	receive(t, refused).wantRefusal(t, unavailable)
	hung.Resume()
	if r := s.retry(t, request{key: lost}, unavailable); !r.replayed() {
		t.Errorf("want a replay once the master is back, got %v", r)
	}
	s.wantRuns(t, 12)
}

// A master that is gone sends no MOVED, and go-redis alone would go on asking it
// until its next periodic look at the cluster.
func TestServiceResumesAfterAClusterFailover(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testserver.Process){"dies": (*testserver.Process).Kill, "hangs": (*testserver.Process).Pause} {
		t.Run("master "+name, func(t *testing.T) {
			t.Parallel()
			cluster := testserver.StartCluster(t)
			spy := &keySpy{Store: redisstore.New(closing(t, redis.NewClusterClient(&redis.ClusterOptions{
				Addrs: cluster.Addrs, ReadTimeout: shortLease, ClusterStateReloadInterval: time.Hour,
			})))}
			s := serve(t, idempotency.Config{Store: spy, StoreTimeout: shortLease})
			first := s.retry(t, request{}, unavailable, inFlight).wantCreated(t)
			s.retry(t, request{}, unavailable).wantReplayOf(t, first)
			key := spy.last.Load().(string)
			promote := cluster.AddReplica(key)

			fail(cluster.Owner(key).Process)
			s.post(request{}).wantRefusal(t, unavailable)
			promote()
			s.retry(t, request{}, unavailable).wantReplayOf(t, first)
			s.wantRuns(t, 1)
		})
	}
}
