package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

func confirmedBy(replicas int, client redis.UniversalClient) *redisstore.Store {
	return redisstore.NewWithOptions(client, redisstore.Options{Replicas: replicas})
}

// writes returns each kind of call that replicas confirm, on a key of its own.
func writes(store *redisstore.Store, prefix string) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"Claim": func(ctx context.Context) error {
			_, claimed, err := store.Claim(ctx, prefix+"claimed", claim, time.Hour)
			if claimed != (err == nil) {
				return fmt.Errorf("claimed is %t beside an error", claimed)
			}
			return err
		},
		"Renew": func(ctx context.Context) error {
			_, _, _ = store.Unconfirmed().Claim(ctx, prefix+"renewed", []byte("old"), time.Hour)
			return took(store.Renew(ctx, prefix+"renewed", []byte("old"), claim, time.Hour))
		},
		"Complete": func(ctx context.Context) error { return store.Complete(ctx, prefix+"stored", claim, record, time.Hour) },
	}
}

// wantUnconfirmed repeats write until it fails for the lack of replicas. A busy
// machine may end it sooner, but it must never succeed.
func wantUnconfirmed(t *testing.T, name string, write func(context.Context) error, count string) {
	t.Helper()
	limit := 100 * time.Millisecond
	testwait.For(t, name+" to be unconfirmed", func() bool {
		err := write(within(t, limit))
		if err == nil {
			t.Fatalf("%s succeeded", name)
		}
		limit += limit / 2
		return strings.Contains(err.Error(), count+" replicas confirmed")
	})
}

func TestAWriteFailsUntilEveryReplicaHasIt(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		master := build.Start(t)
		master.AddReplica()
		slow := master.AddReplica()
		slow.Pause()
		for name := range writes(nil, "") {
			// The second finds the value of the first, on a connection that has not
			// written it.
			for range 2 {
				wantUnconfirmed(t, name, writes(confirmedBy(2, dial(t, master)), "")[name], "1 of 2")
			}
		}
		slow.Resume()
		for _, write := range writes(confirmedBy(2, dial(t, master)), "") {
			must(t, write(t.Context()))
		}
		master.Kill()
		if got := fmt.Sprint(dial(t, slow).MGet(t.Context(), "claimed", "renewed", "stored").Val()); got != "[claim claim record]" {
			t.Errorf("the replica has %s", got)
		}
	}, testserver.SystemRedis, testserver.CurrentRedis, testserver.Valkey)
}

func TestOnlyWritesWaitForAMissingReplica(t *testing.T) {
	_, admin := start(t)
	must(t, admin.Set(t.Context(), "stored", record, time.Hour).Err())
	store := confirmedBy(1, closing(t, redis.NewClient(&redis.Options{
		Addr: admin.Options().Addr, PoolSize: 4, ReadTimeout: patience, PoolTimeout: patience,
	})))
	testwait.For(t, "a renewal to learn of its loss", func() bool {
		found, _, _ := confirmedBy(1, admin).Renew(within(t, 300*time.Millisecond), "stored", claim, claim, time.Hour)
		return string(found) == string(record)
	})

	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer cancel()
	for i := range 8 { // one by one, or they would share a connection
		key := fmt.Sprint(i)
		writers.Go(func() { _, _, _ = store.Claim(ctx, key, claim, time.Hour) })
		testwait.For(t, "a claim to arrive", func() bool { return admin.Exists(ctx, key).Val() == 1 })
	}
	waiting := func() string { return admin.InfoMap(ctx, "clients").Item("Clients", "blocked_clients") }
	testwait.For(t, "the claims to wait", func() bool { return waiting() >= "2" })
	wantReplay(t, store, "stored")
	must(t, store.Release(ctx, "0", claim))
	if got := waiting(); got != "2" {
		t.Errorf("%s connections are waiting, want half of the pool", got)
	}
}

