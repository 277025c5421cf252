package routers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/stdhttp"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

// failures is a test that only notes how it fails.
type failures struct {
	testing.TB
	messages []string
}

func (f *failures) Errorf(format string, args ...any) {
	f.messages = append(f.messages, fmt.Sprintf(format, args...))
}

// verify runs idemtest.Verify on every guarded operation, and returns its failures.
func (s *service) verify() []string {
	var requests []*http.Request
	for _, route := range []string{orders, payments, quotes, uploads, cancellations, refunds, imports} {
		method, path, _ := strings.Cut(route, " ")
		r := httptest.NewRequest(method, path, strings.NewReader(`{"item":"tea"}`))
		r.Header = http.Header{"Authorization": {"Bearer ann"}, "Content-Type": {"application/json"}}
		requests = append(requests, r)
	}
	a, noted := s.app(), &failures{TB: s.T}
	if a.fast != nil {
		a.handler = a.adapted
	}
	idemtest.Verify(noted, a.handler, api.IdempotentPolicies(), requests...)
	return noted.messages
}

func TestVerifyPassesAGuardedServer(t *testing.T) {
	everywhere(t, func(s *service) {
		for _, failure := range s.verify() {
			s.Error(failure)
		}
		s.ran(int64(len(api.IdempotentPolicies())))
	})
}

func TestVerifyNamesEachOperationOfAnUnwrappedServer(t *testing.T) {
	everywhere(t, func(s *service) {
		s.unguarded = true
		got, policies := s.verify(), api.IdempotentPolicies()
		if len(got) != len(policies) {
			s.Fatalf("got %q, want a failure for each of %d operations", got, len(policies))
		}
		for i, policy := range policies {
			if !strings.Contains(got[i], policy.Operation+": ") || !strings.Contains(got[i], "wrap") {
				s.Errorf("the failure of %s is %q", policy.Operation, got[i])
			}
		}
	})
}

// books has the handler make an id and book it in a step, and counts the bookings. A wrong
// handler answers with the id that it has just made, and a right one with the step's result.
func (s *service) books(wrong bool) *atomic.Int64 {
	var bookings atomic.Int64
	s.handler = func(ctx context.Context, _ string) script.Reply {
		id := rand.Text()
		booked, err := idempotency.Step(ctx, "book", func(context.Context) (string, error) {
			bookings.Add(1)
			return id, nil
		})
		if err != nil {
			return textReply(http.StatusInternalServerError, err.Error())
		}
		if wrong {
			booked = id
		}
		return script.Reply{Status: http.StatusCreated, JSON: map[string]any{"item": booked, "a": 1, "b": 2, "c": 3}}
	}
	return &bookings
}

// resumable returns the operations whose policy lets a retry resume.
func resumable() (operations []string) {
	for _, policy := range api.IdempotentPolicies() {
		if policy.Replay != idempotency.ReplayAll {
			operations = append(operations, policy.Operation)
		}
	}
	return operations
}

func TestVerifyPassesAHandlerThatResumes(t *testing.T) {
	everywhere(t, func(s *service) {
		bookings, operations := s.books(false), int64(len(api.IdempotentPolicies()))
		for _, failure := range s.verify() {
			s.Error(failure)
		}
		if s.ran(operations + int64(len(resumable()))); bookings.Load() != operations {
			s.Errorf("got %d bookings, want %d", bookings.Load(), operations)
		}
	})
}

func TestVerifyCatchesAnIDMadeOutsideAStep(t *testing.T) {
	everywhere(t, func(s *service) {
		s.books(true)
		got, operations := strings.Join(s.verify(), "\n"), resumable()
		for _, operation := range operations {
			if !strings.Contains(got, operation+": the handler cannot resume") {
				s.Errorf("%s is not among the failures: %s", operation, got)
			}
		}
	})
}
