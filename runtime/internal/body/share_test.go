package body_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/body"
)

func TestLongHandlersOfOneCallerLeaveRoomForOthers(t *testing.T) {
	for name, c := range map[string]struct {
		policy idempotency.Policy
		field  string // in which the greedy caller sends its key
	}{
		"key in a header": {idempotency.Policy{}, "k"},
		"key in the body": {idempotency.Policy{KeyBody: "/k"}, "k"},
		"no key":          {idempotency.Policy{KeyBody: "/k"}, "x"},
	} {
		t.Run(name, func(t *testing.T) {
			const filed = 100
			body.LeaveRoom(t, 8*filed)
			store := idempotency.NewMemoryStore(1 << 20)
			defer store.Close()
			guard, err := idempotency.New(idempotency.Config{Store: store, Prefix: "test", MaxRequestBytes: body.TestLimit, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				t.Fatal(err)
			}
			defer guard.Close()

			// send returns the status of a large request, whose handler calls during.
			send := func(caller, field string, key int, during func()) int {
				form := fmt.Sprintf("%s=%d&a=", field, key)
				form += strings.Repeat("x", body.Small+1+filed-len(form))
				r, w := httptest.NewRequest(http.MethodPost, "/uploads", strings.NewReader(form)), httptest.NewRecorder()
				r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				r.Header.Set("Idempotency-Key", fmt.Sprint(key))
				guard.Middleware(c.policy, func(*http.Request) string { return caller })(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					during()
					if got, err := io.ReadAll(r.Body); err != nil || string(got) != form {
						t.Errorf("a handler of %s read %d of %d bytes, and %v", caller, len(got), len(form), err)
					}
				})).ServeHTTP(w, r)
				return w.Code
			}
			var hoard func(running int)
			hoard = func(running int) {
				status := send("mallory", c.field, running, func() { hoard(running + 1) })
				if status == http.StatusOK {
					return
				}
				if other := send("alice", "k", 0, func() {}); running != 7 || status != http.StatusServiceUnavailable || other != http.StatusOK {
					t.Errorf("with %d handlers running, their caller got %d, and another %d", running, status, other)
				}
			}
			hoard(0)
		})
	}
}
