package redisstore_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

func dialCluster(t *testing.T, cluster *testserver.Cluster) *redis.ClusterClient {
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, ReadTimeout: patience}))
}

// keyOn returns a key of node, and with it a hash tag.
func keyOn(cluster *testserver.Cluster, node *testserver.Redis) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint(i); cluster.Owner(key) == node {
			return key
		}
	}
}

func TestEachMasterOfACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t)

	t.Run("is checked", func(t *testing.T) {
		store := redisstore.New(dialCluster(t, cluster))
		must(t, store.Check(t.Context()))
		for _, node := range cluster.Nodes {
			admin := dial(t, node)
			setEviction(t, admin, "1gb", "volatile-lru")
			if err := store.Check(t.Context()); !strings.Contains(fmt.Sprint(err), node.Addr+": maxmemory-policy is volatile-lru") {
				t.Errorf("while %s evicts: %v", node.Addr, err)
			}
			setEviction(t, admin, "0", "noeviction")
		}
	})

	t.Run("gets batches of its own, which one that hangs does not hold up", func(t *testing.T) {
		client := dialCluster(t, cluster)
		store := redisstore.New(client)
		var tags []string
		for _, node := range cluster.Nodes {
			tags = append(tags, "{"+keyOn(cluster, node)+"}")
			wantClaimed(t, store, tags[len(tags)-1])
		}
		var shared atomic.Bool
		client.AddHook(pipelineHook(func(_ context.Context, commands []redis.Cmder) error {
			if len(commands) > 1 {
				shared.Store(true)
			}
			return nil
		}))

		cluster.Nodes[0].Pause()
		var stuck sync.WaitGroup
		round := 0
		testwait.For(t, "calls to share a pipeline", func() bool {
			var served sync.WaitGroup
			for i := range 60 {
				callers, key := &served, fmt.Sprint(tags[i%3], round, "/", i)
				if i%3 == 0 {
					callers = &stuck
				}
				callers.Go(func() { wantClaimed(t, store, key) })
			}
			round++
			served.Wait()
			return shared.Load()
		})
		if _, _, err := store.Claim(within(t, 50*time.Millisecond), tags[0], claim, time.Hour); err == nil {
			t.Error("the hung master answered")
		}
		cluster.Nodes[0].Resume()
		stuck.Wait()
	})
}

func TestShardNamesAKeysMasterWithoutACall(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t)
	if got := redisstore.New(dial(t, cluster.Nodes[0])).Shard("k"); got != "" {
		t.Errorf("a single node has the shard %q", got)
	}
	used, unused := redisstore.New(dialCluster(t, cluster)), redisstore.New(dialCluster(t, cluster))
	wantClaimed(t, used, "k")
	owners := map[string]string{}
	for _, node := range cluster.Nodes {
		owners[keyOn(cluster, node)] = node.Addr
	}
	for _, node := range cluster.Nodes {
		node.Pause()
	}
	ctx := within(t, patience/2)
	for key, addr := range owners {
		if got, early := used.Shard(key), unused.Shard(key); got != addr || early != "" || ctx.Err() != nil {
			t.Fatalf("got %q, and %q before any call (%v); want %s and none", got, early, ctx.Err(), addr)
		}
	}
}
