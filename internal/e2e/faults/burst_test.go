package faults

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// The guard has its default lease and timeout, and the store a default pool.
func TestLargeResponsesThatFinishTogetherAreAllStoredInPostgresAtScale(t *testing.T) {
	const crowd = 250
	db := startPostgres(t).newDatabase(t)
	var log testguard.Log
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
	var large sync.WaitGroup
	answered := make(chan struct{}, crowd)
	for i := range crowd {
		large.Go(func() {
			defer func() { answered <- struct{}{} }()
			post(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = bytes.NewReader(body).WriteTo(w)
				started <- struct{}{}
				<-finish
			}, fmt.Sprint("large-", i))
		})
		receive(t, started)
	}
	close(finish)

	// Until then the race detector, with so much to copy, can starve the process for a timeout.
	receive(t, answered)

	var small, refused, stored int
	pool := db.pool(t, db.Addr)
	for deadline := time.Now().Add(time.Minute); stored < crowd && time.Now().Before(deadline); small++ {
		if post(created, fmt.Sprint("small-", small)).Code != http.StatusCreated {
			refused++
		}
		must(t, pool.QueryRow(t.Context(), `SELECT count(*) FROM idempotency_records WHERE length(record) > $1`, len(body)).Scan(&stored))
	}
	large.Wait()
	if refused > 0 {
		t.Errorf("%d of %d small requests were refused", refused, small)
	}
	if stored != crowd {
		t.Errorf("%d of %d responses are stored", stored, crowd)
	}
	if t.Failed() {
		log.Want(t)
	}
}
