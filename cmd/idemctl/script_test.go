package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"idemctl": main}) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func redisStore(t *testing.T, client redis.UniversalClient) store {
	t.Cleanup(func() { _ = client.Close() })
	return redisstore.New(client)
}

func TestOnRedis(t *testing.T) {
	server := testserver.StartRedis(t, "--requirepass", "s3cr/et")
	store := redisStore(t, redis.NewClient(&redis.Options{Addr: server.Addr, Password: "s3cr/et"}))
	runScripts(t, store, "redis://:s3cr%2Fet@"+server.Addr, []string{"*", "redis/*"},
		"ADDR="+server.Addr, "CLOSED=127.0.0.1:"+strconv.Itoa(testserver.FreePort(t)))
}

func TestOnPostgres(t *testing.T) {
	server := testserver.StartPostgres(t)
	pool, err := pgxpool.New(t.Context(), server.URL())
	must(t, err)
	t.Cleanup(pool.Close)
	store := pgstore.New(pool)
	must(t, store.Migrate(t.Context()))
	runScripts(t, store, server.URL(), []string{"*", "postgres/*"}, "ADDR="+server.Addr, "EMPTY="+server.NewDatabase(t))
}

func TestOnMySQL(t *testing.T) {
	server := testserver.StartMySQL(t)
	runScripts(t, mysqlStore(t, server), "mysql://support:s3cr%2Fe%40t@"+server.Addr+"/shop", []string{"*", "mysql/*"},
		"ADDR="+server.Addr, "CLOSED=127.0.0.1:"+strconv.Itoa(testserver.FreePort(t)))
}

func TestOnMySQLWithTLS(t *testing.T) {
	// The server borrows the certificate of a Redis, whose file has the key too.
	lender, config := testserver.StartRedisTLS(t)
	client := redis.NewClient(&redis.Options{Addr: lender.Addr, TLSConfig: config})
	defer client.Close()
	certificate := client.ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]
	server := testserver.StartMySQL(t, "ssl-cert="+certificate, "ssl-key="+certificate)
	runScripts(t, mysqlStore(t, server, "ALTER USER support@'127.0.0.1' REQUIRE SSL"),
		"mysql://support:s3cr%2Fe%40t@"+server.Addr+"/shop?tls=true", []string{"tls/*"}, "CERTIFICATE="+certificate)
}

// mysqlStore returns a store in the database shop. The user support has that, and the database bare.
func mysqlStore(t *testing.T, server *testserver.MySQL, statements ...string) store {
	admin := openDB(t, "mysql", "root@tcp("+server.Addr+")/")
	for _, statement := range append([]string{
		"CREATE DATABASE shop", "CREATE DATABASE bare", "CREATE USER support@'127.0.0.1' IDENTIFIED BY 's3cr/e@t'",
		"GRANT SELECT, INSERT, UPDATE, DELETE ON shop.* TO support@'127.0.0.1'", "GRANT ALL ON bare.* TO support@'127.0.0.1'",
	}, statements...) {
		_, err := admin.ExecContext(t.Context(), statement)
		must(t, err)
	}
	store := sqlstore.NewMySQL(openDB(t, "mysql", "root@tcp("+server.Addr+")/shop"))
	must(t, store.Migrate(t.Context()))
	return store
}

func TestOnSQLite(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a b#c?d@e%41")
	must(t, os.Mkdir(dir, 0o700))
	file := url.URL{Scheme: "file", Path: filepath.Join(dir, "shop.db")}
	store := sqlstore.NewSQLite(openDB(t, "sqlite", file.String()+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)"))
	must(t, store.Migrate(t.Context()))
	runScripts(t, store, "sqlite:"+file.Path, []string{"*", "sqlite/*"}, "DIR="+dir, "ESCAPED="+file.EscapedPath())
}

func openDB(t *testing.T, driver, name string) *sql.DB {
	db, err := sql.Open(driver, name)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestOnCluster(t *testing.T) {
	cluster := testserver.StartCluster(t)
	store := redisStore(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs}))
	runScripts(t, store, "redis+cluster://"+cluster.Addrs[0]+"?addr="+cluster.Addrs[1], []string{"erase", "cluster/*"}, "ADDR="+cluster.Addrs[2])
}

func TestOnSentinel(t *testing.T) {
	sentinel := testserver.StartSentinel(t)
	store := redisStore(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: testserver.SentinelMaster, SentinelAddrs: sentinel.Addrs}))
	query := url.Values{"master_name": {testserver.SentinelMaster}, "addr": sentinel.Addrs[1:]}
	runScripts(t, store, "redis+sentinel://"+sentinel.Addrs[0]+"?"+query.Encode(), []string{"erase", "sentinel/*"}, "ADDR="+sentinel.Addrs[0])
}

func TestOnRedisWithTLS(t *testing.T) {
	server, config := testserver.StartRedisTLS(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, TLSConfig: config})
	certificate := client.ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]
	runScripts(t, redisStore(t, client), "rediss://"+server.Addr, []string{"tls/*"}, "CERTIFICATE="+certificate)
}

