package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// BenchmarkDBOS measures a job of three steps beside a workflow of DBOS Transact. Each has a
// database of its own on one server, and a pool of 10. `-bench DBOS/fsync_off` runs a third.
func BenchmarkDBOS(b *testing.B) {
	for _, setup := range []struct {
		name                string
		settings            []string
		distance            time.Duration
		new, repeated, lone target
	}{
		{name: "fsync off", new: atLeast(2.5), repeated: atLeast(5), lone: atLeast(1)},
		{name: "fsync on", settings: []string{"fsync=on", "full_page_writes=on"}},
		{name: "1 ms away", distance: time.Millisecond},
	} {
		b.Run(setup.name, func(b *testing.B) {
			const workers, repeated = 64, 256
			server, span := testserver.StartPostgres(b, setup.settings...), *roundTime/2
			measures := map[string]func() float64{}
			for name, start := range engines {
				e := start(b, poolOfTen(b, server, setup.distance))
				var warm sync.WaitGroup // opens connections, prepares statements
				for range workers {
					warm.Go(func() {
						for range repeated / workers {
							e.runNew()
						}
					})
				}
				warm.Wait()
				measures[name+" new"] = func() float64 { return callRate(b, workers, span, func(int64) { e.runNew() }) }
				measures[name+" repeated"] = func() float64 { return callRate(b, workers, span, func(n int64) { e.run(1 + n%repeated) }) }
				measures[name+" lone"] = func() float64 { return callRate(b, 1, span, func(int64) { e.runNew() }) }
			}
			s := interleave(measures)
			for _, row := range []struct {
				measure, text string
				target        target
			}{
				{"new", "new jobs a second, 64 workers", setup.new},
				{"repeated", "repeated jobs a second, 64 workers", setup.repeated},
				{"lone", "new jobs a second, one worker", setup.lone},
			} {
				own := s["idemgen "+row.measure]
				report(row.text+", "+setup.name, own, target{})
				report("… against DBOS", own.over(s["DBOS "+row.measure]), row.target)
			}
		})
	}
}

// poolOfTen returns a pool on a new database, which is a round trip of distance away.
func poolOfTen(tb testing.TB, server *testserver.Postgres, distance time.Duration) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(server.NewDatabase(tb) + "&pool_max_conns=10")
	if err != nil {
		tb.Fatal(err)
	}
	if dial := config.ConnConfig.DialFunc; distance > 0 {
		config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return distantConn{conn, distance}, err
		}
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(pool.Close)
	return pool
}

// An engine runs numbered jobs of three steps, and fails unless each step of each runs once.
type engine struct {
	tb   testing.TB
	do   func(order) (jobResult, error)
	last atomic.Int64 // the number of the newest job

	mu   sync.Mutex
	runs map[int64][benchSteps]int
}

// An order is a job's input.
type order struct {
	Number int64
	Item   string
}

func (o order) key() string { return strconv.FormatInt(o.Number, 10) }

var engines = map[string]func(testing.TB, *pgxpool.Pool) *engine{"idemgen": idemgenEngine, "DBOS": dbosEngine}

func newEngine(tb testing.TB) *engine {
	e := &engine{tb: tb, runs: map[int64][benchSteps]int{}}
	tb.Cleanup(func() { // for a step that has run again in the background
		for n := range e.last.Load() {
			e.checkRuns(n + 1)
		}
	})
	return e
}

func (e *engine) runNew() { e.run(e.last.Add(1)) }

func (e *engine) run(n int64) {
	if got, err := e.do(order{n, "sku_4Hq7TzWc"}); err != nil || got.Amount != int(n) {
		e.tb.Errorf("job %d gave %+v; error: %v", n, got, err)
	}
	e.checkRuns(n)
}

func (e *engine) checkRuns(n int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if runs := e.runs[n]; runs != [benchSteps]int{1, 1, 1} {
		e.tb.Errorf("the steps of job %d ran %v times, want once each", n, runs)
	}
}

// A stepper runs work as a step.
type stepper func(name string, work func(context.Context) (jobResult, error)) (jobResult, error)

// fulfil is the body of a job.
func (e *engine) fulfil(o order, step stepper) (result jobResult, err error) {
	for i, name := range [benchSteps]string{"reserve", "charge", "ship"} {
		result, err = step(name, func(context.Context) (jobResult, error) {
			e.mu.Lock()
			defer e.mu.Unlock()
			runs := e.runs[o.Number]
			runs[i]++
			e.runs[o.Number] = runs
			return jobResult{"ch_9s6XKzkNRiz8i3", int(o.Number)}, nil
		})
		if err != nil {
			return result, fmt.Errorf("%s: %w", name, err)
		}
	}
	return result, nil
}

func idemgenEngine(tb testing.TB, pool *pgxpool.Pool) *engine {
	store := pgstore.New(pool)
	if err := store.Migrate(tb.Context()); err != nil {
		tb.Fatal(err)
	}
	e, guard := newEngine(tb), newJobs(tb, store).guard
	e.do = func(o order) (jobResult, error) {
		input, err := json.Marshal(o) // as DBOS does
		if err != nil {
			return jobResult{}, err
		}
		job := idempotency.Job{Name: "fulfil", Key: o.key(), Input: input}
		result, _, err := idempotency.Do(context.Background(), guard, job, func(ctx context.Context) (jobResult, error) {
			return e.fulfil(o, func(name string, work func(context.Context) (jobResult, error)) (jobResult, error) {
				return idempotency.Step(ctx, name, work)
			})
		})
		return result, err
	}
	return e
}

func dbosEngine(tb testing.TB, pool *pgxpool.Pool) *engine {
	e, warnings := newEngine(tb), slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	// A version spares DBOS the hash of the test's binary.
	root, err := dbos.NewContext(context.Background(), dbos.Config{AppName: "payments", ApplicationVersion: "1", SystemDBPool: pool, Logger: warnings})
	if err != nil {
		tb.Fatal(err)
	}
	workflow := func(ctx dbos.Context, o order) (jobResult, error) {
		return e.fulfil(o, func(name string, work func(context.Context) (jobResult, error)) (jobResult, error) {
			return dbos.RunAsStep(ctx, work, dbos.WithStepName(name))
		})
	}
	dbos.RegisterWorkflow(root, workflow)
	if err := dbos.Launch(root); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = dbos.Shutdown(root, 5*time.Second) })
	e.do = func(o order) (jobResult, error) {
		handle, err := dbos.RunWorkflow(root, workflow, o, dbos.WithWorkflowID(o.key()))
		if err != nil {
			return jobResult{}, err
		}
		return handle.GetResult()
	}
	return e
}
