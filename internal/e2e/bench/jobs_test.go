package bench

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// BenchmarkJobs measures Do and Step around work that costs nothing.
func BenchmarkJobs(b *testing.B) {
	memory := idempotency.NewMemoryStore(4 << 30)
	measureJobs(b, "memory", memory)
	memory.Close()

	measureJobs(b, "Redis", redisstore.New(startRedis(b)()))

	pool, err := pgxpool.New(context.Background(), testserver.StartPostgres(b).NewDatabase(b)+"&pool_max_conns=4")
	if err != nil {
		b.Fatal(err)
	}
	defer pool.Close()
	store := pgstore.New(pool)
	if err := store.Migrate(b.Context()); err != nil {
		b.Fatal(err)
	}
	measureJobs(b, "Postgres", store)
}

func measureJobs(b *testing.B, name string, store idempotency.Store) {
	const workers, stored = 64, 1000
	j, span := newJobs(b, store), *roundTime/8
	callRate(b, workers, span, func(int64) { j.run(j.fresh.Add(1), 1) }) // opens connections, loads scripts
	for n := range int64(stored) {
		j.run(-1-n, 1)
	}
	const halfDone = 0
	j.steps(halfDone, benchSteps, benchSteps)

	// lone returns the microseconds of a step, with one job running at a time.
	lone := func(steps func() time.Duration) float64 {
		var spent time.Duration
		var n float64
		for start := time.Now(); time.Since(start) < span; n += benchSteps {
			spent += steps()
		}
		return float64(spent) / n / float64(time.Microsecond)
	}
	s := interleave(map[string]func() float64{
		"new":      func() float64 { return callRate(b, workers, span, func(int64) { j.run(j.fresh.Add(1), 1) }) },
		"replayed": func() float64 { return callRate(b, workers, span, func(n int64) { j.run(-1-n%stored, 0) }) },
		"lone job": func() float64 { return 1e6 / callRate(b, 1, span, func(int64) { j.run(j.fresh.Add(1), 1) }) },
		"new step": func() float64 {
			return lone(func() time.Duration { return j.steps(j.fresh.Add(1), benchSteps, benchSteps) })
		},
		"replayed step": func() float64 { return lone(func() time.Duration { return j.steps(halfDone, benchSteps, 0) }) },
	})
	report("new jobs a second, "+name+", 64 workers", s["new"], target{})
	report("replayed jobs a second, "+name+", 64 workers", s["replayed"], target{})
	report("a new step, "+name+", one worker, µs", s["new step"], target{})
	report("… against a new job", s["new step"].over(s["lone job"]), target{})
	report("a replayed step, "+name+", one worker, µs", s["replayed step"], target{})
	report("… against a new job", s["replayed step"].over(s["lone job"]), target{})
}

const benchSteps = 3

// jobs runs numbered jobs, and checks how much of each has really run.
type jobs struct {
	tb    testing.TB
	guard *idempotency.Guard
	fresh atomic.Int64 // the last number that was taken for a new job
}

func newJobs(tb testing.TB, store idempotency.Store) *jobs {
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: store})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { guard.Close() })
	return &jobs{tb: tb, guard: guard}
}

type jobResult struct {
	ID     string
	Amount int
}

func counted(runs *int) func(context.Context) (jobResult, error) {
	return func(context.Context) (jobResult, error) {
		*runs++
		return jobResult{"ch_9s6XKzkNRiz8i3", 129900}, nil
	}
}

func numbered(n int64) idempotency.Job {
	return idempotency.Job{Name: "charge", Key: strconv.FormatInt(n, 10), Input: charge}
}

func (j *jobs) run(n int64, wantRuns int) {
	runs := 0
	if _, _, err := idempotency.Do(context.Background(), j.guard, numbered(n), counted(&runs)); err != nil || runs != wantRuns {
		j.tb.Errorf("job %d ran %d times, want %d; error: %v", n, runs, wantRuns, err)
	}
}

var errUnfinished = errors.New("the job fails after its steps, so that they can be replayed")

// steps returns how long count steps of a job take.
func (j *jobs) steps(n int64, count, wantRuns int) (spent time.Duration) {
	runs := 0
	_, _, err := idempotency.Do(context.Background(), j.guard, numbered(n), func(ctx context.Context) (struct{}, error) {
		start := time.Now()
		for i := range count {
			if _, err := idempotency.Step(ctx, strconv.Itoa(i), counted(&runs)); err != nil {
				return struct{}{}, err
			}
		}
		spent = time.Since(start)
		return struct{}{}, errUnfinished
	})
	if !errors.Is(err, errUnfinished) || runs != wantRuns {
		j.tb.Fatalf("job %d ran %d steps, want %d; error: %v", n, runs, wantRuns, err)
	}
	return spent
}

// callRate returns how many calls a second the workers make. Each call gets a number.
func callRate(tb testing.TB, workers int, span time.Duration, call func(n int64)) float64 {
	var calls atomic.Int64
	var group sync.WaitGroup
	start := time.Now()
	for range workers {
		group.Go(func() {
			for time.Since(start) < span && !tb.Failed() {
				call(calls.Add(1))
			}
		})
	}
	group.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds()
}

// A tallyStore counts the calls that an attempt makes.
type tallyStore struct {
	idempotency.Store
	calls atomic.Int64
}

func (s *tallyStore) Claim(ctx context.Context, key string, claim []byte, lease time.Duration) ([]byte, bool, error) {
	s.calls.Add(1)
	return s.Store.Claim(ctx, key, claim, lease)
}

func (s *tallyStore) Renew(ctx context.Context, key string, old, claim []byte, lifetime time.Duration) ([]byte, bool, error) {
	s.calls.Add(1)
	return s.Store.Renew(ctx, key, old, claim, lifetime)
}

func (s *tallyStore) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	s.calls.Add(1)
	return s.Store.Complete(ctx, key, claim, record, ttl)
}

func (s *tallyStore) Release(ctx context.Context, key string, claim []byte) error {
	s.calls.Add(1)
	return s.Store.Release(ctx, key, claim)
}

func (s *tallyStore) Lookup(ctx context.Context, key string) ([]byte, time.Duration, error) {
	s.calls.Add(1)
	return s.Store.Lookup(ctx, key)
}

func TestJobsAndStepsMakeTheManualsRoundTrips(t *testing.T) {
	memory := idempotency.NewMemoryStore(1 << 20)
	defer memory.Close()
	store := &tallyStore{Store: memory}
	j := newJobs(t, store)
	const (
		job     = 2 // its claim, and its result or failure
		resumed = 4 // with a look at the earlier claim, and its takeover
	)
	for _, tc := range []struct {
		name string
		run  func()
		want int64
	}{
		{"a new job", func() { j.run(1, 1) }, job},
		{"a replayed job", func() { j.run(1, 0) }, 1},
		{"four new steps", func() { j.steps(2, 4, 4) }, job + 1 + 4*2},
		{"four replayed steps", func() { j.steps(2, 4, 0) }, resumed + 4},
		{"four replayed steps and two new ones", func() { j.steps(2, 6, 2) }, resumed + 4 + 2*2},
	} {
		tc.run()
		if got := store.calls.Swap(0); got != tc.want {
			t.Errorf("%s: %d calls to the store, want %d", tc.name, got, tc.want)
		}
	}
}
