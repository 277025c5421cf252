package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// scanRights are those that only listing and resumable jobs need.
const scanRights = " +scan +getrange +time +zadd +zrem +zrangebyscore"

const (
	space      = "idem:v1:p:"
	group      = space + "{jobs}"
	groupIndex = group + "#index"
)

// scanFrom returns the claims from cursor to the end, in order.
func scanFrom(ctx context.Context, store *redisstore.Store, prefix, cursor string) (all []string, err error) {
	for {
		keys, next, err := store.Scan(ctx, prefix, cursor, true)
		if all, cursor = append(all, keys...), next; cursor == "" {
			slices.Sort(all)
			return slices.Compact(all), err
		}
	}
}

func wantScan(t *testing.T, store *redisstore.Store, prefix string, want ...string) {
	t.Helper()
	if got, err := scanFrom(t.Context(), store, prefix, ""); !slices.Equal(got, want) || err != nil {
		t.Errorf("%s has %q, %v; want %q", prefix, got, err, want)
	}
}

func TestASearchForClaimsReadsTwoBytesOfEachValue(t *testing.T) {
	store, admin := start(t)
	for key, head := range map[string]string{
		"plain": "\x01r", "sealed": "\x02c", "with steps": "\x03r", "sealed with steps": "\x04v",
		"claim": "\x03c", "sealed claim": "\x04c", "unknown": "\x05r",
	} {
		must(t, admin.Set(t.Context(), space+key, head+string(large[:100<<10]), time.Hour).Err())
	}
	must(t, admin.ConfigResetStat(t.Context()).Err())
	wantScan(t, store, space, space+"claim", space+"sealed claim", space+"unknown")
	if sent := admin.InfoMap(t.Context(), "stats").Item("Stats", "total_net_output_bytes"); len(sent) == 0 || len(sent) > 4 {
		t.Errorf("the server sent %s bytes, want under 10000", sent)
	}
}

func TestAnIndexEndsWithItsKeys(t *testing.T) {
	store, admin := start(t)
	ctx := t.Context()
	gone := func(key string) {
		testwait.For(t, key+" to expire", func() bool { return admin.Exists(ctx, key).Val() == 0 })
	}
	must(t, took(store.Claim(ctx, group+"brief", claim, 20*time.Millisecond)))
	gone(groupIndex)

	wantClaimed(t, store, group+"lasting")
	for name, prune := range map[string]func(){
		"a claim": func() { must(t, took(store.Claim(ctx, group+"new", claim, time.Minute))) },
		"a scan":  func() { _, _, _ = store.Scan(ctx, group, "", true) },
	} {
		must(t, took(store.Claim(ctx, group+"brief", claim, time.Millisecond)))
		gone(group + "brief")
		if prune(); !errors.Is(admin.ZScore(ctx, groupIndex, group+"brief").Err(), redis.Nil) {
			t.Errorf("%s left an expired member", name)
		}
	}
	if left := admin.PTTL(ctx, groupIndex).Val(); left < 50*time.Minute || left > time.Hour {
		t.Errorf("the index has %v left, want the hour of its last key", left)
	}
	must(t, errors.Join(store.Delete(ctx, group+"new"), store.Release(ctx, group+"lasting", claim)))
	if keys := admin.Keys(ctx, "*").Val(); len(keys) > 0 {
		t.Errorf("%q are left", keys)
	}
}

func TestWithoutTheirRightsOnlyListingAndGroupsFail(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		ctx, server := t.Context(), build.Start(t)
		admin := dial(t, server)
		wantClaimed(t, redisstore.New(admin), group+"earlier")
		store := redisstore.New(dialAs(t, server, releasedRights))
		wantError(t, "a group's key", took(store.Claim(ctx, group+"k", claim, time.Hour)), "grant it +time +zadd")
		_, err := scanFrom(ctx, store, group, "")
		wantError(t, "a group", err, "grant it +time +zadd")
		_, err = scanFrom(ctx, store, space, "")
		wantError(t, "a prefix", err, "grant it +scan")
		must(t, store.Delete(ctx, group+"earlier"))
		if n := admin.Exists(ctx, group+"k", group+"earlier").Val(); n > 0 {
			t.Errorf("%d of the group's keys are there", n)
		}
		must(t, store.Check(ctx))
		wantClaimed(t, store, space+"k")
		wantClaimed(t, store, space+"k{a wrapper's tag}")

		var log strings.Builder
		guard, err := idempotency.New(idempotency.Config{Prefix: "p", Store: store, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		must(t, err)
		for i := range 40 {
			job, ran := idempotency.Job{Name: "j", Key: fmt.Sprint(i), Resumable: i < 39}, false
			_, _, err := idempotency.Do(ctx, guard, job, func(context.Context) (int, error) { ran = true; return 1, nil })
			if ran == job.Resumable || errors.Is(err, idempotency.ErrStoreUnavailable) != job.Resumable {
				t.Errorf("%+v: ran is %t, and the error %v", job, ran, err)
			}
		}
		if must(t, guard.Close()); !strings.Contains(log.String(), "+zadd") {
			t.Errorf("the log is %q", log.String())
		}
	}, everyBuild...)
}

