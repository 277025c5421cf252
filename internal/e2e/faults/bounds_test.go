package faults

import (
	"context"
	"flag"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	idempotency "github.com/idemgen/idemgen/runtime"
)

var long = flag.Bool("long", false, "also run the tests that need gigabytes")

// A handler that was let in always gets its record stored.
func TestMemoryStoreOutgrowsItsSizeOnlyByTheResponsesInFlight(t *testing.T) {
	t.Parallel()
	const size, inFlight, response = 256 << 10, 12, 64 << 10
	store := idempotency.NewMemoryStore(size)
	t.Cleanup(store.Close)
	s := serve(t, idempotency.Config{Store: store})
	var replies [inFlight]<-chan reply
	var resumes [inFlight]func()
	for i := range inFlight {
		var started <-chan context.Context
		started, resumes[i] = s.holdNextRun(t, writes(strings.Repeat("x", response)))
		replies[i] = s.start(t.Context(), request{key: strconv.Itoa(i)})
		receive(t, started)
	}
	for i, resume := range resumes {
		resume()
		own := receive(t, replies[i]).wantFresh(t, http.StatusOK)
		s.post(request{key: strconv.Itoa(i)}).wantReplayOf(t, own)
	}
	s.post(request{}).wantRefusal(t, unavailable)
	s.wantRuns(t, inFlight)
}

func TestTemporaryFilesOfAProcessAreBounded(t *testing.T) {
	if !*long {
		t.Skip("writes 2 GiB; run it with -long")
	}
	const uploads, size, share = 200, 20_000_000, 2 << 30 / 8 * 7 // of one caller
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	var b backend
	// The bound is the process's, so two guards share it.
	config := idempotency.Config{MaxRequestBytes: 32 << 20}
	handlers := [...]http.Handler{api.Guarded(newGuard(t, config), b.ServeHTTP), api.Guarded(newGuard(t, config), b.ServeHTTP)}
	body := strings.Repeat("x", size)
	send := func(i int) <-chan reply {
		return aside(t, handlers[i%2], request{path: "/uploads", key: strconv.Itoa(i), contentType: "image/png", body: body})
	}

	var running []<-chan reply
	started, resumed := make(chan struct{}), make(chan struct{})
	for i := range uploads {
		b.onNextRun(func(w http.ResponseWriter, r *http.Request) {
			select {
			case started <- struct{}{}:
				<-resumed
			case <-resumed:
			}
			created(w, r)
		})
		replies := send(i)
		select {
		case <-started:
			running = append(running, replies)
		case r := <-replies:
			r.wantRefusal(t, unavailable)
		}
	}
	// The first MiB of each body is in memory.
	if held := len(running) * (size - 1<<20); held > share || held < share*9/10 {
		t.Errorf("%d uploads were let in, which hold %d MiB; want a little under %d", len(running), held>>20, share>>20)
	}
	direct(t, api.Guarded(newGuard(t, idempotency.Config{}), created), request{}).wantCreated(t) // a small body needs no file
	close(resumed)
	for _, replies := range running {
		receive(t, replies).wantCreated(t)
	}
	receive(t, send(uploads)).wantCreated(t)
	if files := filesIn(t, temporary); len(files) > 0 {
		t.Errorf("%d files are left", len(files))
	}
}
