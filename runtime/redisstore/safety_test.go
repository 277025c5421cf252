package redisstore_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

func TestAUserWhoCannotStoreARecordGetsNoClaim(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		server := build.Start(t)
		admin := dial(t, server)
		must(t, admin.Set(t.Context(), "stored", record, time.Hour).Err())
		for _, lack := range []string{"-@scripting", "-eval", "-evalsha", "-pttl"} {
			store := redisstore.New(dialAs(t, server, "~* +@all "+lack))
			for range 2 {
				wantError(t, lack, took(store.Claim(t.Context(), lack, []byte("refused"), time.Hour)), "+eval +evalsha")
			}
			wantReplay(t, store, "stored")
			if lack == "-@scripting" {
				wantError(t, "Check", store.Check(t.Context()), "+eval +evalsha")
			}
			grant(t, server, "~* +@all")
			wantClaimed(t, store, lack)
		}
	}, everyBuild...)
}

func TestAClientThatMovesKeysOnlyReplays(t *testing.T) {
	_, admin := start(t)
	ctx := t.Context()
	must(t, admin.MSet(ctx, "stored", record, "lapsed", claim).Err())
	ring := closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": admin.Options().Addr}, ReadTimeout: patience}))
	for _, client := range []redis.UniversalClient{ring, wrapper{ring}, &struct{ wrapper }{wrapper{ring}}} {
		store, remedy := redisstore.New(client), "use one server, Sentinel or Cluster"
		wantError(t, "a new key", took(store.Claim(ctx, "new", claim, time.Hour)), remedy)
		wantError(t, "a takeover", took(store.Renew(ctx, "lapsed", claim, claim, time.Hour)), remedy)
		wantError(t, "Check", store.Check(ctx), remedy)
		wantReplay(t, store, "stored")
	}
	if admin.Exists(ctx, "new").Val() != 0 {
		t.Error("a refused claim was written")
	}
	wantClaimed(t, redisstore.New(&struct{ wrapper }{wrapper{admin}}), "new")
}

// jobs returns a function that does a job on store, and one that closes the guard
// and returns its log.
func jobs(t *testing.T, store *redisstore.Store) (do func(key string) error, log func() string) {
	var lines bytes.Buffer
	guard, err := idempotency.New(idempotency.Config{Prefix: "p", Store: store, Logger: slog.New(slog.NewTextHandler(&lines, nil))})
	must(t, err)
	t.Cleanup(func() { guard.Close() })
	do = func(key string) error {
		_, _, err := idempotency.Do(t.Context(), guard, idempotency.Job{Name: "j", Key: key}, func(context.Context) (int, error) { return 1, nil })
		return err
	}
	return do, func() string {
		must(t, guard.Close())
		return lines.String()
	}
}

func TestAServerThatWillNotTellServesAndIsLoggedOnce(t *testing.T) {
	t.Parallel()
	for rights, want := range map[string]string{" +wait": "grant +info", " +info": "grant +wait", " +info +wait": ""} {
		master := testserver.StartRedis(t)
		master.AddReplica()
		do, log := jobs(t, redisstore.New(dialAs(t, master, releasedRights+rights)))
		for i := range 3 {
			must(t, do(fmt.Sprint(i)))
		}
		if got := log(); !strings.Contains(got, want) || strings.Count(got, "\n") != min(len(want), 1) {
			t.Errorf("with%s the log is %q, want %q", rights, got, want)
		}
	}
}