func TestWritesFailFastOnceAReplicaIsKnownToBeMissing(t *testing.T) {
	t.Parallel()
	master := testserver.StartRedis(t)
	replica, client := master.AddReplica(), dial(t, master)
	store := confirmedBy(1, client)
	renew := writes(store, "")["Renew"]
	replica.Pause()
	wantUnconfirmed(t, "Renew", renew, "0 of 1")

	// One write goes on waiting, since the replica may only be slow.
	patient := make(chan error)
	go func() { patient <- store.Complete(t.Context(), "patient", claim, record, time.Hour) }()
	testwait.For(t, "it to arrive", func() bool { return client.Exists(t.Context(), "patient").Val() == 1 })
	wantError(t, "another write", renew(t.Context()), "0 of 1 replicas confirmed")

	replica.Resume()
	must(t, errors.Join(<-patient, renew(t.Context())))
}

func TestOneWaitServesABatch(t *testing.T) {
	t.Parallel()
	master := testserver.StartRedis(t)
	replica, client := master.AddReplica(), dial(t, master)
	store := confirmedBy(1, client)
	wantClaimed(t, store, "loads the script")
	must(t, client.ConfigResetStat(t.Context()).Err())
	before := client.DBSize(t.Context()).Val()

	replica.Pause()
	var callers sync.WaitGroup
	for i := range 200 {
		callers.Go(func() { wantClaimed(t, store, fmt.Sprint(i)) })
	}
	testwait.For(t, "the claims to arrive", func() bool { return client.DBSize(t.Context()).Val() == before+200 })
	replica.Resume()
	callers.Wait()
	var waits int
	_, stats, _ := strings.Cut(client.Info(t.Context(), "commandstats").Val(), "cmdstat_wait:")
	if _, err := fmt.Sscanf(stats, "calls=%d", &waits); err != nil || waits > 50 {
		t.Errorf("200 claims took %d WAITs (%v)", waits, err)
	}
}

func TestAClaimThatAFailoverGaveAwayIsNotGranted(t *testing.T) {
	t.Parallel()
	master := testserver.StartRedis(t)
	master.AddReplica()
	admin, client := dial(t, master), dial(t, master)
	client.AddHook(pipelineHook(func(ctx context.Context, commands []redis.Cmder) error {
		if commands[len(commands)-1].Name() == "wait" {
			return admin.Set(ctx, "k", record, time.Hour).Err()
		}
		return nil
	}))
	wantReplay(t, confirmedBy(1, client), "k")
}

func TestReplicasInACluster(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		cluster := build.StartCluster(t)
		store := confirmedBy(1, dialCluster(t, cluster))
		moving, staying := keyOn(cluster, cluster.Nodes[0]), keyOn(cluster, cluster.Nodes[1])
		cluster.AddReplica(moving)
		cluster.AddReplica(staying)
		// Only the second master's replica is ever paused, and a slot moves there.
		want := func(confirmed bool, tag, stage string) {
			t.Helper()
			for name, write := range writes(store, "{"+tag+"}"+stage) {
				if !confirmed {
					wantUnconfirmed(t, stage+": "+name, write, "0 of 1")
				} else if err := write(t.Context()); err != nil {
					t.Errorf("%s: %s: %v", stage, name, err)
				}
			}
		}
		cluster.Replicas[1].Pause()
		want(true, moving, "at home")
		want(false, staying, "at home")

		move := cluster.StartMove(moving)
		want(false, moving, "ASK")
		cluster.Replicas[1].Resume()
		want(true, moving, "ASK")

		move.Finish()
		must(t, store.Complete(t.Context(), "{"+moving+"}meets MOVED", claim, record, time.Hour))
		want(true, moving, "moved")
		cluster.Replicas[1].Pause()
		want(false, moving, "moved")
	}, testserver.SystemRedis, testserver.CurrentRedis)
}

func TestReplicasThatCannotBeHonouredAreRefused(t *testing.T) {
	t.Parallel()
	ring := closing(t, redis.NewRing(&redis.RingOptions{}))
	for replicas, want := range map[int]string{-2: "negative", 1: "*redis.Ring"} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("Replicas: %d panics with %s, want %q", replicas, got, want)
				}
			}()
			confirmedBy(replicas, ring)
		}()
	}
}
