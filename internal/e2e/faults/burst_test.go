package faults

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// The guard has its default lease and timeout, and the store a default pool.
func TestLargeResponsesThatFinishTogetherAreAllStoredInPostgres(t *testing.T) {
	const crowd = 250
	db := startPostgres(t).newDatabase(t)
	var log logLines
	guard, err := idempotency.New(idempotency.Config{Prefix: "faults", Store: db.store(t), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	t.Cleanup(func() { guard.Close() })
	guarded := guard.Middleware(idempotency.Policy{Operation: "POST /"}, func(*http.Request) string { return "ada" })
	post := func(handler http.HandlerFunc, key string) *httptest.ResponseRecorder {
		w, r := &httptest.ResponseRecorder{}, httptest.NewRequest(http.MethodPost, "/", nil) // It keeps no body.
		r.Header.Set("Idempotency-Key", key)
		guarded(handler).ServeHTTP(w, r)
		return w
	}

	body := make([]byte, 1<<20)
	_, _ = rand.Read(body) // so that nothing compresses it
	started, finish := make(chan struct{}, crowd), make(chan struct{})
	var (
		large sync.WaitGroup
		left  atomic.Int32
	)
	left.Store(crowd)
	for i := range crowd {
		large.Go(func() {
			defer left.Add(-1)
			post(func(w http.ResponseWriter, _ *http.Request) {
				started <- struct{}{}
				<-finish
				_, _ = bytes.NewReader(body).WriteTo(w)
			}, fmt.Sprint("large-", i))
		})
		receive(t, started)
	}
	close(finish)

	var small, refused int
	for ; left.Load() > 0; small++ {
		if post(created, fmt.Sprint("small-", small)).Code != http.StatusCreated {
			refused++
		}
	}
	large.Wait()
	if refused > 0 {
		t.Errorf("%d of %d small requests were refused", refused, small)
	}
	guard.Close() // It waits for records that are still on their way.
	var stored int
	must(t, db.pool(t, db.Addr).QueryRow(t.Context(), `SELECT count(*) FROM idempotency_records WHERE length(record) > $1`, len(body)).Scan(&stored))
	if stored != crowd {
		t.Errorf("%d of %d responses are stored", stored, crowd)
	}
	if t.Failed() {
		log.want(t)
	}
}