func TestReplicasConfirmByDefault(t *testing.T) {
	onBuilds(t, func(t *testing.T, build testserver.Build) {
		master := build.Start(t)
		master.AddReplica()
		lost, client := master.AddReplica(), dial(t, master)
		store := redisstore.New(client)
		wantClaimed(t, store, "stored")
		must(t, store.Complete(t.Context(), "stored", claim, record, time.Hour))
		wantError(t, "too low a number", confirmedBy(1, client).Check(t.Context()), "set it to 2")
		must(t, confirmedBy(2, client).Check(t.Context()))

		lost.Kill()
		for name, write := range writes(store, "") {
			wantUnconfirmed(t, name, write, "1 of 2")
		}
		wantAtRisk(t, "a new key", took(store.Claim(within(t, time.Second), "new", claim, time.Hour)), "1 of 2")
		wantReplay(t, store, "stored")
		wantClaimed(t, confirmedBy(redisstore.NoReplicas, client), "unconfirmed")

		store.AgeMissingReplicas(15 * time.Second)
		do, log := jobs(t, store)
		must(t, do("without it"))
		if got := log(); !strings.Contains(got, "goes on without a replica") {
			t.Errorf("the log is %q", got)
		}

		lost.Restart()
		master.AwaitReplicas(2)
		testwait.For(t, "the replica to count again", func() bool {
			wantClaimed(t, store, "with it")
			lost.Pause()
			defer lost.Resume()
			return strings.Contains(fmt.Sprint(took(store.Claim(within(t, time.Second), "paused", claim, time.Hour))), "1 of 2")
		})
	}, testserver.Redis6, testserver.CurrentRedis)
}

func TestAReplicaThatHasConfirmedNothingRefusesNoKey(t *testing.T) {
	t.Parallel()
	master := testserver.StartRedis(t)
	master.AddReplica().Pause()
	wantClaimed(t, redisstore.New(dial(t, master)), "k")
}

func TestAHookPrintsNoRecord(t *testing.T) {
	store, client := start(t)
	ctx, secret := t.Context(), []byte("sk_live_secret")
	var printed strings.Builder
	client.AddHook(rewriter(func(commands []redis.Cmder) {
		for _, command := range commands {
			asJSON, _ := json.Marshal(command.Args())
			fmt.Fprintf(&printed, "%v %s %[2]v %[2]x %#[2]v %s\n", command, command.Args(), asJSON)
		}
	}))
	must(t, took(store.Claim(ctx, "k", secret, time.Hour)))
	must(t, took(store.Renew(ctx, "k", secret, secret, time.Hour)))
	must(t, store.Complete(ctx, "k", secret, secret, time.Hour))
	if found, _, err := store.Claim(ctx, "k", claim, time.Hour); !bytes.Equal(found, secret) {
		t.Errorf("a replay got %q, %v", found, err)
	}
	_, _, err := store.Lookup(ctx, "k")
	must(t, err)
	must(t, store.Release(ctx, "k", secret))
	for _, form := range []string{"sk_live", "736b5f6c", "115 107 95", "0x73, 0x6b", "c2tfbGl2"} {
		if strings.Contains(printed.String(), form) {
			t.Errorf("a hook printed the record as %s", form)
		}
	}
	if !strings.Contains(printed.String(), "[redacted]") {
		t.Error("a hook printed no placeholder")
	}
}

func TestTheStoreWorksWhereOnlyFIPSAlgorithmsDo(t *testing.T) {
	t.Parallel()
	test := exec.Command(os.Args[0], "-test.run", "^TestAFirstRequestIsTwoRoundTripsAndAReplayOne$")
	test.Env = append(os.Environ(), "GODEBUG=fips140=only")
	if out, err := test.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestBatchesThatWaitForAServerDoNotEachAskForRights(t *testing.T) {
	store, client := start(t)
	wantClaimed(t, store, "first")
	time.Sleep(300 * time.Millisecond) // which makes what the store knows stale
	probed, resume := make(chan bool), make(chan struct{})
	client.AddHook(pipelineHook(func(_ context.Context, commands []redis.Cmder) error {
		probed <- slices.ContainsFunc(commands, func(command redis.Cmder) bool { return command.Name() == "eval" })
		<-resume
		return nil
	}))
	var callers sync.WaitGroup
	began := time.Now()
	for i := range 3 {
		callers.Go(func() { wantClaimed(t, store, fmt.Sprint(i)) })
		if asks := <-probed; asks != (i == 0) && time.Since(began) < 200*time.Millisecond { // or else it is stale again
			t.Errorf("batch %d asks: %t", i, asks)
		}
	}
	close(resume)
	callers.Wait()
}
