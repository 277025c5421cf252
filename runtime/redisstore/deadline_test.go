package redisstore_test

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

type limiter func()

func (l limiter) Allow() error     { l(); return nil }
func (limiter) ReportResult(error) {}

// timeless is a connection that ignores deadlines.
type timeless struct{ net.Conn }

func (timeless) SetDeadline(time.Time) error      { return nil }
func (timeless) SetReadDeadline(time.Time) error  { return nil }
func (timeless) SetWriteDeadline(time.Time) error { return nil }

var large = make([]byte, 16<<20) // more than the sockets take

// wantPunctual calls each method alone and then all at once. They must fail long
// before anything but their deadline would end them.
func wantPunctual(t *testing.T, store *redisstore.Store) {
	calls := map[string]func(context.Context) error{
		"Claim":    func(ctx context.Context) error { _, _, err := store.Claim(ctx, "k", claim, time.Hour); return err },
		"Renew":    func(ctx context.Context) error { return took(store.Renew(ctx, "k", claim, claim, time.Hour)) },
		"Complete": func(ctx context.Context) error { return store.Complete(ctx, "k", claim, large, time.Hour) },
		"Release":  func(ctx context.Context) error { return store.Release(ctx, "k", claim) },
		"Delete":   func(ctx context.Context) error { return store.Delete(ctx, "k") },
		"Lookup":   func(ctx context.Context) error { _, _, err := store.Lookup(ctx, "k"); return err },
		"Check":    store.Check,
	}
	try := func(name string) {
		result := make(chan error, 1)
		go func() { result <- calls[name](within(t, 50*time.Millisecond)) }()
		select {
		case err := <-result:
			if err == nil {
				t.Errorf("%s succeeded", name)
			}
		case <-time.After(patience / 6):
			t.Errorf("%s outstayed its deadline", name)
		}
	}
	for name := range calls {
		try(name)
	}
	var all sync.WaitGroup
	for name := range calls {
		all.Go(func() { try(name) })
	}
	all.Wait()
}

func TestAFrozenRedisHoldsNoCallPastItsDeadline(t *testing.T) {
	t.Parallel()
	if !storage.IsPunctual(redisstore.New(closing(t, redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})))) {
		t.Error("the store does not tell the guard that it is punctual")
	}
	type setup struct {
		inline  bool
		options func(o *redis.Options, stall func())
		hook    bool
	}
	together(t, map[string]setup{
		"defaults":                  {},
		"no timeouts":               {options: func(o *redis.Options, _ func()) { o.ReadTimeout = -1 }},
		"no deadlines":              {options: func(o *redis.Options, _ func()) { o.ReadTimeout, o.WriteTimeout = -2, -2 }},
		"a later hook":              {hook: true},
		"contexts":                  {inline: true, options: func(o *redis.Options, _ func()) { o.ContextTimeoutEnabled = true }},
		"contexts, and no timeouts": {inline: true, options: func(o *redis.Options, _ func()) { o.ContextTimeoutEnabled, o.ReadTimeout = true, -1 }},
		"contexts, and one connection": {inline: true, options: func(o *redis.Options, _ func()) {
			o.ContextTimeoutEnabled, o.PoolSize, o.DB, o.ClientName = true, 1, 1, "guard"
		}},
		"contexts, and patient retries": {inline: true, options: func(o *redis.Options, _ func()) {
			o.ContextTimeoutEnabled, o.MaxRetries, o.MinRetryBackoff, o.MaxRetryBackoff = true, 1000, time.Hour, time.Hour
		}},
		"contexts, and no read deadline": {options: func(o *redis.Options, _ func()) {
			o.ContextTimeoutEnabled, o.ReadTimeout, o.WriteTimeout = true, -2, patience
		}},
		"contexts, and no write deadline": {options: func(o *redis.Options, _ func()) { o.ContextTimeoutEnabled, o.WriteTimeout = true, -2 }},
		"limiter":                         {options: func(o *redis.Options, stall func()) { o.Limiter = limiter(stall) }},
		"credentials": {options: func(o *redis.Options, stall func()) {
			o.CredentialsProvider = func() (string, string) { stall(); return "", "" }
		}},
		"OnConnect": {options: func(o *redis.Options, stall func()) {
			o.OnConnect = func(context.Context, *redis.Conn) error { stall(); return nil }
		}},
		"dialer": {options: func(o *redis.Options, stall func()) {
			o.Dialer = func(_ context.Context, network, addr string) (net.Conn, error) {
				stall()
				conn, err := net.Dial(network, addr)
				return timeless{conn}, err
			}
		}},
	}, func(t *testing.T, c setup) {
		server, frozen := testserver.StartRedis(t), make(chan struct{})
		stall := func() {
			select {
			case <-frozen:
				<-t.Context().Done()
			default:
			}
		}
		options := &redis.Options{Addr: server.Addr, ReadTimeout: patience}
		if c.options != nil {
			c.options(options, stall)
		}
		client := closing(t, redis.NewClient(options))
		store := redisstore.New(client)
		must(t, store.Release(t.Context(), "opens a connection", claim))
		if store.SendsInline() != c.inline {
			t.Errorf("a lone call runs on its caller's goroutine: %t, want %t", !c.inline, c.inline)
		}
		if c.hook {
			client.AddHook(pipelineHook(func(context.Context, []redis.Cmder) error { stall(); return nil }))
		}
		close(frozen)
		server.Pause()
		wantPunctual(t, store)
	})
}

