package redisstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/runtime/redisstore"
	"github.com/idemgen/idemgen/runtime/storetest"
)

var claim, record = []byte("claim"), []byte("record")

// patience is reached only by a hang.
const patience = time.Minute

func start(t *testing.T) (*redisstore.Store, *redis.Client) {
	t.Parallel()
	client := dial(t, testserver.StartRedis(t))
	return redisstore.New(client), client
}

// dial returns a client with the defaults of go-redis, but one that outwaits a
// busy machine.
func dial(t *testing.T, server *testserver.Redis) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: patience}))
}

func closing[Client redis.UniversalClient](t *testing.T, client Client) Client {
	t.Cleanup(func() { client.Close() })
	return client
}

// grant gives the user guard the rights in rules, and no others.
func grant(t *testing.T, server *testserver.Redis, rules string) {
	args := []any{"acl", "setuser", "guard", "reset", "on", ">secret"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	must(t, dial(t, server).Do(t.Context(), args...).Err())
}

func dialAs(t *testing.T, server *testserver.Redis, rules string) *redis.Client {
	grant(t, server, rules)
	return closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "guard", Password: "secret", ReadTimeout: patience}))
}

// onBuilds runs test in parallel on each of builds.
func onBuilds(t *testing.T, test func(*testing.T, testserver.Build), builds ...testserver.Build) {
	t.Parallel()
	for _, build := range builds {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			test(t, build)
		})
	}
}

var everyBuild = []testserver.Build{testserver.Redis6, testserver.SystemRedis, testserver.CurrentRedis, testserver.Valkey}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func wantClaimed(t *testing.T, store *redisstore.Store, key string) {
	t.Helper()
	if found, claimed, err := store.Claim(t.Context(), key, claim, time.Hour); !claimed || err != nil {
		t.Errorf("claiming %s: got %q, %t, %v", key, found, claimed, err)
	}
}

