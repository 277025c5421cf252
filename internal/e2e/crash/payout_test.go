package crash

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testserver"
)

// showsAfter is longer than a lease and a restart, so a retry can come too early to
// find its transfer.
const showsAfter = 600 * time.Millisecond

type transfer struct {
	ID               string
	order, reference string
	made             time.Time
}

// A keylessBank makes a transfer for each request at once, and answers late: for one in
// 16, only after its client has given up. Its search shows a transfer after showsAfter.
type keylessBank struct {
	mu        sync.Mutex
	transfers []transfer
}

func (b *keylessBank) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if r.Method == http.MethodGet {
		_ = json.NewEncoder(w).Encode(slices.DeleteFunc(b.all(), func(t transfer) bool {
			return t.reference != query.Get("reference") || time.Since(t.made) < showsAfter
		}))
		return
	}
	b.mu.Lock()
	n := len(b.transfers) + 1
	made := transfer{"transfer_" + strconv.Itoa(n), query.Get("order"), query.Get("reference"), time.Now()}
	b.transfers = append(b.transfers, made)
	b.mu.Unlock()
	if n%16 == 0 {
		<-r.Context().Done()
		return
	}
	time.Sleep(rand.N(30 * time.Millisecond))
	_ = json.NewEncoder(w).Encode(made)
}

func (b *keylessBank) all() []transfer {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.transfers)
}

// A payout is all that came of one order, which two clients sent under one key.
type payout struct {
	received          [2]string // a transfer's id, or "" after a failure that no retry changes
	spent             bool      // a client got response_unavailable
	runs              int       // of the handler
	transfers, booked []string
}

// whole reports whether the order has one transfer, which is booked and known to both clients.
func (p *payout) whole() bool {
	return len(p.transfers) == 1 && slices.Equal(p.booked, p.transfers) && p.received == [2]string{p.transfers[0], p.transfers[0]}
}

func (p *payout) paidTwice() bool { return len(p.transfers) > 1 }

// transferKillers need no transaction to strike in.
var transferKillers = []killer{
	{"just after a transfer", func(s *shop, p *testserver.Process) <-chan struct{} {
		return s.toBank.on("POST /transfers", func(deliver func()) {
			deliver()
			p.Kill()
		})
	}},
	{"just before a transfer", func(s *shop, p *testserver.Process) <-chan struct{} {
		return s.toBank.on("POST /transfers", func(func()) { p.Kill() })
	}},
}

var runLine = regexp.MustCompile(`running order (\d+)\.`)

// payWhileKilling runs the program in ./payouts, and returns its orders by key.
func payWhileKilling(t *testing.T, server *testserver.Postgres, program, mode string, killers []killer) map[string]*payout {
	var bank keylessBank
	s := newShop(t, server, &bank, program, "-mode", mode)
	all := whileKilling(s, slices.Concat(transferKillers, killers), func(addr string, n int) (p *payout, err error) {
		key, spent := strconv.Itoa(n), [2]bool{}
		p = &payout{}
		p.received, err = twice(func(i int) (string, error) {
			id, err := call{"/payouts?order=" + key, key, "{}"}.send(t.Context(), addr)
			if spent[i] = errors.Is(err, errSpent); spent[i] || errors.Is(err, errFailureReplayed) {
				return "", nil
			}
			return id, err
		})
		p.spent = spent[0] || spent[1]
		return p, err
	})

	for _, made := range bank.all() {
		all[made.order].transfers = append(all[made.order].transfers, made.ID)
	}
	for key, ids := range byKey[string](s, `SELECT order_id, transfer_id FROM payouts`) {
		all[key].booked = ids
	}
	for _, process := range s.started {
		process.Kill() // so that all of its output has been read
		for _, line := range runLine.FindAllStringSubmatch(process.Output(), -1) {
			all[line[1]].runs++
		}
	}
	t.Logf("%d orders, %d transfers; %d paid twice, %d never paid; %d whose handler ran again; %d ended without a transfer's id, %d of them with response_unavailable",
		len(all), len(bank.all()), count(all, (*payout).paidTwice), count(all, func(p *payout) bool { return len(p.transfers) == 0 }),
		count(all, func(p *payout) bool { return p.runs > 1 }), count(all, func(p *payout) bool { return p.received[0] == "" || p.received[1] == "" }),
		count(all, func(p *payout) bool { return p.spent }))
	return all
}

func TestBankWithoutKeys(t *testing.T) {
	t.Parallel()
	server, program := testserver.StartPostgres(t), build(t, "payouts")

	t.Run("killed, with StepOrRecover", func(t *testing.T) {
		t.Parallel()
		for key, p := range payWhileKilling(t, server, program, "recover", killers) {
			if !p.whole() {
				t.Errorf("key %s: %+v", key, *p)
			}
		}
	})
	// This run shows that the one above would notice a duplicate.
	t.Run("killed, with Step", func(t *testing.T) {
		t.Parallel()
		if count(payWhileKilling(t, server, program, "step", killers), (*payout).paidTwice) == 0 {
			t.Error("no order was paid twice")
		}
	})
	t.Run("killed, under replay all", func(t *testing.T) {
		t.Parallel()
		all := payWhileKilling(t, server, program, "all", []killer{atRandom})
		for key, p := range all {
			misled := slices.ContainsFunc(p.received[:], func(id string) bool { return id != "" && !slices.Contains(p.transfers, id) })
			if p.runs > 1 || len(p.transfers) > p.runs || misled {
				t.Errorf("key %s: %+v", key, *p)
			}
		}
		if count(all, func(p *payout) bool { return p.spent && p.runs == 1 }) == 0 {
			t.Error("no kill has spent a key")
		}
	})
}
