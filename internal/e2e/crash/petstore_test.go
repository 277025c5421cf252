package crash

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/examples/petstore/bank"
	"github.com/idemgen/idemgen/internal/testserver"
)

const (
	// patience bounds what must not hang. It says nothing about speed.
	patience = 2 * time.Minute

	lease = 200 * time.Millisecond

	idemctlDir  = "../../../cmd/idemctl"
	petstoreDir = "../../../examples/petstore"
	// commitMessage is how pgx ends a handler's transaction. The store's own
	// transactions end in upper case.
	commitMessage = "commit\x00"
)

// edits are replacements in a program's files, by file name.
type edits map[string][][2]string

// unprotected takes CompleteTx, ResultTx and the steps out of the petstore. The
// guard and the job stay, and the bank gets the job's ID as its key.
var unprotected = edits{
	"sql.go": {
		{"d.keys.CompleteTx(ctx, tx, respond)", "nil"},
		{"d.keys.ResultTx(ctx, tx, result)", "nil"},
	},
	"postgres.go": {
		{"p.keys.CompleteTx(ctx, tx, respond)", "nil"},
		{"p.keys.ResultTx(ctx, tx, reserved)", "nil"},
		{"p.keys.ResultTx(ctx, tx, struct{}{})", "nil"},
		{"p.keys.ResultTx(ctx, tx, order)", "nil"},
	},
	"order.go": {
		{"idempotency.Step(", "justRun("},
		{"// order does", "func justRun[T any](ctx context.Context, _ string, f func(context.Context) (T, error)) (T, error) { return f(ctx) }\n//"},
	},
}

// build compiles the program in programDir, with some replacements in its files.
func build(t *testing.T, programDir string, changes ...edits) string {
	t.Helper()
	dir := t.TempDir()
	all, replace := edits{}, map[string]string{}
	for _, change := range changes {
		for name, pairs := range change {
			all[name] = append(all[name], pairs...)
		}
	}
	for name, pairs := range all {
		file, err := filepath.Abs(filepath.Join(programDir, name))
		must(t, err)
		source, err := os.ReadFile(file)
		must(t, err)
		for _, pair := range pairs {
			if !bytes.Contains(source, []byte(pair[0])) {
				t.Fatalf("%s no longer has %q", file, pair[0])
			}
			source = bytes.ReplaceAll(source, []byte(pair[0]), []byte(pair[1]))
		}
		replace[file] = filepath.Join(dir, name)
		must(t, os.WriteFile(replace[file], source, 0o600))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	must(t, err)
	program, overlayFile := filepath.Join(dir, "program"), filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(overlayFile, overlay, 0o600))
	// Symbols take much of the linker's time.
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "-overlay", overlayFile)
	cmd.Dir = programDir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	return program
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A shop is a database and a bank, and a way to start services that reach each
// through an interceptor. Only a shop on Postgres has db and a bank.
type shop struct {
	t               *testing.T
	program         string
	storeFlag, url  string
	args            []string
	started         []*testserver.Process
	newest          *os.Process
	toStore, toBank *interceptor
	db              *pgxpool.Pool
	bank            bank.Client
}

func newShop(t *testing.T, server *testserver.Postgres, bankHandler http.Handler, program string, args ...string) *shop {
	url := server.NewDatabase(t)
	db, err := pgxpool.New(context.Background(), url)
	must(t, err)
	t.Cleanup(db.Close)
	bankServer := httptest.NewServer(bankHandler)
	t.Cleanup(bankServer.Close)
	p := intercept(t, server.Addr, "")
	return &shop{
		t: t, program: program, args: args, db: db, bank: bank.Client{URL: bankServer.URL},
		storeFlag: "-postgres", url: strings.Replace(url, server.Addr, p.addr, 1),
		toStore: p, toBank: intercept(t, bankServer.Listener.Addr().String(), ""),
	}
}

func freeAddr(t *testing.T) string { return fmt.Sprint("127.0.0.1:", testserver.FreePort(t)) }

func (s *shop) start(addr string) *testserver.Process {
	s.t.Helper()
	cmd := exec.Command(s.program, "-addr", addr, s.storeFlag, s.url, "-lease", lease.String(), "-store-timeout", "30s")
	if s.toBank != nil {
		cmd.Args = append(cmd.Args, "-bank", "http://"+s.toBank.addr)
	}
	cmd.Args = append(cmd.Args, s.args...)
	process := testserver.StartProcess(s.t, cmd, "listening on")
	s.started, s.newest = append(s.started, process), cmd.Process
	return process
}

func (s *shop) await(what string, done <-chan struct{}) {
	s.t.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		s.t.Fatalf("gave up waiting for %s", what)
	}
}

// byKey returns the rows of a query, by the key in their first column.
func byKey[T any](s *shop, sql string) map[string][]T {
	found := map[string][]T{}
	var key string
	var value, zero T
	rows, _ := s.db.Query(s.t.Context(), sql)
	_, err := pgx.ForEachRow(rows, []any{&key, &value}, func() error {
		found[key], value = append(found[key], value), zero
		return nil
	})
	must(s.t, err)
	return found
}

// A call is a request that creates something.
type call struct{ path, key, body string }

// No retry changes these answers.
var (
	errKeyReused       = errors.New("the guard answered 422")
	errSpent           = errors.New("the guard has no response to replay")
	errFailureReplayed = errors.New("the guard replayed a 503")
)

func (c call) request(ctx context.Context, addr string) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+c.path, strings.NewReader(c.body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer token-a")
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", c.key)
	return req, nil
}

// post sends the call once. The id is empty if a retry is called for.
func (c call) post(ctx context.Context, addr string) (id string, err error) {
	req, err := c.request(ctx, addr)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", ctx.Err()
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch refusal := resp.Header.Get("Idempotency-Error"); {
	case resp.StatusCode == http.StatusServiceUnavailable && resp.Header.Get("Idempotent-Replayed") == "true":
		return "", fmt.Errorf("key %s: %w", c.key, errFailureReplayed)
	case refusal == "response_unavailable":
		return "", fmt.Errorf("key %s: %w", c.key, errSpent)
	case err != nil, resp.StatusCode == http.StatusServiceUnavailable, refusal == "request_in_flight":
		return "", ctx.Err()
	case refusal == "key_reused":
		return "", fmt.Errorf("key %s: %w", c.key, errKeyReused)
	case resp.StatusCode != http.StatusCreated:
		return "", fmt.Errorf("key %s: %s: %s", c.key, resp.Status, answer)
	}
	var created struct{ ID string }
	err = json.Unmarshal(answer, &created)
	return created.ID, err
}

const retryPause = 25 * time.Millisecond

// send retries the call until it has an id or a refusal.
func (c call) send(ctx context.Context, addr string) (id string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := retryPause; ; pause = min(2*pause, 8*retryPause) {
		if id, err = c.post(ctx, addr); id != "" || err != nil {
			return id, err
		}
		time.Sleep(pause/2 + rand.N(pause/2))
	}
}

// twice runs two clients at once, and returns the ids that they end with.
func twice(client func(i int) (id string, err error)) (ids [2]string, err error) {
	var errs [2]error
	var wg sync.WaitGroup
	for i := range ids {
		wg.Go(func() { ids[i], errs[i] = client(i) })
	}
	wg.Wait()
	return ids, errors.Join(errs[:]...)
}
