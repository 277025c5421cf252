package release

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
)

func TestManualsJavaScriptLoopChargesOnce(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("node"); err != nil {
		t.Skip("needs node")
	}
	page, err := os.ReadFile(filepath.Join(root, "docs/client.md"))
	check(t, err)
	_, loop, _ := strings.Cut(string(page), "```js\n")
	loop, _, _ = strings.Cut(loop, "```")

	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: idempotency.NewMemoryStore(64 << 20)})
	check(t, err)
	defer guard.Close()
	var attempts, charges atomic.Int64
	running, refused := make(chan struct{}), make(chan struct{})
	guarded := guard.Middleware(idempotency.Policy{Operation: "POST /"}, func(*http.Request) string { return "ann" })(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if charges.Add(1) == 1 {
				close(running)
			}
			<-refused
			fmt.Fprint(w, "charge ", charges.Load())
		}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch attempts.Add(1) {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2: // The connection breaks while the handler runs.
			go guarded.ServeHTTP(httptest.NewRecorder(), r.Clone(t.Context()))
			<-running
			panic(http.ErrAbortHandler)
		case 3:
			defer close(refused)
			fallthrough
		default:
			guarded.ServeHTTP(w, r)
		}
	}))
	defer server.Close()

	got := run(t, ".", nil, "node", "-e", loop+fmt.Sprintf("post(%q).then((a) => console.log(`${a.status} ${a.body}`))", server.URL))
	if got != "200 charge 1" || attempts.Load() != 4 || charges.Load() != 1 {
		t.Errorf("got %q after %d attempts and %d charges, want the first charge after 4", got, attempts.Load(), charges.Load())
	}
}
