package crash

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgen/idemgen/examples/petstore/bank"
	"github.com/idemgen/idemgen/internal/testserver"
)

var kills = flag.Int("kills", 8, "how often each run kills its service")

func TestExactlyOnce(t *testing.T) {
	t.Parallel()
	program, control := build(t, petstoreDir), build(t, petstoreDir, unprotected, diesOnSignal)
	t.Run("Postgres", func(t *testing.T) {
		t.Parallel()
		testPostgres(t, program, control)
	})
	t.Run("MySQL", func(t *testing.T) {
		t.Parallel()
		server := testserver.StartMySQL(t)
		testPets(t, program, control, func(t *testing.T, program string) petShop { return onMySQL(t, server, program) })
	})
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		testPets(t, build(t, petstoreDir, diesOnSignal), control, onSQLite)
	})
}

func testPets(t *testing.T, program, control string, open func(t *testing.T, program string) petShop) {
	t.Run("killed", func(t *testing.T) {
		t.Parallel()
		received, rows := addPetsWhileKilling(open(t, program))
		for key, ids := range received {
			if len(rows[key]) != 1 || ids[0] != rows[key][0] || ids[1] != rows[key][0] {
				t.Errorf("key %s has the rows %q, and its clients ended with %q", key, rows[key], ids)
			}
		}
		if len(rows) != len(received) {
			t.Errorf("%d keys have rows, and %d were sent", len(rows), len(received))
		}
	})
	// This run shows that the one above would notice a duplicate.
	t.Run("killed, without CompleteTx", func(t *testing.T) {
		t.Parallel()
		if _, rows := addPetsWhileKilling(open(t, control)); duplicates(rows) == 0 {
			t.Error("no key has two rows")
		}
	})
}

func testPostgres(t *testing.T, program, control string) {
	server, idemctl := testserver.StartPostgres(t), build(t, idemctlDir)
	open := func(t *testing.T, program string) *shop {
		return newShop(t, server, bank.NewServer(), program, "-order-time", "2ms")
	}
	run := func(name, program string, test func(*testing.T, *shop)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t, program))
		})
	}

	testPets(t, program, control, func(t *testing.T, program string) petShop { return onPostgres(open(t, program)) })
	run("killed, in three steps", program, func(t *testing.T, s *shop) {
		for key, o := range orderWhileKilling(s) {
			if !o.whole() {
				t.Errorf("key %s: %+v", key, *o)
			}
		}
	})
	run("killed, without retries", program, resumeFinishesEveryOrder(idemctl))

	// These runs show that those above would notice a duplicate, or an order that is half done.
	run("killed, without retries or Resume", program, ordersStayHalfDone(idemctl))
	run("killed, without steps", control, func(t *testing.T, s *shop) {
		if count(orderWhileKilling(s), func(o *order) bool { return o.duplicated() && !o.whole() }) == 0 {
			t.Error("no order was reserved or booked twice")
		}
	})

	for _, level := range []string{"read committed", "repeatable read", "serializable"} {
		run("paused, "+level, program, pauseOwner(level))
	}
}

// petCall adds a pet whose name is key, which is how rows are traced to keys
// without the guard's help.
func petCall(key string) call { return call{"/pets", key, `{"name":"` + key + `"}`} }

func (s *shop) petRows() map[string][]string {
	return byKey[string](s, `SELECT name, id FROM pets WHERE name ~ '^[0-9]+$'`)
}

func duplicates(rows map[string][]string) (keys int) {
	for _, ids := range rows {
		if len(ids) > 1 {
			keys++
		}
	}
	return keys
}

// addPetsWhileKilling has each key sent by two clients at once. It returns the
// pets that those two ended with, and the rows in the database, both by key.
func addPetsWhileKilling(s petShop) (received map[string][2]string, rows map[string][]string) {
	received = whileKilling(s.shop, s.killers, func(addr string, n int) ([2]string, error) {
		return twice(func(int) (string, error) { return petCall(strconv.Itoa(n)).send(s.t.Context(), addr) })
	})
	rows = s.rows()
	s.t.Logf("%d keys, %d of them with more than one row", len(received), duplicates(rows))
	return received, rows
}

