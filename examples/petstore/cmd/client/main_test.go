package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/examples/petstore/api"
	"github.com/idemgen/idemgen/internal/testserver"
)

func TestOrderIsPlacedOnceForEachKey(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the petstore")
	}
	petstore := filepath.Join(t.TempDir(), "petstore")
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", petstore, "../..").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	process := testserver.StartProcess(t, exec.Command(petstore, "-addr", "127.0.0.1:0", "-sqlite", petstore+".db"), "listening on ")
	_, rest, _ := strings.Cut(process.Output(), "listening on ")

	for _, step := range []struct {
		key      string
		quantity int
		want     string
	}{
		{"k1", 1, "is placed"},
		{"k1", 1, "was already placed"},
		{"k1", 2, "422 Unprocessable Entity"},
		{"", 1, "is placed"},
		{"", 1, "is placed"},
	} {
		got, err := placeOrder(t.Context(), options{
			server: strings.Fields(rest)[0], token: "token-a", key: step.key,
			order: api.NewOrder{PetID: "pet_1", Quantity: step.quantity}, timeout: time.Minute,
		})
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, step.want) {
			t.Errorf("key %q, quantity %d: got %q, want %q", step.key, step.quantity, got, step.want)
		}
	}
}
