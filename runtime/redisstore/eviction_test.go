package redisstore_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// evict has the server evict every key, and then gives it room again.
func evict(t *testing.T, admin *redis.Client, key string) {
	t.Helper()
	must(t, admin.Set(t.Context(), key, record, time.Hour).Err())
	must(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	testwait.For(t, "an eviction", func() bool { return admin.DBSize(t.Context()).Val() == 0 })
	must(t, admin.ConfigSet(t.Context(), "maxmemory", "1gb").Err())
}

func wantAtRisk(t *testing.T, when string, err error, remedy string) {
	t.Helper()
	if wantError(t, when, err, remedy); !errors.Is(err, storage.ErrAtRisk) {
		t.Errorf("%s: %v is no ErrAtRisk", when, err)
	}
}

func TestNothingStartsAfterAnEviction(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		ctx, admin := t.Context(), dial(t, build.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"))
		evict(t, admin, "before the store's time")
		store, lax := redisstore.New(admin), redisstore.NewWithOptions(admin, redisstore.Options{AllowEviction: true})
		wantClaimed(t, store, "k")
		wantClaimed(t, lax, "lax")

		evict(t, admin, "k")
		wantAtRisk(t, "the evicted key", took(store.Claim(ctx, "k", claim, time.Hour)), "noeviction")
		wantAtRisk(t, "a takeover", took(store.Renew(ctx, "k", claim, claim, time.Hour)), "noeviction")
		must(t, store.Complete(ctx, "k", claim, record, time.Hour))
		wantReplay(t, store, "k")
		wantClaimed(t, lax, "lax")
		must(t, lax.Check(ctx))

		must(t, admin.ConfigResetStat(ctx).Err())
		wantAtRisk(t, "with the count reset", took(store.Claim(ctx, "reset", claim, time.Hour)), "noeviction")
		setEviction(t, admin, "1gb", "noeviction")
		wantClaimed(t, store, "mended")
	}, everyBuild...)
}

func TestAnEvictionCountsForTheLongestLifetime(t *testing.T) {
	_, admin := start(t)
	setEviction(t, admin, "1gb", "allkeys-lru")
	const longest = 300 * time.Millisecond
	store := redisstore.New(admin)
	must(t, store.Complete(t.Context(), "k", claim, record, longest))
	evict(t, admin, "k")
	began := time.Now()
	testwait.For(t, "service to resume", func() bool { return took(store.Claim(t.Context(), "k", claim, longest/10)) == nil })
	if refused := time.Since(began); refused < longest {
		t.Errorf("new keys were refused for %v, want %v", refused, longest)
	}
}

func TestAServerThatWouldSoonEvictRefusesOnlyNewKeys(t *testing.T) {
	store, admin := start(t)
	ctx := t.Context()
	setEviction(t, admin, "24mb", "volatile-lru")
	wantClaimed(t, store, "running")
	for i := 0; took(store.Claim(ctx, fmt.Sprint(i), claim, time.Hour)) == nil && i < 1000; i++ {
		must(t, store.Complete(ctx, fmt.Sprint(i), claim, large[:100<<10], time.Hour))
	}
	must(t, admin.Set(ctx, "beyond doubt", large[:1<<20], 0).Err())
	wantAtRisk(t, "a new key", took(store.Claim(ctx, "new", claim, time.Hour)), "raise maxmemory")
	must(t, took(store.Renew(ctx, "running", claim, claim, time.Hour)))
	must(t, store.Complete(ctx, "running", claim, record, time.Hour))
	wantReplay(t, store, "running")
	if evicted := admin.InfoMap(ctx, "stats").Item("Stats", "evicted_keys"); evicted != "0" {
		t.Errorf("%s keys were evicted", evicted)
	}
	setEviction(t, admin, "1gb", "volatile-lru")
	wantClaimed(t, store, "with room again")
}

func TestAnEvictionIsNoticedInACluster(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		cluster := build.StartCluster(t)
		store := redisstore.New(dialCluster(t, cluster))
		key, admin := keyOn(cluster, cluster.Nodes[1]), dial(t, cluster.Nodes[1])
		setEviction(t, admin, "1gb", "allkeys-lru")
		wantClaimed(t, store, key)
		evict(t, admin, key)
		wantAtRisk(t, "the evicted key", took(store.Claim(t.Context(), key, claim, time.Hour)), "noeviction")
		wantClaimed(t, store, keyOn(cluster, cluster.Nodes[0]))
	}, testserver.Redis6, testserver.CurrentRedis)
}
