package bench

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
)

// startRedis returns a function that makes clients, with go-redis's defaults, of
// a private server.
func startRedis(b testing.TB) (connect func() *redis.Client) {
	addr := testserver.StartRedis(b, "--save", "").Addr
	return func() *redis.Client {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		b.Cleanup(func() { rdb.Close() })
		return rdb
	}
}

// contenders starts each server on one Redis, and returns their addresses.
func contenders(b testing.TB) (addrs map[string]string, rdb *redis.Client) {
	connect := startRedis(b)
	guard, _ := newGuard(b, connect())
	locked := connect()
	punctual := redis.NewClient(&redis.Options{Addr: locked.Options().Addr, ContextTimeoutEnabled: true})
	b.Cleanup(func() { punctual.Close() })
	direct, _ := newGuard(b, punctual)
	return map[string]string{
		"fiber":           serveFiber(b, fiberApp(nil, nil)),
		"peer":            serveFiber(b, fiberApp(nil, peerMiddleware(connect(), nil))),
		"peer again":      serveFiber(b, fiberApp(nil, peerMiddleware(connect(), nil))),
		"redsync":         serveFiber(b, fiberApp(nil, peerMiddleware(locked, newRedsyncLock(locked)))),
		"idemgen":         serveFiber(b, fiberApp(guard, nil)),
		"idemgen, direct": serveFiber(b, fiberApp(direct, nil)),
		"http":            serveHTTP(b, httpApp(nil)),
		"idemgen, http":   serveHTTP(b, httpApp(guard)),
	}, connect()
}

// race measures the named contenders, each from an empty Redis.
func race(b *testing.B, measure func(addr string) float64, names ...string) map[string]sample {
	addrs, rdb := contenders(b)
	measures := map[string]func() float64{}
	for _, name := range names {
		load{Addr: addrs[name], Connections: 64, Requests: 2000}.firsts(b) // opens connections, loads scripts
		measures[name] = func() float64 {
			if err := rdb.FlushAll(b.Context()).Err(); err != nil {
				b.Fatal(err)
			}
			return measure(addrs[name])
		}
	}
	return interleave(measures)
}

// The benchmarks' load and counts are right, whatever the speed.
func TestEveryGuardedContenderRunsOnceAndReplays(t *testing.T) {
	addrs, _ := contenders(t)
	for _, name := range []string{"peer", "redsync", "idemgen", "idemgen, http"} {
		l := load{Addr: addrs[name], Connections: 4, Requests: 20, Series: series.Add(1)}
		for _, want := range []int64{20, 0} {
			if result, ran := l.spawn(t); result.Requests != 20 || ran != want {
				t.Errorf("%s: %d requests ran the handler %d times, want %d", name, result.Requests, ran, want)
			}
		}
	}
}

func BenchmarkFirstRequests(b *testing.B) {
	s := race(b, func(addr string) float64 {
		return load{Addr: addr, Connections: 64, Duration: *roundTime}.firsts(b).rate()
	}, "fiber", "peer", "peer again", "redsync", "idemgen", "http", "idemgen, http")
	report("first requests a second, idemgen on Fiber", s["idemgen"], target{})
	report("… against the peer with its default lock", s["idemgen"].over(s["peer"]), atLeast(2.3))
	report("… against the peer with redsync", s["idemgen"].over(s["redsync"]), atLeast(2.5))
	report("… against Fiber unguarded", s["idemgen"].over(s["fiber"]), target{})
	report("… the peer against itself", s["peer again"].over(s["peer"]), target{})
	report("first requests a second, idemgen on net/http", s["idemgen, http"], target{})
	report("… against net/http unguarded", s["idemgen, http"].over(s["http"]), target{})
}

func BenchmarkDistantRedis(b *testing.B) {
	addr := testserver.StartRedis(b, "--save", "").Addr
	connect := func() *redis.Client {
		rdb := redis.NewClient(&redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return distantConn{conn, time.Millisecond}, err
		}})
		b.Cleanup(func() { rdb.Close() })
		return rdb
	}
	guard, _ := newGuard(b, connect())
	measures := map[string]func() float64{}
	for name, app := range map[string]*fiber.App{"idemgen": fiberApp(guard, nil), "peer": fiberApp(nil, peerMiddleware(connect(), nil))} {
		l := load{Addr: serveFiber(b, app), Connections: 64, Duration: *roundTime}
		l.firsts(b) // opens connections, loads scripts
		measures[name] = func() float64 { return l.firsts(b).rate() }
	}
	s := interleave(measures)
	report("first requests a second with Redis 1 ms away", s["idemgen"], target{})
	report("… against the peer", s["idemgen"].over(s["peer"]), atLeast(1.5))
}

func BenchmarkReplays(b *testing.B) {
	s := race(b, func(addr string) float64 {
		return load{Addr: addr, Connections: 64, Duration: *roundTime}.replays(b).rate()
	}, "peer", "peer again", "idemgen", "idemgen, http")
	report("replays a second, idemgen on Fiber", s["idemgen"], target{})
	report("… against the peer", s["idemgen"].over(s["peer"]), atLeast(1.3))
	report("… the peer against itself", s["peer again"].over(s["peer"]), target{})
	report("replays a second, idemgen on net/http", s["idemgen, http"], target{})
}

func BenchmarkOneConnection(b *testing.B) {
	for _, kind := range []struct {
		name   string
		send   func(load, testing.TB) loadResult
		target target
	}{{"first requests", load.firsts, atLeast(1)}, {"replays", load.replays, target{}}} {
		s := race(b, func(addr string) float64 {
			return kind.send(load{Addr: addr, Connections: 1, Duration: *roundTime / 2}, b).rate()
		}, "peer", "idemgen", "idemgen, direct")
		report(kind.name+" a second on one connection", s["idemgen"], target{})
		report("… against the peer", s["idemgen"].over(s["peer"]), kind.target)
		report("… the same with go-redis's `ContextTimeoutEnabled`", s["idemgen, direct"].over(s["peer"]), target{})
	}
}

func BenchmarkRedisMemory(b *testing.B) {
	const keys = 100_000
	addrs, rdb := contenders(b)
	used := func() float64 {
		bytes, err := strconv.ParseFloat(rdb.InfoMap(b.Context(), "memory").Item("Memory", "used_memory"), 64)
		if err != nil {
			b.Fatal(err)
		}
		return bytes
	}
	before := used()
	load{Addr: addrs["idemgen"], Connections: 64, Requests: keys}.firsts(b)
	time.Sleep(time.Second) // Redis frees an outgrown table in the background
	report("Redis memory per key with a 200-byte response, bytes", sample{(used() - before) / keys}, atMost(450))
}
