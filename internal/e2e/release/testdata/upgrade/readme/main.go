// Quickstart is the smallest service with a guarded operation.
package main

//go:generate go tool idemgen -oapi-config oapi.yaml openapi.yaml

import (
	"crypto/rand"
	"fmt"
	"log"
	"net/http"

	idempotency "github.com/idemgen/idemgen/runtime"
)

type server struct{}

func (server) CreateCharge(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintln(w, "charge", rand.Text())
}

// caller keeps callers' keys apart. With authentication, return the user's id.
func caller(*http.Request) string { return idempotency.Anonymous }

func newHandler(guard *idempotency.Guard) http.Handler {
	return Handler(WithIdempotency(server{}, guard, caller))
}

func main() {
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments"})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()

	log.Print(serve(newHandler(guard)))
}
