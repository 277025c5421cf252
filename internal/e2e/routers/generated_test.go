package routers

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	errorschema "github.com/idemgen/idemgen/internal/e2e/routers/servers/errorschema"
	idempotency "github.com/idemgen/idemgen/runtime"
)

func TestEveryServersCodeIsCurrent(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("servers/servers.go")
	if err != nil {
		t.Fatal(err)
	}
	commands := strings.Split(string(source), "//go:generate ")[1:]
	if len(commands) == 0 {
		t.Fatal("servers.go has no command")
	}
	// Each run of go tool would load the generator's packages again.
	generator, err := exec.CommandContext(t.Context(), "go", "tool", "-n", "idemgen").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range commands {
		words := slices.Insert(strings.Fields(command), 3, "-check") // go tool idemgen, or go run ./scripted
		if words[2] == "idemgen" {
			words = slices.Replace(words, 0, 3, strings.TrimSpace(string(generator)))
		}
		cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
		cmd.Dir = "servers"
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %v; run go generate in servers\n%s", cmd, err, out)
		}
	}
}

func (m misuse) check(t *testing.T) {
	defer func() {
		if message := fmt.Sprint(recover()); !strings.Contains(message, m.advice) {
			t.Errorf("got the panic %s, want one with %q", message, m.advice)
		}
	}()
	m.construct()
}

func TestMisusePanicsAtConstruction(t *testing.T) {
	everywhere(t, func(s *service) {
		if s.app(); len(s.misuses) == 0 {
			s.Fatal("the router's file has not called generated.server")
		}
		for _, m := range s.misuses {
			m.check(s.T)
		}
	})
}

func TestErrorSchemaNeedsErrorBody(t *testing.T) {
	constructions := map[string]func(*idempotency.Guard){
		"plain": func(guard *idempotency.Guard) {
			errorschema.WithIdempotency(struct{ errorschema.ServerInterface }{}, guard, anonymous)
		},
		"strict": func(guard *idempotency.Guard) {
			errorschema.NewIdempotentStrictHandler(struct {
				errorschema.StrictServerInterface
			}{}, nil, guard, anonymous)
		},
	}
	for name, construct := range constructions {
		t.Run(name, func(t *testing.T) {
			s := custom(t, func(s *service) app { construct(s.guard); return app{} })
			misuse{"ErrorBody", func() { s.app() }}.check(t)
			s.config.ErrorBody = func(p idempotency.Problem) any { return p.Title }
			s.app()
		})
	}
}

// allocations returns the fewest that a keyed request takes, without a socket.
// Under the race detector, pools drop what they hold at random.
func (s *service) allocations(route string) float64 {
	const body = `{"item":"tea"}`
	method, path, _ := strings.Cut(route, " ")
	header := map[string]string{"Content-Type": "application/json", "Authorization": "ann", keyHeader: "key-1"}
	var serve func() (status int)
	if a := s.app(); a.fast != nil {
		serve = func() int {
			var c fasthttp.RequestCtx
			for name, value := range header {
				c.Request.Header.Set(name, value)
			}
			c.Request.Header.SetMethod(method)
			c.Request.SetRequestURI(path)
			c.Request.SetBodyString(body)
			a.fast.Handler(&c)
			return c.Response.StatusCode()
		}
	} else {
		serve = func() int {
			w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
			for name, value := range header {
				r.Header.Set(name, value)
			}
			a.handler.ServeHTTP(w, r)
			return w.Code
		}
	}
	if status := serve(); status != http.StatusCreated {
		s.Fatalf("got %d", status)
	}
	fewest := math.Inf(1)
	for range 40 {
		fewest = min(fewest, testing.AllocsPerRun(1, func() { serve() }))
	}
	return fewest
}

func TestUnannotatedOperationAddsNoAllocation(t *testing.T) {
	where(t, anywhere, func(s *service) {
		bare := newService(s.T, s.router, s.strict)
		bare.unguarded = true
		if with, without := s.allocations(notes), bare.allocations(notes); with != without {
			s.Errorf("%v allocations with the guard, %v without", with, without)
		}
	})
}
