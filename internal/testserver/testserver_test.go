package testserver_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
)

func redisClient(t *testing.T, server *testserver.Redis) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { client.Close() })
	return client
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestRedisRestartsWithItsData(t *testing.T) {
	for name, tc := range map[string]struct {
		args []string
		end  func(*testserver.Redis)
		want string
	}{
		"stopped":         {nil, (*testserver.Redis).Stop, "v"},
		"killed":          {nil, (*testserver.Redis).Kill, ""},
		"killed with AOF": {[]string{"--appendonly", "yes"}, (*testserver.Redis).Kill, "v"},
	} {
		t.Run(name, func(t *testing.T) {
			server := testserver.StartRedis(t, tc.args...)
			if err := redisClient(t, server).Set(t.Context(), "k", "v", 0).Err(); err != nil {
				t.Fatal(err)
			}
			tc.end(server)
			if listening(server.Addr) {
				t.Error("the server still listens")
			}
			server.Restart()
			got, err := redisClient(t, server).Get(t.Context(), "k").Result()
			if got != tc.want || err != nil && !errors.Is(err, redis.Nil) {
				t.Errorf("GET = %q, %v; want %q", got, err, tc.want)
			}
		})
	}
}

func TestPausedRedisAnswersOnlyWhenResumed(t *testing.T) {
	server := testserver.StartRedis(t)
	server.Pause()
	answer := make(chan error)
	go func() { answer <- redisClient(t, server).Ping(t.Context()).Err() }()
	select {
	case err := <-answer:
		t.Fatalf("the paused server answered: %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	server.Resume()
	if err := <-answer; err != nil {
		t.Error(err)
	}
}

func TestPostgresRestartsWithItsData(t *testing.T) {
	server := testserver.StartPostgres(t, "work_mem=5MB")
	url := server.NewDatabase(t)
	connect := func() *pgx.Conn {
		conn, err := pgx.Connect(t.Context(), url)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close(t.Context()) })
		return conn
	}
	if _, err := connect().Exec(t.Context(), "CREATE TABLE t AS SELECT current_setting('work_mem') AS v"); err != nil {
		t.Fatal(err)
	}
	server.Restart()
	var got string
	if err := connect().QueryRow(t.Context(), "SELECT v FROM t").Scan(&got); err != nil || got != "5MB" {
		t.Errorf("got %q, %v; want 5MB", got, err)
	}
}

// TestChild is the test process that the tests below run and watch.
func TestChild(t *testing.T) {
	if os.Getenv("TESTSERVER_CHILD") == "" {
		t.Skip("other tests run this one in a process of its own")
	}
	paused := testserver.StartRedis(t)
	paused.Pause()
	fmt.Println(paused.Addr, testserver.StartPostgres(t).Addr, paused.Dir, "started")
	time.Sleep(time.Hour)
}

func child(env ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.run=^TestChild$")
	cmd.Env = append(append(os.Environ(), "TESTSERVER_CHILD=1"), env...)
	return cmd
}

func TestServersDoNotOutliveAKilledTest(t *testing.T) {
	if testing.Short() {
		t.Skip("needs servers")
	}
	process := testserver.StartProcess(t, child(), "\n")
	var redisAddr, postgresAddr, dir string
	if strings.HasPrefix(process.Output(), "SKIP") {
		t.Skip(process.Output())
	}
	if _, err := fmt.Sscanf(process.Output(), "%s %s %s started", &redisAddr, &postgresAddr, &dir); err != nil {
		t.Fatalf("%v:\n%s", err, process.Output())
	}
	process.Kill()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		_, err := os.Stat(dir)
		if err != nil && !listening(redisAddr) && !listening(postgresAddr) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("left behind: data %t, Redis %t, Postgres %t", err == nil, listening(redisAddr), listening(postgresAddr))
		}
	}
}

func TestAbsentServerSkipsAloudUnlessRequired(t *testing.T) {
	for required, wantFailure := range map[string]bool{"": false, "1": true} {
		out, err := child("PATH="+t.TempDir(), "IDEMGEN_REQUIRE_SERVERS="+required).CombinedOutput()
		if (err != nil) != wantFailure || !strings.Contains(string(out), "redis-server is not installed") {
			t.Errorf("IDEMGEN_REQUIRE_SERVERS=%s: %v\n%s", required, err, out)
		}
	}
}

func TestNoPortIsGivenTwiceWhileItsTestRuns(t *testing.T) {
	given := map[int]bool{}
	for range 500 {
		port := testserver.FreePort(t)
		if given[port] {
			t.Fatalf("port %d was given twice", port)
		}
		given[port] = true
	}
}
