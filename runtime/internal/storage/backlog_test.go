package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

var errDown = errors.New("the shard is down")

// sharded is a memory store on which the keys that start with "down" fail, and
// all others do while it is off.
type sharded struct {
	storage.Backend
	off      atomic.Bool
	calls    atomic.Int32
	distance atomic.Int64
	log      strings.Builder
}

func (*sharded) Shard(key string) string { return fmt.Sprint(strings.HasPrefix(key, "down")) }

func (s *sharded) reach(key string) error {
	if s.calls.Add(1); s.off.Load() || strings.HasPrefix(key, "down") {
		time.Sleep(10 * time.Millisecond)
		return errDown
	}
	time.Sleep(time.Duration(s.distance.Load()))
	return nil
}

func (s *sharded) Claim(ctx context.Context, key string, claim []byte, lease time.Duration) ([]byte, bool, error) {
	if err := s.reach(key); err != nil {
		return nil, false, err
	}
	return s.Backend.Claim(ctx, key, claim, lease)
}

func (s *sharded) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	if err := s.reach(key); err != nil {
		return err
	}
	return s.Backend.Complete(ctx, key, claim, record, ttl)
}

func (s *sharded) Release(ctx context.Context, key string, claim []byte) error {
	if err := s.reach(key); err != nil {
		return err
	}
	return s.Backend.Release(ctx, key, claim)
}

var codec record.Codec

func open(t *testing.T) (*storage.Store, *sharded) {
	memory := idempotency.NewMemoryStore(1 << 30)
	t.Cleanup(memory.Close)
	backend := &sharded{Backend: memory}
	log := storage.NewLog(slog.New(slog.NewTextHandler(&backend.log, nil)))
	return storage.New(storage.Options{Layers: []storage.Backend{backend}, Timeout: 2 * time.Second, Lease: 30 * time.Second, Codec: &codec, Log: log}), backend
}

// result returns the write of a result of size bytes.
func result(key string, size int) storage.Write {
	value := codec.Encode(key, &record.Record{Kind: record.Result, Data: make([]byte, size)})
	return storage.Write{Kind: storage.Record, Key: key, Old: []byte("claim"), Value: value, Lifetime: time.Hour, Rivalled: true}
}

// claim sends a claim of attempt n, which is undone if that fails.
func claim(t *testing.T, store *storage.Store, key string, n int) []byte {
	own := record.Attempt{Owner: record.Token{1, byte(n), byte(n >> 8)}, TTL: time.Hour}
	value := codec.Encode(key, &record.Record{Kind: record.Claim, Attempt: own})
	undo := storage.Write{Kind: storage.Undo, Key: key, Attempt: own, Old: value}
	_, _, _ = store.Swap(t.Context(), storage.Fresh, storage.Swap{Key: key, Claim: value, Lifetime: time.Hour, Undo: &undo})
	return value
}

func TestCloseTriesEveryRecordPastAShardThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, backend := open(t)
		backend.off.Store(true)
		for i := range 600 {
			store.Write(t.Context(), result(fmt.Sprint([]string{"down", "up"}[i/500], i), 1))
		}
		synctest.Wait()
		backend.off.Store(false)
		if lost := store.Close(); lost != 500 {
			t.Errorf("%d records are lost, want those of the one shard", lost)
		}
		time.Sleep(time.Second)
	})
}

func TestOnlyARivalsRecordIsTakenForASecondRunAtScale(t *testing.T) {
	const size = 65 << 20 // more than the backlog keeps
	for held, want := range map[int]bool{size: false, 1: true} {
		synctest.Test(t, func(t *testing.T) {
			store, backend := open(t)
			_ = backend.Complete(t.Context(), "k", nil, result("k", held).Value, time.Hour)
			backend.off.Store(true)
			late := store.Write(t.Context(), result("k", size)).Late
			time.Sleep(time.Minute)
			backend.off.Store(false)
			<-late
			if lost := store.Close(); lost > 0 || strings.Contains(backend.log.String(), "may have run twice") != want {
				t.Errorf("with %d bytes in the store, %d are lost and the log is:\n%s", held, lost, &backend.log)
			}
		})
	}
}

func TestFailedClaimsAddLittleLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, backend := open(t)
		for i := range 1000 {
			claim(t, store, fmt.Sprint("down", i), i)
		}
		before := backend.calls.Load()
		time.Sleep(time.Minute)
		if backend.calls.Load()-before > 25*60 {
			t.Errorf("1,000 failed claims made %d calls in a minute", backend.calls.Load()-before)
		}
		store.Close()
		time.Sleep(time.Second)
	})
}

func TestAClaimThatArrivesAfterItsUndoingIsUndoneAgain(t *testing.T) {
	for _, outage := range []time.Duration{0, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			store, backend := open(t)
			defer store.Close()
			backend.off.Store(true)
			value := claim(t, store, "k", 1)
			time.Sleep(outage)
			backend.off.Store(false)
			time.Sleep(time.Second)
			_, _, _ = backend.Claim(t.Context(), "k", value, time.Hour)
			time.Sleep(3 * time.Second)
			if left, _, _ := backend.Lookup(t.Context(), "k"); bytes.Equal(left, value) {
				t.Errorf("after an outage of %v, the claim stays", outage)
			}
		})
	}
}

func TestUndoingsDoNotWaitBehindRepeatsOrForADistantStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, backend := open(t)
		backend.off.Store(true)
		for i := range 1000 {
			_, _, _ = backend.Backend.Claim(t.Context(), fmt.Sprint(i), claim(t, store, fmt.Sprint(i), i), time.Hour)
		}
		backend.distance.Store(int64(100 * time.Millisecond))
		backend.off.Store(false)
		time.Sleep(3 * time.Second)
		for i := range 1000 {
			if left, _, _ := backend.Lookup(t.Context(), fmt.Sprint(i)); left != nil {
				t.Errorf("claim %d is not yet undone", i)
				break
			}
		}
		store.Close()
		time.Sleep(time.Second)
	})
}

func TestAShardThatIsDownTakesNoRoomFromAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, backend := open(t)
		backend.off.Store(true)
		store.Write(t.Context(), result("down", 63<<20))
		up := result("up", 2<<20)
		late := store.Write(t.Context(), up).Late
		time.Sleep(time.Minute)
		backend.off.Store(false)
		<-late
		if held, _, _ := backend.Lookup(t.Context(), "up"); !bytes.Equal(held, up.Value) {
			t.Errorf("the key holds %d bytes of %d", len(held), len(up.Value))
		}
		store.Close()
	})
}

func TestNewWorkIsShedBeforeARecordIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _ := open(t)
		w := result("down", 1<<20)
		for i := range 513 {
			w.Key = fmt.Sprint("down", i)
			store.Write(t.Context(), w)
		}
		for key, want := range map[string]error{"down": storage.ErrOverloaded, "up": nil} {
			if _, err := store.Lookup(t.Context(), storage.Fresh, key); !errors.Is(err, want) {
				t.Errorf("new work on the shard that is %s: %v", key, err)
			}
		}
		if lost := store.Close(); lost != 513 {
			t.Errorf("%d records were still waiting", lost)
		}
	})
}