// slowToOpen relays connections to server, each after a delay.
func slowToOpen(t *testing.T, server *testserver.Redis, delay *atomic.Int64) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			time.AfterFunc(time.Duration(delay.Load()), func() {
				if far, err := net.Dial("tcp", server.Addr); err == nil {
					go relay(far, near)
					relay(near, far)
				}
			})
		}
	}()
	return listener.Addr().String()
}

func TestAConnectionThatOpensAfterTheDeadlineServesLaterCalls(t *testing.T) {
	t.Parallel()
	const timeout = 200 * time.Millisecond
	server, delay := testserver.StartRedis(t), new(atomic.Int64)
	store := redisstore.New(closing(t, redis.NewClient(&redis.Options{Addr: slowToOpen(t, server, delay), ReadTimeout: patience})))
	must(t, store.Release(t.Context(), "k", claim))
	delay.Store(int64(timeout * 3 / 2))
	must(t, dial(t, server).ClientKillByFilter(t.Context(), "type", "normal").Err())
	running := 0
	testwait.For(t, "three calls in a row to succeed", func() bool {
		if running++; store.Release(within(t, timeout), "k", claim) != nil {
			running = 0
		}
		return running == 3
	})
}

func TestNoKindOfClientHoldsACallPastItsDeadline(t *testing.T) {
	t.Parallel()
	frozen := testserver.StartRedis(t)
	frozen.Pause()
	defer frozen.Kill() // Closing a client may wait for it.
	secure, trust := testserver.StartRedisTLS(t)
	secure.Pause()
	addrs, replicated := []string{frozen.Addr}, redisstore.Options{Replicas: 1}
	cluster := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadTimeout: patience}))
	together(t, map[string]*redisstore.Store{
		"TLS": redisstore.New(closing(t, redis.NewClient(&redis.Options{Addr: secure.Addr, TLSConfig: trust, DialTimeout: patience}))),
		"Sentinel": redisstore.New(closing(t, redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: "main", SentinelAddrs: addrs, ReadTimeout: patience,
		}))),
		"TLS with contexts": redisstore.New(closing(t, redis.NewClient(&redis.Options{
			Addr: secure.Addr, TLSConfig: trust, DialTimeout: patience, ContextTimeoutEnabled: true,
		}))),
		"Sentinel with contexts": redisstore.New(closing(t, redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: "main", SentinelAddrs: addrs, ReadTimeout: patience, ContextTimeoutEnabled: true,
		}))),
		"Ring": redisstore.New(closing(t, redis.NewRing(&redis.RingOptions{
			Addrs: map[string]string{"only": frozen.Addr}, ReadTimeout: patience,
		}))),
		"Cluster":               redisstore.New(cluster),
		"Cluster with Replicas": redisstore.NewWithOptions(cluster, replicated),
		"node with Replicas":    redisstore.NewWithOptions(dial(t, frozen), replicated),
	}, wantPunctual)
}
