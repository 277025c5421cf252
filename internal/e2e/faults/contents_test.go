package faults

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// scriptFlusher makes Redis forget its scripts in the middle of each pipeline, by
// adding SCRIPT FLUSH to it. A lone command gets it in front.
type scriptFlusher struct{ split chan struct{} }

func (scriptFlusher) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (scriptFlusher) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (f scriptFlusher) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if !slices.ContainsFunc(commands, isScript) {
			return next(ctx, commands)
		}
		middle := len(commands) / 2
		if slices.ContainsFunc(commands[:middle], isScript) && slices.ContainsFunc(commands[middle:], isScript) {
			select {
			case f.split <- struct{}{}:
			default:
			}
		}
		return next(ctx, slices.Insert(slices.Clone(commands), middle, redis.Cmder(redis.NewStatusCmd(ctx, "script", "flush"))))
	}
}

func isScript(command redis.Cmder) bool { return strings.HasPrefix(command.Name(), "eval") }

func TestForgottenScriptsGoUnnoticed(t *testing.T) {
	t.Parallel()
	t.Run("after a restart", func(t *testing.T) {
		s, db := serveRedis(t, idempotency.Config{})
		before := s.post(request{key: "before"}).wantCreated(t)
		db.Restart()
		s.onNextRun(answers(http.StatusBadGateway))
		s.post(request{}).wantFresh(t, http.StatusBadGateway)
		after := s.post(request{}).wantCreated(t)
		s.post(request{}).wantReplayOf(t, after)
		s.post(request{key: "before"}).wantReplayOf(t, before)
		s.log.Want(t)
	})
	t.Run("within a pipeline", func(t *testing.T) {
		client := dial(t, &redis.Options{Addr: startRedis(t).Addr})
		flusher := scriptFlusher{split: make(chan struct{}, 1)}
		client.AddHook(flusher)
		s := serve(t, idempotency.Config{Store: redisstore.New(client)})
		keys := 0
		testwait.For(t, "a pipeline with scripts on both sides of the flush", func() bool {
			// Handlers that end together send their records together.
			var together sync.WaitGroup
			pending := map[string]<-chan reply{}
			together.Add(32)
			for range 32 {
				s.onNextRun(func(w http.ResponseWriter, r *http.Request) {
					together.Done()
					together.Wait()
					created(w, r)
				})
				keys++
				pending[strconv.Itoa(keys)] = s.start(t.Context(), request{key: strconv.Itoa(keys)})
			}
			for key, first := range pending {
				own := receive(t, first).wantCreated(t)
				s.post(request{key: key}).wantReplayOf(t, own)
			}
			return len(flusher.split) > 0
		})
		s.wantRuns(t, keys)
		s.log.Want(t)
	})
}

func TestFullStoreRefusesOnlyNewKeys(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) idempotency.Store{
		"redis": func(t *testing.T) idempotency.Store {
			return storeAt(t, startRedis(t, "--maxmemory", "8mb", "--maxmemory-policy", "noeviction").Addr)
		},
		"memory": func(t *testing.T) idempotency.Store {
			store := idempotency.NewMemoryStore(4 << 20)
			t.Cleanup(store.Close)
			return store
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := tapInto(open(t))
			s := serve(t, idempotency.Config{Store: store, Lease: shortLease})
			stored := s.post(request{}).wantCreated(t)
			started, resume := s.holdNextRun(t, created)
			running := s.start(t.Context(), request{key: "running"})
			receive(t, started)

			// Redis's use of memory wavers, so the last value goes far past the limit.
			must(t, store.Complete(t.Context(), "ballast", []byte("claim"), make([]byte, 12<<20), time.Hour))
			for i := range 5 {
				s.post(request{key: strconv.Itoa(i)}).wantRefusal(t, unavailable)
			}
			s.post(request{}).wantReplayOf(t, stored)
			s.post(request{body: `{"amount":7}`}).wantRefusal(t, reused)
			s.wantRuns(t, 2)
			s.log.Want(t, "the store is failing")

			// A handler that was let in keeps its claim, and gets its record stored.
			store.awaitRenewals(t, 4, func() { s.post(request{key: "running"}).wantRefusal(t, inFlight) })
			resume()
			own := receive(t, running).wantCreated(t)
			serve(t, idempotency.Config{Store: store}).post(request{key: "running"}).wantReplayOf(t, own)

			must(t, store.Delete(t.Context(), "ballast"))
			s.retry(t, request{key: "0"}, unavailable).wantCreated(t)
		})
	}
}

// A keySpy tells a test the store's name for the last key that was claimed.
type keySpy struct {
	idempotency.Store
	last atomic.Value
}

func (s *keySpy) Claim(ctx context.Context, key string, claim []byte, lease time.Duration) ([]byte, bool, error) {
	s.last.Store(key)
	return s.Store.Claim(ctx, key, claim, lease)
}

func TestUnreadableRecordIsNeverAMiss(t *testing.T) {
	onEachStore(t, func(t *testing.T, store idempotency.Store) {
		spy := &keySpy{Store: store}
		s := serve(t, idempotency.Config{Store: spy})
		ctx, proceeds := t.Context(), request{path: "/notes"}
		s.post(proceeds).wantCreated(t)
		key := spy.last.Load().(string)
		record, _, err := store.Claim(ctx, key, []byte("claim"), time.Hour)
		must(t, err)

		changed := func(at int) []byte {
			b := slices.Clone(record)
			b[at]++
			return b
		}
		for name, value := range map[string][]byte{
			"later format":        changed(0),
			"changed fingerprint": changed(10),
			"changed body":        changed(len(record) - 8),
			"cut short":           record[:len(record)-1],
			"one byte":            record[:1],
			"text":                []byte("written by someone else"),
		} {
			t.Run(name, func(t *testing.T) {
				must(t, store.Delete(ctx, key))
				must(t, store.Complete(ctx, key, []byte("claim"), value, time.Hour))
				s.post(proceeds).wantRefusal(t, unavailable)
				s.post(request{}).wantRefusal(t, unavailable)
			})
		}
		s.wantRuns(t, 1)
		s.log.Want(t, "cannot be read")

		must(t, s.guard.Forget(ctx, idempotency.Anonymous, "k", ""))
		s.post(proceeds).wantCreated(t)
	})
}

func TestForeignRedisValueIsNeverAMiss(t *testing.T) {
	t.Parallel()
	s, db := serveRedis(t, idempotency.Config{})
	ctx, proceeds := t.Context(), request{path: "/notes"}
	s.post(proceeds).wantCreated(t)
	key := db.onlyKey(t)
	for _, command := range [][]any{{"set", key, ""}, {"rpush", key, "item"}} {
		must(t, db.admin.Del(ctx, key).Err())
		must(t, db.admin.Do(ctx, command...).Err())
		s.post(proceeds).wantRefusal(t, unavailable)
	}
	s.wantRuns(t, 1)
}
