package replicas

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
)

func TestAReplicaThatIsLostForGoodCostsFifteenSeconds(t *testing.T) {
	t.Parallel()
	master := testserver.StartRedis(t)
	replica := master.AddReplica()
	service := newInstance(t, redis.NewClient(&redis.Options{Addr: master.Addr}), 0, func(string) {})
	if status := service.post("first"); status != http.StatusCreated {
		t.Fatalf("a first request got %d", status)
	}
	replica.Kill()
	lost, keys := time.Now(), 0
	var lastRefused time.Duration // when that request was sent
	served := testwait.Until(func() bool {
		sent := time.Since(lost)
		keys++
		if service.post(fmt.Sprint(keys)) == http.StatusCreated {
			return true
		}
		lastRefused = sent
		return false
	})
	if outage := time.Since(lost); !served || outage < 15*time.Second || lastRefused > 16*time.Second {
		t.Errorf("a request after %v was refused, and after %v one was served: %t", lastRefused, outage, served)
	}
}

func TestAMissingReplicaRefusesOnlyNewKeys(t *testing.T) {
	t.Parallel()
	master := testserver.StartRedis(t)
	replica := master.AddReplica()
	var runs ledger
	service := newInstance(t, redis.NewClient(&redis.Options{Addr: master.Addr}), 1, func(key string) { runs.of(key).Add(1) })
	wantCreated := func(key string) {
		t.Helper()
		if !testwait.Until(func() bool { return service.post(key) == http.StatusCreated }) || runs.of(key).Load() != 1 {
			t.Fatalf("%s gets %d, after %d runs", key, service.post(key), runs.of(key).Load())
		}
	}
	wantCreated("stored")

	replica.Pause()
	if status := service.post("new"); status != http.StatusServiceUnavailable || runs.of("new").Load() != 0 {
		t.Errorf("a new key got %d, and ran %d times", status, runs.of("new").Load())
	}
	wantCreated("stored")

	replica.Resume()
	wantCreated("new")
}
