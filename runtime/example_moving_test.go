package idempotency_test

import (
	"context"
	"fmt"
	"log"

	idempotency "github.com/idemgen/idemgen/runtime"
)

func ExampleNewMovingStore() {
	from, to := idempotency.NewMemoryStore(1<<20), idempotency.NewMemoryStore(1<<20) // such as Redis and Postgres
	defer from.Close()
	defer to.Close()

	store := idempotency.NewMovingStore(from, to)
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: store})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()

	// An instance of the next deploy replays what a moving one has run.
	next, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: to})
	if err != nil {
		log.Fatal(err)
	}
	defer next.Close()
	for _, instance := range []*idempotency.Guard{guard, next} {
		fmt.Println(idempotency.Do(context.Background(), instance, idempotency.Job{Name: "debit", Key: "order-1"},
			func(context.Context) (string, error) { return "debited", nil }))
	}
	// Output:
	// debited false <nil>
	// debited true <nil>
}