func wantReplay(t *testing.T, store *redisstore.Store, key string) {
	t.Helper()
	if found, claimed, err := store.Claim(t.Context(), key, []byte("retry"), time.Hour); !bytes.Equal(found, record) || claimed || err != nil {
		t.Errorf("replaying %s: got %q, %t, %v", key, found, claimed, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pipelineHook calls itself before each of the store's round trips.
type pipelineHook func(context.Context, []redis.Cmder) error

func (pipelineHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if name := commands[0].Name(); name == "set" || name == "evalsha" || name == "eval" {
			if err := h(ctx, commands); err != nil {
				return err
			}
		}
		return next(ctx, commands)
	}
}

type wrapper struct{ redis.UniversalClient }

// The rights are those that the first release's manual lists.
const releasedRights = "~idem:v1:* +get +set +del +pttl +pexpire +eval +evalsha"

func TestTheStoreKeepsTheContract(t *testing.T) {
	t.Parallel()
	stores := map[string]func(*testing.T) *redisstore.Store{
		"in a wrapper": func(t *testing.T) *redisstore.Store {
			return redisstore.New(wrapper{dial(t, testserver.StartRedis(t))})
		},
		"with a replica, by default": func(t *testing.T) *redisstore.Store {
			master := testserver.StartRedis(t)
			master.AddReplica()
			return redisstore.New(dialAs(t, master, releasedRights+scanRights+" +info +wait"))
		},
		"on the caller's goroutine": func(t *testing.T) *redisstore.Store {
			return redisstore.New(closing(t, redis.NewClient(&redis.Options{
				Addr: testserver.StartRedis(t).Addr, ReadTimeout: patience, ContextTimeoutEnabled: true,
			})))
		},
		"cluster of Valkey": func(t *testing.T) *redisstore.Store {
			cluster := testserver.Valkey.StartCluster(t)
			for _, node := range cluster.Nodes {
				grant(t, node, releasedRights+scanRights+" +cluster|nodes +cluster|slots +command +asking")
			}
			return redisstore.New(closing(t, redis.NewClusterClient(&redis.ClusterOptions{
				Addrs: cluster.Addrs, Username: "guard", Password: "secret", ReadTimeout: patience,
			})))
		},
		"current Redis with a replica": func(t *testing.T) *redisstore.Store {
			master := testserver.CurrentRedis.Start(t)
			master.AddReplica()
			return redisstore.NewWithOptions(dialAs(t, master, releasedRights+scanRights+" +wait"), redisstore.Options{Replicas: 1})
		},
	}
	for _, build := range []testserver.Build{testserver.SystemRedis, testserver.Redis6} {
		stores[string(build)] = func(t *testing.T) *redisstore.Store {
			return redisstore.New(dialAs(t, build.Start(t), releasedRights+scanRights))
		}
	}
	together(t, stores, func(t *testing.T, open func(*testing.T) *redisstore.Store) { storetest.Run(t, open(t)) })
}

// together runs subtests that mostly wait. t.Parallel would run only one for each
// processor.
func together[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	all.Wait()
}

func TestAClientWithADatabaseAndANameNeedsTwoMoreRights(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	for rights, want := range map[string]string{" +select +client|setname": "", " +select": "NOPERM", " +client|setname": "NOPERM"} {
		grant(t, server, releasedRights+rights)
		store := redisstore.New(closing(t, redis.NewClient(&redis.Options{
			Addr: server.Addr, Username: "guard", Password: "secret", DB: 1, ClientName: "payments", ReadTimeout: patience,
		})))
		wantError(t, rights, store.Complete(t.Context(), "idem:v1:k", claim, record, time.Hour), want)
	}
}

func TestACallThatGoesAloneKeepsItsContextsValues(t *testing.T) {
	t.Parallel()
	type trace struct{}
	master := testserver.StartRedis(t)
	master.AddReplica()
	for replicas, want := range map[int]string{redisstore.NoReplicas: "claim complete lookup delete", 1: "claim claim complete lookup delete"} {
		client := dial(t, master)
		store := redisstore.NewWithOptions(client, redisstore.Options{Replicas: replicas})
		var seen []string
		client.AddHook(pipelineHook(func(ctx context.Context, commands []redis.Cmder) error {
			if commands[0].Name() != "eval" {
				seen = append(seen, fmt.Sprint(ctx.Value(trace{})))
			}
			return nil
		}))
		in := func(name string) context.Context { return context.WithValue(within(t, patience), trace{}, name) }
		_, _, err := store.Claim(in("claim"), "k", claim, time.Hour)
		must(t, errors.Join(err, store.Complete(in("complete"), "k", claim, record, time.Hour)))
		_, _, err = store.Lookup(in("lookup"), "k")
		must(t, errors.Join(err, store.Delete(in("delete"), "k")))
		if got := strings.Join(seen, " "); got != want {
			t.Errorf("with %d replicas, a hook saw the traces %q, want %q", replicas, got, want)
		}
	}
}

func TestAPanickingHookFailsOnlyItsCall(t *testing.T) {
	store, client := start(t)
	var panicked atomic.Bool
	client.AddHook(pipelineHook(func(context.Context, []redis.Cmder) error {
		if !panicked.Swap(true) {
			panic("a bug")
		}
		return nil
	}))
	if _, claimed, err := store.Claim(t.Context(), "k", claim, time.Hour); claimed || !strings.Contains(fmt.Sprint(err), "a bug") {
		t.Errorf("got %t, %v", claimed, err)
	}
	wantClaimed(t, store, "k")
}

func TestAKeyWithoutExpirySurvivesLookupAndARepeatedComplete(t *testing.T) {
	store, client := start(t)
	must(t, client.Set(t.Context(), "k", record, 0).Err())
	if value, expires, err := store.Lookup(t.Context(), "k"); !bytes.Equal(value, record) || expires != math.MaxInt64 {
		t.Errorf("got %q, %v, %v", value, expires, err)
	}
	must(t, store.Complete(t.Context(), "k", claim, record, time.Hour))
	wantReplay(t, store, "k")
}

func TestAFirstRequestIsTwoRoundTripsAndAReplayOne(t *testing.T) {
	store, client := start(t)
	must(t, store.Complete(t.Context(), "loads the script", claim, record, time.Hour))
	trips := 0
	client.AddHook(pipelineHook(func(context.Context, []redis.Cmder) error { trips++; return nil }))
	_, _, err := store.Claim(t.Context(), "k", claim, time.Hour)
	must(t, errors.Join(err, store.Complete(t.Context(), "k", claim, record, time.Hour)))
	if trips != 2 {
		t.Errorf("a first request made %d round trips", trips)
	}
	if found, _, err := store.Claim(t.Context(), "k", []byte("retry"), time.Hour); trips != 3 || !bytes.Equal(found, record) {
		t.Errorf("a replay made %d round trips, and got %q, %v", trips-2, found, err)
	}
}

func TestAStalledPipelineHoldsUpNoOther(t *testing.T) {
	store, client := start(t)
	stalled, resume := make(chan struct{}), make(chan struct{})
	var first atomic.Bool
	client.AddHook(pipelineHook(func(context.Context, []redis.Cmder) error {
		if !first.Swap(true) {
			close(stalled)
			<-resume
		}
		return nil
	}))
	var callers sync.WaitGroup
	go func() { _, _, _ = store.Claim(t.Context(), "stalled", claim, time.Hour) }()
	<-stalled
	defer close(resume)
	must(t, store.Release(t.Context(), "too few commands to fill a batch", claim))
	for i := range 500 {
		callers.Go(func() {
			key := fmt.Sprint(i)
			err := store.Complete(t.Context(), key, claim, []byte(key), time.Hour)
			if found, _, claimErr := store.Claim(t.Context(), key, claim, time.Hour); err != nil || string(found) != key {
				t.Errorf("key %s holds %q, after %v and %v", key, found, err, claimErr)
			}
		})
	}
	callers.Wait()
}

func TestACommandThatWasNeverSentIsNoSuccess(t *testing.T) {
	store, client := start(t)
	refused := errors.New("the circuit breaker is open")
	client.AddHook(pipelineHook(func(context.Context, []redis.Cmder) error { return refused }))
	_, claimed, err := store.Claim(t.Context(), "k", claim, time.Hour)
	if _, _, renewErr := store.Renew(t.Context(), "k", claim, claim, time.Hour); claimed || !errors.Is(err, refused) || !errors.Is(renewErr, refused) {
		t.Errorf("got %t, %v and %v", claimed, err, renewErr)
	}
}

func TestAFullRedisRefusesOnlyNewClaims(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		client := dial(t, build.Start(t))
		ctx, store, grown := t.Context(), redisstore.New(client), bytes.Repeat(claim, 10_000)
		wantClaimed(t, store, "running")
		must(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
		if _, claimed, err := store.Claim(ctx, "new", claim, time.Hour); claimed || !redis.HasErrorPrefix(errors.Unwrap(err), "OOM") {
			t.Errorf("a new key gets %t, %v", claimed, err)
		}
		if found, renewed, err := store.Renew(ctx, "new", claim, grown, time.Hour); found != nil || renewed || err != nil {
			t.Errorf("renewing an absent key gives %q, %t, %v", found, renewed, err)
		}
		must(t, took(store.Renew(ctx, "running", claim, grown, 2*time.Hour)))
		if value, left, err := store.Lookup(ctx, "running"); !bytes.Equal(value, grown) || left <= time.Hour {
			t.Errorf("the renewed key holds %d bytes for %v, %v", len(value), left, err)
		}
		for _, key := range []string{"running", "never claimed"} {
			for range 2 {
				must(t, store.Complete(ctx, key, grown, record, time.Hour))
				wantReplay(t, store, key)
			}
			must(t, store.Complete(ctx, key, record, []byte("erased"), time.Hour))
			if value, _, err := store.Lookup(ctx, key); string(value) != "erased" {
				t.Errorf("looking up the %s key gives %q, %v", key, value, err)
			}
		}
	}, everyBuild...)
}

func TestAKeyOfAnotherTypeIsTakenAndCanBeDeleted(t *testing.T) {
	store, client := start(t)
	must(t, client.LPush(t.Context(), "k", "item").Err())
	for _, form := range []string{"first", "later"} {
		if found, claimed, err := store.Claim(t.Context(), "k", claim, time.Hour); claimed || len(found) == 0 || err != nil {
			t.Errorf("a %s claim got %q, %t, %v", form, found, claimed, err)
		}
		wantClaimed(t, store, form)
	}
	if value, _, err := store.Lookup(t.Context(), "k"); len(value) == 0 || err != nil {
		t.Errorf("Lookup got %q, %v", value, err)
	}
	if found, renewed, err := store.Renew(t.Context(), "k", claim, claim, time.Hour); renewed || len(found) == 0 || err != nil {
		t.Errorf("Renew got %q, %t, %v", found, renewed, err)
	}
	must(t, errors.Join(store.Release(t.Context(), "k", claim), store.Delete(t.Context(), "k")))
	if _, claimed, err := store.Claim(t.Context(), "k", claim, time.Hour); !claimed {
		t.Errorf("after Delete, got %v", err)
	}
}

// took returns the error of a Claim or Renew, or one for its refusal.
func took(found []byte, ok bool, err error) error {
	if err == nil && !ok {
		return fmt.Errorf("refused, since the key holds %q", found)
	}
	return err
}
