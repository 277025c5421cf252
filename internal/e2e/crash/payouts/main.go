// Payouts is the service that the crash test kills. It pays each order at a bank that
// takes no keys, in the way that -mode names.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

func main() {
	var (
		addr         = flag.String("addr", "", "listen on this `address`")
		postgresURL  = flag.String("postgres", "", "keep keys and payouts in the database at this `URL`")
		bankURL      = flag.String("bank", "", "pay at the bank at this `URL`")
		lease        = flag.Duration("lease", 0, "how long a killed instance's claims block retries")
		storeTimeout = flag.Duration("store-timeout", 0, "how long a call to the store may take")
		mode         = flag.String("mode", "recover", "`recover` for StepOrRecover, step for Step, or all for replay: all")
	)
	flag.Parse()

	ctx := context.Background()
	s := &service{bank: *bankURL, db: must(pgxpool.New(ctx, *postgresURL)), keys: pgstore.New(must(pgxpool.New(ctx, *postgresURL)))}
	if err := s.keys.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	must(s.db.Exec(ctx, `CREATE TABLE IF NOT EXISTS payouts (order_id text, transfer_id text)`))
	guard := must(idempotency.New(idempotency.Config{Prefix: "payouts", Store: s.keys, Lease: *lease, StoreTimeout: *storeTimeout}))

	policy, pay := idempotency.Policy{Operation: "POST /payouts", Required: true}, s.booked(s.payOrRecover)
	switch *mode {
	case "step":
		pay = s.booked(s.payInAStep)
	case "all":
		policy.Replay, pay = idempotency.ReplayAll, s.send
	}
	guarded := guard.Middleware(policy, func(*http.Request) string { return idempotency.Anonymous })

	listener := must(net.Listen("tcp", *addr))
	log.Print("listening on ", *addr)
	log.Fatal(http.Serve(listener, guarded(pay)))
}

// A payer pays an order.
type payer func(ctx context.Context, order string) (transfer, error)

func (pay payer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	order := r.URL.Query().Get("order")
	log.Printf("running order %s.", order) // the test counts these lines
	paid, err := pay(r.Context(), order)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(paid)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
