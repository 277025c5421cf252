package faults

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/e2e/faults/node"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// shortLease is for tests that wait for one to pass. A live process has two
// thirds of it to renew its claim, however busy the machine.
const shortLease = 3 * time.Second

type nodeSettings struct {
	Redis, Postgres string // an address, or a URL
	Backend         endpoint
	Lease           time.Duration

	// With a Bank, the node pays there and needs no Backend.
	Bank        endpoint
	BankTimeout time.Duration
}

// newNode returns the handler of a server process. It hands each run to the
// test's backend, which so counts the runs of all processes and survives them.
func newNode(s nodeSettings) (http.Handler, error) {
	backend, err := url.Parse(string(s.Backend))
	if err != nil {
		return nil, err
	}
	store, err := s.openStore()
	if err != nil {
		return nil, err
	}
	guard, err := idempotency.New(idempotency.Config{Prefix: "faults", Store: store, Lease: s.Lease, StoreTimeout: patience})
	if err != nil {
		return nil, err
	}
	if s.Bank != "" {
		return api.Guarded(guard, pays(s.Bank, cmp.Or(s.BankTimeout, patience))), nil
	}
	proxy := httputil.NewSingleHostReverseProxy(backend)
	return api.Guarded(guard, keptAsAsked(func(w http.ResponseWriter, r *http.Request) {
		proxy.ServeHTTP(w, r.WithContext(context.WithoutCancel(r.Context())))
	})), nil
}

func (s nodeSettings) openStore() (idempotency.Store, error) {
	if s.Postgres == "" {
		return redisstore.New(redis.NewClient(&redis.Options{Addr: s.Redis, ReadTimeout: patience})), nil
	}
	pool, err := pgxpool.New(context.Background(), s.Postgres)
	if err != nil {
		return nil, err
	}
	return pgstore.New(pool), nil
}

// A deployment is one backend and one store, behind any number of processes.
type deployment struct {
	backend
	db       database // if deploy made it
	settings nodeSettings
}

func deploy(t *testing.T, lease time.Duration) *deployment {
	d := &deployment{db: startRedis(t)}
	d.settings = nodeSettings{Redis: d.db.Addr, Backend: listen(t, d), Lease: lease}
	return d
}

func (d *deployment) startNode(t *testing.T) (*node.Node, endpoint) {
	n := node.Start(t, d.settings)
	return n, endpoint("http://" + n.Addr)
}

func TestSimultaneousCopiesRunOnce(t *testing.T) {
	t.Parallel()
	t.Run("three processes on redis", func(t *testing.T) {
		d := deploy(t, time.Hour)
		var servers [3]endpoint
		for i := range servers {
			_, servers[i] = d.startNode(t)
		}
		stampede(t, &d.backend, servers[:]...)
	})
	t.Run("memory", func(t *testing.T) {
		s := serve(t, idempotency.Config{})
		stampede(t, &s.backend, s.endpoint)
	})
}

// stampede sends 500 copies of a request. The handler ends when half of them
// have their answers, so that the rest race with its record.
func stampede(t *testing.T, b *backend, servers ...endpoint) {
	const copies = 500
	_, resume := b.holdNextRun(t, created)
	replies, gun := make(chan reply, copies), make(chan struct{})
	for i := range copies {
		go func() {
			<-gun
			replies <- servers[i%len(servers)].post(request{})
		}()
	}
	close(gun)
	var own, replays []reply
	for i := range copies {
		if i == copies/2 {
			resume()
		}
		switch r := receive(t, replies); {
		case r.replayed():
			replays = append(replays, r)
		case r.reason() == "":
			own = append(own, r.wantCreated(t))
		default:
			r.wantRefusal(t, inFlight)
		}
	}
	if len(own) != 1 {
		t.Fatalf("%d copies got a response of their own, want 1", len(own))
	}
	for _, server := range servers {
		replays = append(replays, server.post(request{}))
	}
	for _, r := range replays {
		r.wantReplayOf(t, own[0])
	}
	b.wantRuns(t, 1)
}

func TestKilledProcessBlocksItsKeyForOneLease(t *testing.T) {
	t.Parallel()
	d := deploy(t, shortLease)
	victim, first := d.startNode(t)
	_, second := d.startNode(t)
	started, _ := d.holdNextRun(t, created)
	sent := time.Now()
	lost := first.start(t.Context(), request{})
	receive(t, started)
	second.post(request{}).wantRefusal(t, inFlight)
	key := d.db.onlyKey(t)
	claim := d.db.admin.Get(t.Context(), key).Val()
	testwait.For(t, "a renewal", func() bool { return d.db.admin.Get(t.Context(), key).Val() != claim })

	victim.Kill()
	if r := receive(t, lost); r.err == nil {
		t.Fatalf("a killed process answered %v", r)
	}
	if left := d.db.admin.PTTL(t.Context(), key).Val(); left < ttl-patience || left > shortLease+ttl {
		t.Errorf("the claim has %v to live, want the ttl and at most %v", left, shortLease)
	}
	retried := second.retry(t, request{}, inFlight).wantCreated(t)
	if waited := time.Since(sent); waited < shortLease {
		t.Errorf("the retry ran after %v, within the lease of %v", waited, shortLease)
	}
	second.post(request{}).wantReplayOf(t, retried)
	d.wantRuns(t, 2)
}

func TestPausedOwnerLeavesItsSuccessorsRecord(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"and succeeds": http.StatusAccepted, "and fails": http.StatusInternalServerError} {
		t.Run("owner wakes "+name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t, shortLease)
			sleeper, first := d.startNode(t)
			_, second := d.startNode(t)
			started, resume := d.holdNextRun(t, answers(status))
			late := first.start(t.Context(), request{})
			receive(t, started)

			sleeper.Pause()
			successor := second.retry(t, request{}, inFlight).wantCreated(t)
			ctx, key := t.Context(), d.db.onlyKey(t)
			record := d.db.admin.Get(ctx, key).Val()
			sleeper.Resume()
			resume()

			receive(t, late).wantFresh(t, status)
			if after := d.db.admin.Get(ctx, key).Val(); after != record {
				t.Errorf("the record changed from %q to %q", record, after)
			}
			wantFullTTL(t, d.db, key)
			first.post(request{}).wantReplayOf(t, successor)
			d.wantRuns(t, 2)
			if status < 300 {
				testwait.For(t, "the owner to log the second run", func() bool { return strings.Contains(sleeper.Output(), "run twice") })
			}
		})
	}
}

func wantFullTTL(t *testing.T, db database, key string) {
	t.Helper()
	if left := db.admin.PTTL(t.Context(), key).Val(); left < 23*time.Hour || left > 24*time.Hour {
		t.Errorf("the record has %v to live, want about 24h", left)
	}
}
