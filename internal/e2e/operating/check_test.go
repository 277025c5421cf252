package operating

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// expectRemedy expects the remedy in the log, unasked, and then from Check.
func expectRemedy(t *testing.T, i instance, remedy string) {
	t.Helper()
	testwait.For(t, "the log to name "+remedy, func() bool { return strings.Contains(i.log.String(), remedy) })
	if err := i.Check(t.Context()); err == nil || !strings.Contains(err.Error(), remedy) {
		t.Errorf("Check gave %v, want an error that names %s", err, remedy)
	}
}

func TestCheckPassesOnAFitStoreAndLeavesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, s site) {
		one := newInstance(t, unwrapper{s.store}, idempotency.Config{})
		check(t, one.Check(t.Context()))
		check(t, one.Close())
		if dump, log := s.dump(), one.log.String(); len(dump) > 0 || log != "" {
			t.Errorf("Check left %q in the store, and %q in the log", dump, log)
		}
	}, "Redis", "Postgres")
}

func TestAnEvictingRedisIsReportedThroughAWrapper(t *testing.T) {
	t.Parallel()
	s := startRedis(t, "--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru")
	one := newInstance(t, unwrapper{unwrapper{s.store}}, idempotency.Config{})
	rt := one.route(idempotency.ReplayFinal, sendReport)
	expect(t, "a request", rt.post("alice", "k1"), freshReport)
	expectRemedy(t, one, "noeviction")

	expect(t, "a request after the warning", rt.post("alice", "k2"), freshReport)
	check(t, one.Close())
	if log := one.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "the store failed its check") {
		t.Errorf("the log is %q, want one line on the check", log)
	}
	if err := newInstance(t, wrapper{s.store}, idempotency.Config{}).Check(t.Context()); err != nil {
		t.Errorf("without Unwrap, Check gave %v, though it cannot see the store", err)
	}
}

func TestPostgresWithoutTablesIsReportedThroughAWrapper(t *testing.T) {
	t.Parallel()
	store := pgstore.New(newPool(t, testserver.StartPostgres(t).URL()))
	one := newInstance(t, unwrapper{store}, idempotency.Config{})
	expectRemedy(t, one, "Migrate")
	if err := one.Check(t.Context()); err == nil || !strings.Contains(err.Error(), "search_path") {
		t.Errorf("Check gave %v, want the store's own finding", err)
	}
	rt := one.route(idempotency.ReplayFinal, func(http.ResponseWriter, *http.Request) {})
	expect(t, "a request", rt.post("alice", "k1"), unavailable)

	check(t, store.Migrate(t.Context()))
	check(t, one.Check(t.Context()))
	expect(t, "a request after the remedy", rt.post("alice", "k2"), answer{status: http.StatusOK})
}