// whileKilling calls send for the keys 1, 2, 3 and so on, while the service is
// killed and restarted. It returns what each call returned.
func whileKilling[T any](s *shop, killers []killer, send func(addr string, n int) (T, error)) map[string]T {
	t, addr := s.t, freeAddr(s.t)
	process := s.start(addr)

	var (
		mu       sync.Mutex
		finished atomic.Bool
		clients  sync.WaitGroup
	)
	received := map[string]T{}
	progress := make(chan struct{}, 1) // some key has ended
	// New keys keep arriving while older ones wait for a lease to end, so that no
	// kill finds the service idle.
	clients.Go(func() {
		open := make(chan struct{}, 32)
		for n := 1; !finished.Load() && t.Context().Err() == nil; n++ {
			open <- struct{}{}
			clients.Go(func() {
				defer func() { <-open }()
				result, err := send(addr, n)
				if err != nil {
					t.Error(err)
				}
				mu.Lock()
				defer mu.Unlock()
				received[strconv.Itoa(n)] = result
				select {
				case progress <- struct{}{}:
				default:
				}
			})
			time.Sleep(3 * time.Millisecond)
		}
	})
	t.Cleanup(clients.Wait)

	moments := map[string]int{}
	for i := range *kills {
		// Kills keep pace with the keys, not the clock, so that keys also end on a
		// slow machine.
		for range 1 + rand.N(16) {
			s.await("a key to end", progress)
		}
		moment := killers[i%len(killers)]
		s.await("a kill "+moment.name, moment.kill(s, process))
		moments[moment.name]++
		process = s.start(addr)
	}
	finished.Store(true)
	clients.Wait()
	t.Logf("%d kills: %v", *kills, moments)
	return received
}

// A killer sends SIGKILL at one kind of moment, and closes a channel afterwards.
type killer struct {
	name string
	kill func(*shop, *testserver.Process) <-chan struct{}
}

var killers = commitKillers(commitMessage)

// commitKillers strike around the message that ends a handler's transaction, and at random.
func commitKillers(commit string) []killer {
	return []killer{
		{"just after a commit", func(s *shop, p *testserver.Process) <-chan struct{} {
			return s.toStore.on(commit, func(deliver func()) {
				deliver()
				p.Kill()
			})
		}},
		{"just before a commit", func(s *shop, p *testserver.Process) <-chan struct{} {
			return s.toStore.on(commit, func(func()) { p.Kill() })
		}},
		// The commit arrives when the next process is already taking retries.
		{"with a commit delayed", func(s *shop, p *testserver.Process) <-chan struct{} {
			s.toStore.on(commit, func(deliver func()) {
				p.Kill()
				time.Sleep(rand.N(500 * time.Millisecond))
				deliver()
			})
			return p.Exited()
		}},
		atRandom,
	}
}

var atRandom = killer{"at random", func(_ *shop, p *testserver.Process) <-chan struct{} {
	p.Kill()
	return p.Exited()
}}

// orderKillers also strike inside the step that has no transaction.
var orderKillers = slices.Concat(killers, []killer{
	{"just after a charge", func(s *shop, p *testserver.Process) <-chan struct{} {
		return s.toBank.on("POST /charges", func(deliver func()) {
			deliver()
			p.Kill()
		})
	}},
	{"just before a charge", func(s *shop, p *testserver.Process) <-chan struct{} {
		return s.toBank.on("POST /charges", func(func()) { p.Kill() })
	}},
})

// pauseOwner freezes a petstore inside its transaction until another has answered
// the same request: first a request's transaction, and then a step's.
func pauseOwner(level string) func(*testing.T, *shop) {
	return func(t *testing.T, s *shop) {
		s.url += "&default_transaction_isolation=" + strings.ReplaceAll(level, " ", "%20")
		ownerAddr, successorAddr := freeAddr(t), freeAddr(t)
		owner := s.start(ownerAddr)
		s.start(successorAddr)

		race := func(c call, statement string) (ids [2]string) {
			paused := s.toStore.on(statement, func(deliver func()) {
				owner.Pause()
				deliver()
			})
			var ownerErr, err error
			answered := make(chan struct{})
			go func() {
				defer close(answered)
				ids[0], ownerErr = c.send(t.Context(), ownerAddr)
			}()
			s.await("the owner's insert", paused)

			ids[1], err = c.send(t.Context(), successorAddr)
			must(t, err)
			owner.Resume()
			s.await("the owner's client", answered)
			must(t, ownerErr)
			return ids
		}

		ids := race(petCall("1"), "INSERT INTO pets")
		if rows := s.petRows()["1"]; len(rows) != 1 || rows[0] != ids[1] || ids[0] != ids[1] {
			t.Errorf("the rows are %q; the owner's client ended with %s, and the successor's with %s", rows, ids[0], ids[1])
		}

		must(t, s.stock("2"))
		o := &order{quantities: [2]int{3, 3}, received: race(orderCall("2", 3), "INSERT INTO ledger")}
		if s.audit(orders{"2": o}); !o.whole() {
			t.Errorf("the order is %+v", *o)
		}
	}
}
