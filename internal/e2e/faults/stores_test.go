package faults

import (
	"cmp"
	"regexp"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// A database is a private Redis, and a client with which a test looks into it.
type database struct {
	*testserver.Redis
	admin *redis.Client
}

func startRedis(t *testing.T, args ...string) database {
	server := testserver.StartRedis(t, args...)
	return database{server, dial(t, &redis.Options{Addr: server.Addr})}
}

// dial returns a client with the defaults of go-redis, but one that outwaits a
// busy machine.
func dial(t *testing.T, options *redis.Options) *redis.Client {
	options.ReadTimeout = cmp.Or(options.ReadTimeout, patience)
	return closing(t, redis.NewClient(options))
}

func closing[Client redis.UniversalClient](t *testing.T, client Client) Client {
	t.Cleanup(func() { client.Close() })
	return client
}

func storeAt(t *testing.T, addr string) idempotency.Store {
	return redisstore.New(dial(t, &redis.Options{Addr: addr}))
}

// serveRedis starts a service on a Redis of its own.
func serveRedis(t *testing.T, config idempotency.Config) (*service, database) {
	db := startRedis(t)
	config.Store = storeAt(t, db.Addr)
	return serve(t, config), db
}

// serveLinked is serveRedis with a network that the test controls. Its
// connection is open, the store knows how to claim and Redis knows its scripts,
// so the next commands on the link are those of the next request.
func serveLinked(t *testing.T, config idempotency.Config, outer ...api.MiddlewareFunc) (*service, database, *link.Link) {
	db := startRedis(t)
	network := link.Start(t, db.Addr)
	config.Store = struct{ idempotency.Store }{storeAt(t, network.Addr)} // without Check, which the guard would send meanwhile
	ctx, claim := t.Context(), []byte("claim")
	_, _, err := config.Store.Claim(ctx, "warm", claim, patience)
	must(t, err)
	_, _, err = config.Store.Renew(ctx, "warm", claim, claim, patience)
	must(t, err)
	must(t, config.Store.Complete(ctx, "warm", claim, claim, patience))
	must(t, config.Store.Release(ctx, "warm", claim))
	must(t, db.admin.ConfigResetStat(ctx).Err())
	return serve(t, config, outer...), db, network
}

// onEachStore runs test in parallel on Redis and on the memory store.
func onEachStore(t *testing.T, test func(*testing.T, idempotency.Store)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, storeAt(t, startRedis(t).Addr))
	})
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, memoryStore(t))
	})
}

func memoryStore(t *testing.T) idempotency.Store {
	store := idempotency.NewMemoryStore(64 << 20)
	t.Cleanup(store.Close)
	return store
}

func (db database) keys(t *testing.T) []string {
	t.Helper()
	keys, err := db.admin.Keys(t.Context(), "*").Result()
	must(t, err)
	return keys
}

func (db database) onlyKey(t *testing.T) string {
	t.Helper()
	keys := db.keys(t)
	if len(keys) != 1 {
		t.Fatalf("want one key in Redis, got %q", keys)
	}
	return keys[0]
}

// calls returns how often Redis has run a command, in scripts too.
func (db database) calls(t *testing.T, command string) int {
	t.Helper()
	stats, err := db.admin.Info(t.Context(), "commandstats").Result()
	must(t, err)
	match := regexp.MustCompile(`cmdstat_` + command + `:calls=(\d+)`).FindStringSubmatch(stats)
	if match == nil {
		return 0
	}
	n, err := strconv.Atoi(match[1])
	must(t, err)
	return n
}

// scripts is calls for scripts that Redis knows, without the store's test of its rights. That
// runs one by its source and then by its hash.
func (db database) scripts(t *testing.T) int {
	t.Helper()
	return db.calls(t, "evalsha") - db.calls(t, "eval")
}