func TestAKeyOfAGroupPassesTheRulesOfAnyClaim(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T, *testserver.Redis, *redis.Client){
		"eviction": func(t *testing.T, _ *testserver.Redis, admin *redis.Client) {
			setEviction(t, admin, "1gb", "volatile-lru")
			store := redisstore.New(admin)
			wantClaimed(t, store, group+"before")
			evict(t, admin, "k")
			wantAtRisk(t, "after an eviction", took(store.Claim(t.Context(), group+"after", claim, time.Hour)), "noeviction")
		},
		"a full server": func(t *testing.T, _ *testserver.Redis, admin *redis.Client) {
			store := redisstore.New(admin)
			wantClaimed(t, store, group+"before")
			must(t, admin.ZAdd(t.Context(), groupIndex, redis.Z{Score: 1, Member: group + "expired"}).Err())
			setEviction(t, admin, "1", "noeviction")
			wantError(t, "a new key", took(store.Claim(t.Context(), group+"after", claim, time.Hour)), "OOM")
			wantClaimed(t, store, group+"before")
			wantScan(t, store, group, group+"before")
			must(t, store.Delete(t.Context(), group+"before"))
		},
		"no scripts": func(t *testing.T, server *testserver.Redis, _ *redis.Client) {
			store := redisstore.New(dialAs(t, server, releasedRights+scanRights+" -eval -evalsha"))
			wantError(t, "a new key", took(store.Claim(t.Context(), group+"k", claim, time.Hour)), "+eval")
		},
		"a missing replica": func(t *testing.T, server *testserver.Redis, admin *redis.Client) {
			replica, store := server.AddReplica(), confirmedBy(1, admin)
			wantClaimed(t, store, group+"before")
			if members := dial(t, replica).ZCard(t.Context(), groupIndex).Val(); members != 1 {
				t.Errorf("the replica's index has %d members", members)
			}
			replica.Pause()
			if _, claimed, err := store.Claim(within(t, time.Second), group+"after", claim, time.Hour); claimed || err == nil {
				t.Errorf("without the replica: %t, %v", claimed, err)
			}
		},
		"a claim that is lost before its confirmation": func(t *testing.T, server *testserver.Redis, admin *redis.Client) {
			server.AddReplica()
			client := dial(t, server)
			client.AddHook(pipelineHook(func(ctx context.Context, commands []redis.Cmder) error {
				if commands[len(commands)-1].Name() == "wait" {
					return admin.FlushAll(ctx).Err()
				}
				return nil
			}))
			store := confirmedBy(1, client)
			wantClaimed(t, store, group+"k")
			wantScan(t, store, group, group+"k")
		},
		"hooks": func(t *testing.T, _ *testserver.Redis, admin *redis.Client) {
			var printed strings.Builder
			admin.AddHook(rewriter(func(commands []redis.Cmder) {
				for _, command := range commands {
					fmt.Fprintf(&printed, "%v %s\n", command, command.Args())
				}
			}))
			store, secret := redisstore.New(admin), []byte("sk_live_secret")
			must(t, took(store.Claim(t.Context(), group+"k", secret, time.Hour)))
			if found, _, err := store.Claim(t.Context(), group+"k", claim, time.Hour); string(found) != string(secret) {
				t.Errorf("a second claim got %q, %v", found, err)
			}
			must(t, store.Release(t.Context(), group+"k", secret))
			if got := printed.String(); strings.Contains(got, "sk_live") || !strings.Contains(got, "[redacted]") {
				t.Errorf("a hook printed %s", got)
			}
		},
	}, func(t *testing.T, test func(*testing.T, *testserver.Redis, *redis.Client)) {
		server := testserver.StartRedis(t)
		test(t, server, dial(t, server))
	})
}

func TestASearchEndsAtARestartAndAtItsDeadline(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.StartRedis(t)
	admin := dial(t, server)
	store := redisstore.New(admin)
	must(t, admin.Eval(ctx, `for i = 1, 3000 do redis.call('SET', ARGV[1] .. i, 'claim') end return 1`, nil, space).Err())
	_, cursor, err := store.Scan(ctx, space, "", true)
	must(t, err)
	server.Restart()
	_, err = scanFrom(ctx, store, space, cursor)
	wantError(t, "after a restart", err, "start it again")
	_, err = scanFrom(ctx, store, space, "17")
	wantError(t, "another cursor", err, "no cursor")

	server.Pause()
	for _, prefix := range []string{space, group} {
		if _, err := scanFrom(within(t, 50*time.Millisecond), store, prefix, ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s on a server that hangs: %v", prefix, err)
		}
	}
}

func TestAMoveOfSlotsHidesNoKey(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testserver.StartCluster(t)
	client := dialCluster(t, cluster)
	store := redisstore.New(client)
	wantClaimed(t, store, group+"a")
	_, cursor, err := store.Scan(ctx, space, "", true)
	must(t, err)

	move := cluster.StartMove(group)
	move.MigrateKeys()
	_, err = scanFrom(ctx, store, space, "")
	wantError(t, "during the move", err, "start it again")
	wantScan(t, store, group, group+"a")

	refused := make(chan struct{}, 1)
	client.AddHook(rewriter(func(commands []redis.Cmder) {
		if strings.HasPrefix(fmt.Sprint(commands[0].Err()), "TRYAGAIN") && len(refused) == 0 {
			refused <- struct{}{}
		}
	}))
	claimed := make(chan error, 1)
	go func() { claimed <- took(store.Claim(ctx, group+"b", claim, time.Hour)) }()
	select {
	case <-refused:
	case err := <-claimed:
		t.Fatalf("a claim did not wait for its slot: %v", err)
	}
	move.Finish()
	must(t, <-claimed)
	wantScan(t, store, group, group+"a", group+"b")

	testwait.For(t, "the masters to agree", func() bool {
		keys, err := scanFrom(ctx, store, space, "")
		return len(keys) == 2 && err == nil
	})
	_, err = scanFrom(ctx, store, space, cursor)
	wantError(t, "from before the move", err, "start it again")
}
