package operating

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

func TestMaxRunFreesTheKeyOfAHungHandler(t *testing.T) {
	onEach(t, func(t *testing.T, s site) {
		var outcome string
		stuck := newInstance(t, s.store, idempotency.Config{
			Lease: 300 * time.Millisecond, MaxRun: 250 * time.Millisecond,
			Observe: func(_ context.Context, e idempotency.Event) { outcome = e.Outcome },
		})
		healthy := newInstance(t, s.store, idempotency.Config{}).route(idempotency.ReplayFinal, sendReport)

		// The handler hangs for as long as the retries take, whatever its context says.
		late := stuck.route(idempotency.ReplayFinal, func(w http.ResponseWriter, r *http.Request) {
			testwait.For(t, "the handler's context to end", func() bool { return r.Context().Err() != nil })
			if cause := context.Cause(r.Context()); !errors.Is(cause, context.DeadlineExceeded) || !strings.Contains(cause.Error(), "MaxRun") {
				t.Errorf("the context ended with %v, want a deadline that names MaxRun", cause)
			}
			var retry answer
			testwait.For(t, "the key to be free", func() bool {
				retry = healthy.post("alice", "k1")
				return retry != inFlight
			})
			expect(t, "the retry", retry, freshReport)
			_, _ = io.WriteString(w, "late")
		}).post("alice", "k1")

		expect(t, "the hung handler's client", late, answer{status: http.StatusOK, body: "late"})
		expect(t, "a retry after it woke", healthy.post("alice", "k1"), replayReport)
		if log := stuck.log.String(); outcome != idempotency.OutcomeClaimLost || !strings.Contains(log, "took over a key") {
			t.Errorf("its outcome is %q and its log %q, want both to tell of the second run", outcome, log)
		}
	}, "memory", "Redis", "Postgres")
}
