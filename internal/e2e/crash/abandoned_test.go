package crash

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/examples/petstore/bank"
)

// An abandoned order is one that its client sends once, and all that came of it.
type abandoned struct {
	order
	badCard bool
	status  int  // of the answer, or 0 without one
	began   bool // the petstore logged the start of its first step
	stocked bool // a reservation has committed, though it may have been freed since
}

func (a *abandoned) booked() bool {
	if a.badCard || len(a.ledger) != 1 {
		return false
	}
	o := a.order
	if a.status != http.StatusCreated {
		o.received[0] = o.ledger[0].OrderID
	}
	o.received[1] = o.received[0]
	return o.whole() && a.status != http.StatusPaymentRequired
}

func (a *abandoned) empty() bool { return a.reserved == 0 && len(a.charges) == 0 && len(a.ledger) == 0 }

func (a *abandoned) declined() bool {
	return a.badCard && a.stocked && a.empty() && a.status != http.StatusCreated
}

func (a *abandoned) answered() bool {
	return a.status == http.StatusCreated || a.status == http.StatusPaymentRequired
}

func (a *abandoned) untouched() bool { return !a.began && !a.stocked && a.empty() && !a.answered() }

func (a *abandoned) halfDone() bool { return !a.booked() && !a.declined() && !a.untouched() }

// onceClient waits for the service to listen, and then sends a request once. On a reused
// connection, net/http would send one with an Idempotency-Key again by itself.
var onceClient = &http.Client{Timeout: patience, Transport: &http.Transport{
	DisableKeepAlives: true,
	DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		for deadline := time.Now().Add(patience); ; time.Sleep(retryPause) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
				return conn, err
			}
		}
	},
}}

// orderOnce sends an order, for every fourth key with a card that the bank declines.
func (s *shop) orderOnce(addr string, n int) (*abandoned, error) {
	key := strconv.Itoa(n)
	a, c := &abandoned{order: order{quantities: [2]int{2, 2}}, badCard: n%4 == 0}, orderCall(key, 2)
	if a.badCard {
		c.body = fmt.Sprintf(`{"petId":%q,"quantity":2,"card":%q}`, key, bank.DeclinedCard)
	}
	req, err := c.request(s.t.Context(), addr)
	if err := errors.Join(err, s.stock(key)); err != nil {
		return a, err
	}
	resp, err := onceClient.Do(req)
	if err != nil {
		return a, s.t.Context().Err()
	}
	defer resp.Body.Close()
	var created struct{ ID string }
	if json.NewDecoder(resp.Body).Decode(&created) == nil {
		a.status, a.received[0] = resp.StatusCode, created.ID
	}
	if a.status != 0 && a.status != http.StatusServiceUnavailable && !a.answered() {
		return a, fmt.Errorf("key %s: %s", key, resp.Status)
	}
	return a, nil
}

var reserveLine = regexp.MustCompile(`reserving pet=(\d+) `)

// auditAbandoned fills in what the database, the bank and the log have for each order.
func (s *shop) auditAbandoned(all map[string]*abandoned) {
	plain := orders{}
	for key, a := range all {
		a.reserved, a.charges, a.ledger = 0, nil, nil
		plain[key] = &a.order
	}
	if s.audit(plain); len(plain) != len(all) {
		s.t.Fatalf("%d orders were sent, and %d have left a trace", len(all), len(plain))
	}
	for key := range byKey[int](s, `SELECT pet_id, units FROM reserved`) {
		all[key].stocked = true
	}
	for _, process := range s.started {
		for _, line := range reserveLine.FindAllStringSubmatch(process.Output(), -1) {
			all[line[1]].began = true
		}
	}
}

// listed returns how many jobs and requests `idemctl list` shows.
func (s *shop) listed(idemctl string) (jobs, requests int) {
	var stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), idemctl, "-store", s.url, "-prefix", "petstore", "-json", "list")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("idemctl list: %v\n%s", err, &stderr)
	}
	for keys := json.NewDecoder(bytes.NewReader(out)); ; {
		var key struct{ Operation string }
		switch err := keys.Decode(&key); {
		case errors.Is(err, io.EOF):
			return jobs, requests
		case err == nil && key.Operation == "order":
			jobs++
		case err == nil && key.Operation == "POST /orders":
			requests++
		default:
			s.t.Fatalf("idemctl list: %v\n%s", err, out)
		}
	}
}

// stopAndList ends the service and lets its leases end, since idemctl lists no key in flight.
func (s *shop) stopAndList(idemctl string) (jobs, requests int) {
	s.started[len(s.started)-1].Stop()
	time.Sleep(2 * lease)
	return s.listed(idemctl)
}

func (s *shop) logAbandoned(all map[string]*abandoned, jobs, requests int) {
	s.t.Logf("%d orders, each sent once; %d never reached their first step; %d booked, %d declined, %d of those two without an answer; %d half done; idemctl lists %d jobs and %d requests",
		len(all), count(all, (*abandoned).untouched), count(all, (*abandoned).booked), count(all, (*abandoned).declined),
		count(all, func(a *abandoned) bool { return !a.answered() && (a.booked() || a.declined()) }),
		count(all, (*abandoned).halfDone), jobs, requests)
}

func resumeFinishesEveryOrder(idemctl string) func(*testing.T, *shop) {
	return func(t *testing.T, s *shop) {
		all := whileKilling(s, orderKillers, s.orderOnce)
		jobs, requests, fewest := 0, 0, len(all)
		for deadline := time.Now().Add(patience); ; s.start(freeAddr(t)) {
			for busy := true; busy && time.Now().Before(deadline); {
				time.Sleep(lease)
				if jobs, _ = s.listed(idemctl); jobs < fewest { // many kills leave a long backlog
					fewest, deadline = jobs, time.Now().Add(patience)
				}
				s.auditAbandoned(all)
				busy = jobs > 0 || count(all, (*abandoned).halfDone) > 0
			}
			// A job that was in flight shows only here, and needs the service once more.
			if jobs, requests = s.stopAndList(idemctl); jobs == 0 || time.Now().After(deadline) {
				break
			}
		}
		s.auditAbandoned(all)
		s.logAbandoned(all, jobs, requests)
		for key, a := range all {
			if a.halfDone() {
				t.Errorf("key %s: %+v", key, *a)
			}
		}
		if jobs > 0 {
			t.Errorf("idemctl lists %d jobs", jobs)
		}
		if count(all, (*abandoned).declined) == 0 || count(all, func(a *abandoned) bool { return a.booked() && !a.answered() }) == 0 {
			t.Error("no order was declined, or none was booked without its client")
		}
	}
}

func ordersStayHalfDone(idemctl string) func(*testing.T, *shop) {
	return func(t *testing.T, s *shop) {
		s.args = append(s.args, "-resume=false")
		all := whileKilling(s, orderKillers, s.orderOnce)
		jobs, requests := s.stopAndList(idemctl)
		s.auditAbandoned(all)
		s.logAbandoned(all, jobs, requests)
		if halfDone := count(all, (*abandoned).halfDone); halfDone == 0 || jobs < halfDone {
			t.Errorf("%d orders are half done, and idemctl lists %d jobs; want some, and a job for each", halfDone, jobs)
		}
	}
}
