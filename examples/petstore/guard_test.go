package main

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/examples/petstore/api"
	"github.com/idemgen/idemgen/examples/petstore/bank"
	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/runtime/idemtest"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

// An unwrapped server would compile, serve, and run every retry again.
func TestEveryAnnotatedOperationIsGuarded(t *testing.T) {
	db, err := openDatabase(t.Context(), "sqlite", sqliteDSN(filepath.Join(t.TempDir(), "petstore.db")), sqliteSchema, sqlstore.NewSQLite)
	if err != nil {
		t.Fatal(err)
	}
	defer db.close()
	guard, err := newGuard(db.keys, options{storeTimeout: 30 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer guard.Close()
	bankServer := httptest.NewServer(bank.NewServer())
	defer bankServer.Close()
	handler := newHandler(&server{guard: guard, data: db, bank: bank.Client{URL: bankServer.URL}})

	post := func(path, contentType, body string) *http.Request {
		r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
		r.Header.Set("Authorization", "Bearer token-a")
		r.Header.Set("Content-Type", contentType)
		return r
	}
	photo := upload("pet_1", "", "image")
	idemtest.Verify(t, handler, api.IdempotentPolicies(),
		post("/orders", "application/json", `{"petId":"pet_1","quantity":1}`),
		post("/pets", "application/json", `{"name":"Gecko"}`),
		post("/pets/pet_1/photos", photo.contentType, photo.body))
}

func TestReadinessFollowsTheStore(t *testing.T) {
	server := testserver.StartRedis(t)
	p := start(t, "-redis", server.URL())
	ready := request{route: "GET /ready", token: "none"}
	p.want(ready, http.StatusOK)
	server.Stop()
	p.want(ready, http.StatusServiceUnavailable)
}

func TestDoesNotStartOnARedisThatEvictsKeys(t *testing.T) {
	url := testserver.StartRedis(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru").URL()
	wantFailure(t, "noeviction", "-redis", url)
}

func TestKeysFromTheEnvironmentEncryptAndRotate(t *testing.T) {
	key := func(c string) string { return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(c, 32))) }
	server := testserver.StartRedis(t)
	t.Setenv("PETSTORE_ENCRYPTION_KEY", key("a")+"\n")
	first := start(t, "-redis", server.URL()).want(order("k", 1), http.StatusCreated)

	rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer rdb.Close()
	names := rdb.Keys(t.Context(), "*").Val()
	if len(names) == 0 {
		t.Fatal("Redis is empty")
	}
	for _, name := range names {
		if value := rdb.Get(t.Context(), name).Val(); strings.Contains(value, decode[api.Order](t, first).ChargeID) {
			t.Errorf("Redis has the charge's id in the clear: %q", value)
		}
	}

	t.Setenv("PETSTORE_ENCRYPTION_KEY", key("b"))
	t.Setenv("PETSTORE_DECRYPTION_KEYS", key("c")+" "+key("a"))
	start(t, "-redis", server.URL()).wantReplay(order("k", 1), first)
}

func TestBadKeysAreNamed(t *testing.T) {
	for _, tc := range []struct{ variable, value, want string }{
		{"PETSTORE_ENCRYPTION_KEY", "", "EncryptionKey has 0 bytes"},
		{"PETSTORE_ENCRYPTION_KEY", "not base64", "PETSTORE_ENCRYPTION_KEY needs"},
		{"PETSTORE_DECRYPTION_KEYS", "AAAA,AAAA", "PETSTORE_DECRYPTION_KEYS needs"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			t.Setenv(tc.variable, tc.value)
			wantFailure(t, tc.want)
		})
	}
}
