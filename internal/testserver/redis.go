package testserver

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testwait"
)

// Redis is a private Redis server. It saves its data when stopped. A killed one
// keeps its data only if it was started with "--appendonly", "yes".
type Redis struct {
	*Process

	// Addr is the server's host and port, which a restart keeps.
	Addr string
	// Dir is its working directory, which holds its data.
	Dir string

	t        testing.TB
	build    Build
	args     []string
	replicas int
}

// StartRedis starts a server and returns once it accepts commands. The
// arguments are added to its command line: "--maxmemory", "4mb".
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	return SystemRedis.Start(t, args...)
}

// Start is [StartRedis] for this build.
func (b Build) Start(t testing.TB, args ...string) *Redis {
	t.Helper()
	r := &Redis{t: t, build: b, Dir: dataDir(t)}
	onFreePort(t, func(port int) error {
		r.Addr = loopback(port)
		r.args = append([]string{
			"--bind", "127.0.0.1",
			"--port", strconv.Itoa(port),
			"--dir", r.Dir,
			// Redis saves at shutdown only if it has a save point. This one is
			// never reached, so nothing forks during a benchmark.
			"--save", "86400", "1000000000",
			// Replication starts, and a WAIT times out, without a delay.
			"--repl-diskless-sync-delay", "0", "--hz", "50",
		}, args...)
		return r.start()
	})
	return r
}

// URL returns the server's address in the form that redis.ParseURL reads.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Restart stops the server if it is running, and starts it on the same port
// with the data that it saved.
func (r *Redis) Restart() {
	r.t.Helper()
	r.Stop()
	if err := r.start(); err != nil {
		r.t.Fatal(err)
	}
}

func (r *Redis) start() (err error) {
	r.Process, err = launch(r.t, exec.Command(r.build.program(r.t), r.args...), "Ready to accept connections", syscall.SIGKILL)
	return err
}

// AddReplica starts a replica of r, and returns once it confirms r's writes.
func (r *Redis) AddReplica() *Redis {
	r.t.Helper()
	host, port, _ := strings.Cut(r.Addr, ":")
	replica := r.build.Start(r.t, "--replicaof", host, port)
	r.replicas++
	r.AwaitReplicas(r.replicas)
	return replica
}

// AwaitReplicas waits until n replicas have every write that r has taken.
func (r *Redis) AwaitReplicas(n int) {
	r.t.Helper()
	awaitReplicas(r.t, admin(r.t, r.Addr), "testserver:writes", n)
}

// awaitReplicas writes to key, which master must own.
func awaitReplicas(t testing.TB, master *redis.Client, key string, n int) {
	t.Helper()
	// A new replica can get the first write in its snapshot, up to a second before
	// its master starts to stream to it.
	confirmed := 0
	testwait.For(t, "the replicas to catch up", func() bool {
		// WAIT covers its own connection's last write, and so all before it.
		pipeline := master.Pipeline()
		pipeline.Incr(t.Context(), key)
		replicas := pipeline.Do(t.Context(), "wait", n, 100)
		if _, err := pipeline.Exec(t.Context()); err == nil && replicas.Val() == int64(n) {
			confirmed++
		}
		return confirmed == 2
	})
}
