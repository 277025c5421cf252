package service

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgen/idemgen/runtime/idemtest"
)

func TestServiceIsGuarded(t *testing.T) {
	charge := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader(`{"amount":5}`))
	charge.Header = http.Header{"Authorization": {"ann"}, "Content-Type": {"application/json"}}
	idemtest.Verify(t, New(newGuard(t, nil)), IdempotentPolicies(), charge)
}

func TestServiceServesOnlyThePublishedDocument(t *testing.T) {
	handler := New(newGuard(t, nil))
	for path, want := range map[string]string{
		"/openapi.json": `"Idempotency-Key"`, "/openapi.yaml": `"Idempotency-Key"`,
		"/openapi-3.0.json": "not found", "/openapi-3.0.yaml": "not found",
		"/docs": "/openapi.", "/schemas/Charge.json": `"amount"`,
	} {
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil)); !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s lacks %s:\n%s", path, want, w.Body)
		}
	}
}

func TestGenerateWorksFromNothingAndAfterANewOperation(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles a program")
	}
	t.Parallel()
	// The copy is a module of its own, with this one's requirements.
	dir := t.TempDir()
	write := func(name, text string) {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	read := func(name string) string {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	run := func(args ...string) {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = filepath.Join(dir, "huma")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
	}
	root, err := filepath.Abs("../../..")
	if err != nil {
		t.Fatal(err)
	}
	write("go.mod", strings.Replace(read("../go.mod"), "=> ../..", "=> "+root, 1))
	write("go.sum", read("../go.sum"))
	for _, name := range []string{"service.go", "spec/main.go", "charges/charges.go"} {
		write("huma/"+name, read(name))
	}

	run("generate")
	for _, name := range []string{"openapi.json", "openapi.gen.json", "idempotency.gen.go"} {
		if read(filepath.Join(dir, "huma", name)) != read(name) {
			t.Errorf("%s is stale; run go generate", name)
		}
	}

	write("huma/charges/charges.go", strings.Replace(read("charges/charges.go"), "}, createCharge)", `}, createCharge)
		huma.Register(api, huma.Operation{OperationID: "createRefund", Method: "POST", Path: "/refunds",
			Extensions: map[string]any{"x-idempotent": true}, Middlewares: huma.Middlewares{guard}}, createCharge)`, 1))
	write("huma/refund.go", "package service\n\nvar _ = (*IdempotentRoutes).CreateRefund\n")
	run("generate")
	run("build")
	if !strings.Contains(read(filepath.Join(dir, "huma/idempotency.gen.go")), `case "POST /refunds":`) {
		t.Error("ByOperation lacks the new operation")
	}
}