// runScripts runs the scripts of testdata that match patterns, each under a prefix of its own.
func runScripts(t *testing.T, store store, address string, patterns []string, env ...string) {
	var files []string
	for _, pattern := range patterns {
		matches, err := filepath.Glob("testdata/" + pattern + ".txtar")
		must(t, err)
		files = append(files, matches...)
	}
	s := service{t, store}
	testscript.Run(t, testscript.Params{
		Files: files, RequireExplicitExec: true,
		Setup: func(e *testscript.Env) error {
			e.Vars = append(append(e.Vars, env...), "IDEMCTL_STORE="+address, "IDEMCTL_PREFIX="+rand.Text(),
				"KEY1="+strings.Repeat("01", 32), "KEY2="+strings.Repeat("02", 32), "HOSTILE=a\x1b[2J\u009b\u202e\x7f\r\n\t\xffz")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"request": s.request, "job": s.job, "status": scriptStatus, "save-id": scriptSaveID,
		},
	})
}

// scriptStatus is "status N ARGS...": it runs idemctl, which must exit with N.
func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec("idemctl", args[1:]...); err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// scriptSaveID sets $ID to the first id in the last output.
func scriptSaveID(ts *testscript.TestScript, _ bool, _ []string) {
	ts.Setenv("ID", regexp.MustCompile(`[0-9a-f]{32}`).FindString(ts.ReadFile("stdout")))
}

// A service writes the keys that idemctl finds. It encrypts them with $SERVICE_KEY.
type service struct {
	t     *testing.T
	store store
}

func (s service) guard(ts *testscript.TestScript) *idempotency.Guard {
	config := idempotency.Config{Prefix: ts.Getenv("IDEMCTL_PREFIX"), Store: s.store, Logger: slog.New(slog.DiscardHandler)}
	if key := ts.Getenv("SERVICE_KEY"); key != "" {
		config.EncryptionKey, _ = hex.DecodeString(key)
	}
	guard, err := idempotency.New(config)
	ts.Check(err)
	ts.Defer(func() { _ = guard.Close() })
	return guard
}

// order takes the step "reserve", and then "pay", which ends as ending says: "ok", "fail" or "hang".
func order(ctx context.Context, ending string, ran func(step string), hang func()) error {
	_, err := idempotency.Step(ctx, "reserve", func(context.Context) (string, error) { ran("reserve"); return "r-17", nil })
	if err != nil {
		return err
	}
	_, err = idempotency.Step(ctx, "pay", func(context.Context) (string, error) {
		if ran("pay"); ending == "hang" {
			hang()
		} else if ending == "fail" {
			return "", errors.New("no answer")
		}
		return "p-41", nil
	})
	return err
}

// request is "request SUBJECT KEY ENDING [OPERATION]". It prints the steps that ran, and the status.
// The subject "" is anonymous, and an OPERATION has keys of its own. A KEY with a + has two parts.
func (s service) request(ts *testscript.TestScript, _ bool, args []string) {
	subject, policy := args[0], idempotency.Policy{Operation: "POST /orders"}
	if subject == "" {
		subject = idempotency.Anonymous
	}
	if len(args) > 3 {
		policy = idempotency.Policy{Operation: args[3], Scope: idempotency.ScopeOperation}
	}
	first, second, inParts := strings.Cut(args[1], "+")
	if inParts {
		policy.KeyParts = []idempotency.KeyPart{{Header: "Idempotency-Key"}, {Header: "Hook"}}
	}
	out, hanging, release, done := ts.Stdout(), make(chan struct{}), make(chan struct{}), make(chan struct{})
	handler := s.guard(ts).Middleware(policy, func(*http.Request) string { return subject })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if order(r.Context(), args[2], func(step string) { _, _ = fmt.Fprint(out, step, " ") }, func() { close(hanging); <-release }) != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	r, w := httptest.NewRequest(http.MethodPost, "/orders", nil), httptest.NewRecorder()
	r.Header.Set("Idempotency-Key", first)
	r.Header.Set("Hook", second)
	go func() { defer close(done); handler.ServeHTTP(w, r) }()
	ts.Defer(func() { close(release); <-done })
	select {
	case <-hanging:
	case <-done:
		_, _ = fmt.Fprintln(out, w.Code)
	}
}

// job is "job NAME SUBJECT KEY TEXT": a job that has a step with TEXT as name and result, and
// fails in the next.
func (s service) job(ts *testscript.TestScript, _ bool, args []string) {
	job := idempotency.Job{Name: args[0], Subject: args[1], Key: args[2]}
	_, _, err := idempotency.Do(s.t.Context(), s.guard(ts), job, func(ctx context.Context) (string, error) {
		text := strings.ToValidUTF8(args[3], "")
		if _, err := idempotency.Step(ctx, args[3], func(context.Context) (string, error) { return text, nil }); err != nil {
			return "", err
		}
		return idempotency.Step(ctx, args[3]+"-next", func(context.Context) (string, error) { return "", errors.New("no answer") })
	})
	_, _ = fmt.Fprintln(ts.Stdout(), err)
}
