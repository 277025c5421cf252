package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/examples/petstore/api"
	"github.com/idemgen/idemgen/examples/petstore/bank"
	"github.com/idemgen/idemgen/internal/testserver"
)

// TestMain lets the tests run this binary as the petstore.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_PETSTORE") != "" {
		main()
		return
	}
	m.Run()
}

// command runs the petstore in a directory of its own, where it makes its default file.
func command(ctx context.Context, t *testing.T, args ...string) *exec.Cmd {
	// On a busy machine, a store that works can miss the default timeout.
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"-addr", "127.0.0.1:0", "-store-timeout", "30s"}, args...)...)
	// The race detector otherwise waits a second at each exit.
	cmd.Env = append(os.Environ(), "RUN_PETSTORE=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Dir = t.TempDir()
	return cmd
}

type petstore struct {
	*testserver.Process
	t   *testing.T
	url string
}

func start(t *testing.T, args ...string) *petstore {
	t.Helper()
	cmd := command(context.Background(), t, args...)
	process := testserver.StartProcess(t, cmd, "listening on ")
	_, rest, _ := strings.Cut(process.Output(), "listening on ")
	return &petstore{process, t, strings.Fields(rest)[0]}
}

// bank returns the one inside the petstore.
func (p *petstore) bank() bank.Client {
	_, rest, _ := strings.Cut(p.Output(), "the bank is at ")
	return bank.Client{URL: strings.Fields(rest)[0]}
}

type request struct {
	route, key, body string
	token            string // token-a by default
	contentType      string // JSON by default
}

type answer struct {
	status   int
	replayed bool
	refusal  string
	body     string
}

func (p *petstore) send(r request) answer {
	method, path, _ := strings.Cut(r.route, " ")
	req, err := http.NewRequestWithContext(p.t.Context(), method, p.url+path, strings.NewReader(r.body))
	if err != nil {
		return answer{body: err.Error()}
	}
	req.Header.Set("Authorization", "Bearer "+cmp.Or(r.token, "token-a"))
	req.Header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	if r.key != "" {
		req.Header.Set("Idempotency-Key", r.key)
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{resp.StatusCode, resp.Header.Get("Idempotent-Replayed") == "true", resp.Header.Get("Idempotency-Error"), string(body)}
}

// want sends a request that is not a replay, and checks the answer's status.
func (p *petstore) want(r request, status int) answer {
	p.t.Helper()
	got := p.send(r)
	if got.status != status || got.replayed {
		p.t.Fatalf("%s: got %+v, want a fresh %d\n%s", r.route, got, status, p.Output())
	}
	return got
}

func (p *petstore) wantReplay(r request, first answer) {
	p.t.Helper()
	first.replayed = true
	if got := p.send(r); got != first {
		p.t.Errorf("%s: got %+v, want %+v", r.route, got, first)
	}
}

func decode[T any](t *testing.T, a answer) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		t.Fatalf("%v: %s", err, a.body)
	}
	return value
}

func (p *petstore) orders(token string) []api.Order {
	p.t.Helper()
	return decode[[]api.Order](p.t, p.want(request{route: "GET /orders", token: token}, http.StatusOK))
}

func order(key string, quantity int) request { return orderOf("pet_1", key, quantity) }

func orderOf(petID, key string, quantity int) request {
	return request{route: "POST /orders", key: key, body: fmt.Sprintf(`{"petId":%q,"quantity":%d}`, petID, quantity)}
}

// upload has a new boundary each time, as a client's retry would.
func upload(petID, key, image string) request {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, _ := form.CreateFormFile("photo", "photo.png")
	_, _ = io.WriteString(part, image)
	form.Close()
	return request{route: "POST /pets/" + petID + "/photos", key: key, body: body.String(), contentType: form.FormDataContentType()}
}

// databases have the flags for each place that keeps keys and data together.
var databases = map[string]func(*testing.T) []string{
	"sqlite":   func(t *testing.T) []string { return []string{"-sqlite", filepath.Join(t.TempDir(), "a pet?store#.db")} },
	"postgres": func(t *testing.T) []string { return []string{"-postgres", testserver.StartPostgres(t).URL()} },
	"mysql":    func(t *testing.T) []string { return []string{"-mysql", testserver.StartMySQL(t).NewDatabase(t)} },
}

func TestOnEachStore(t *testing.T) {
	stores := maps.Clone(databases)
	stores["redis"] = func(t *testing.T) []string { return []string{"-redis", testserver.StartRedis(t).URL()} }
	for store, flags := range stores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			flags := flags(t)
			t.Run("abandoned", func(t *testing.T) { checkAbandoned(t, flags) })
			if databases[store] != nil {
				t.Run("restart", func(t *testing.T) { checkRestart(t, flags) })
			}
			running := start(t, append(flags, "-resume=false")...) // so that only retries resume
			for name, check := range map[string]func(*testing.T, *petstore){
				"orders": checkOrders, "pets": checkPets, "photos": checkPhotos, "bad requests": checkBadRequests,
				"resuming": checkResuming, "stock": checkStock, "declined": checkDeclined,
			} {
				t.Run(name, func(t *testing.T) { check(t, &petstore{running.Process, t, running.url}) })
			}
		})
	}
}

func checkOrders(t *testing.T, p *petstore) {
	first := p.want(order("k", 1), http.StatusCreated)
	p.wantReplay(order("k", 1), first)
	p.wantReplay(request{route: "POST /orders", key: "k", body: `{ "quantity": 1, "petId": "pet_1" }`}, first)
	p.want(order("k", 2), http.StatusUnprocessableEntity)
	p.want(order("", 1), http.StatusBadRequest)

	other := order("k", 1)
	other.token = "token-b"
	second := p.want(other, http.StatusCreated)
	other.token = "revoked"
	p.want(other, http.StatusUnauthorized)

	for token, placed := range map[string]answer{"token-a": first, "token-b": second} {
		got := slices.DeleteFunc(p.orders(token), func(o api.Order) bool { return o.PetID != "pet_1" })
		if len(got) != 1 || got[0] != decode[api.Order](t, placed) {
			t.Errorf("%s has the orders %v, want only %s", token, got, placed.body)
		}
	}
}

func checkPets(t *testing.T, p *petstore) {
	count := func() int { return len(decode[[]api.Pet](t, p.want(request{route: "GET /pets"}, http.StatusOK))) }
	before := count()
	create := request{route: "POST /pets", body: `{"name":"Gecko"}`}
	p.want(create, http.StatusCreated)
	p.want(create, http.StatusCreated)
	create.key = "gecko"
	keyed := p.want(create, http.StatusCreated)
	p.wantReplay(create, keyed)

	// An unguarded operation ignores the key.
	remove := request{route: "DELETE /pets/" + decode[api.Pet](t, keyed).ID, key: "gecko"}
	p.want(remove, http.StatusNoContent)
	p.want(remove, http.StatusNoContent)
	if added := count() - before; added != 2 {
		t.Errorf("%d more pets, want 2", added)
	}
}

func checkPhotos(t *testing.T, p *petstore) {
	image := strings.Repeat("\x89PNG\x00", 400_000) // large enough for the guard to spool it
	first := p.want(upload("pet_1", "photo", image), http.StatusCreated)
	p.wantReplay(upload("pet_1", "photo", image), first)
	p.want(upload("pet_1", "photo", image+"!"), http.StatusUnprocessableEntity)
	if got := p.want(request{route: "GET /photos/" + decode[api.Photo](t, first).ID}, http.StatusOK); got.body != image {
		t.Errorf("the photo came back with %d bytes, want the %d that were sent", len(got.body), len(image))
	}
}

func checkBadRequests(t *testing.T, p *petstore) {
	for i, tc := range []struct {
		request
		status int
	}{
		{order("", 0), http.StatusBadRequest},
		{request{route: "POST /orders", body: `{"petId":`}, http.StatusBadRequest},
		{request{route: "POST /orders", body: `{"petId":"none","quantity":1}`}, http.StatusNotFound},
		{request{route: "POST /orders", body: `{"petId":"\u0000","quantity":1}`}, http.StatusNotFound},
		{request{route: "POST /pets", body: `{}`}, http.StatusBadRequest},
		{request{route: "POST /pets/pet_1/photos", body: `{}`}, http.StatusBadRequest},
		{upload("none", "", "image"), http.StatusNotFound},
		{upload("pet_1", "", strings.Repeat("x", maxPhotoBytes+1)), http.StatusRequestEntityTooLarge},
		{request{route: "GET /photos/%ff"}, http.StatusNotFound},
	} {
		tc.key = fmt.Sprint("bad-", i)
		if got := decode[api.Problem](t, p.want(tc.request, tc.status)); got.Status != tc.status || got.Detail == "" {
			t.Errorf("%s: the problem is %+v", tc.route, got)
		}
	}
}

func TestServesThePublishedDocument(t *testing.T) {
	got := start(t).want(request{route: "GET /openapi.yaml", token: "none"}, http.StatusOK)
	if strings.Count(got.body, "name: Idempotency-Key") != 3 {
		t.Errorf("want a key on each of the three guarded operations:\n%s", got.body)
	}
}

func TestTwoProcessesOnOneRedisPlaceAnOrderOnce(t *testing.T) {
	url := testserver.StartRedis(t).URL()
	instances := []*petstore{start(t, "-redis", url, "-order-time", "300ms"), start(t, "-redis", url, "-order-time", "300ms")}

	answers := make([]answer, 200)
	ready := make(chan struct{})
	var wg sync.WaitGroup
	for i := range answers {
		wg.Go(func() {
			<-ready
			answers[i] = instances[i%2].send(order("k", 1))
		})
	}
	close(ready)
	wg.Wait()

	// Each instance has a file of its own, with the orders that its own handler placed.
	placed := append(instances[0].orders(""), instances[1].orders("")...)
	if len(placed) != 1 {
		t.Fatalf("the handler ran %d times: %v", len(placed), placed)
	}
	var first answer
	fresh := 0
	for _, a := range answers {
		switch {
		case a.status == http.StatusConflict && a.refusal == "request_in_flight":
		case a.status != http.StatusCreated || decode[api.Order](t, a) != placed[0]:
			t.Errorf("got %+v, want the order or an in-flight 409", a)
		case !a.replayed:
			first = a
			fresh++
		}
	}
	if fresh != 1 {
		t.Fatalf("%d answers are not marked as replays, want 1", fresh)
	}
	for _, p := range instances {
		p.wantReplay(order("k", 1), first)
	}
}

func checkRestart(t *testing.T, flags []string) {
	before := start(t, flags...)
	r := orderOf(before.newPet(), "restart", 1)
	first := before.want(r, http.StatusCreated)
	placed := before.orders("")
	before.Stop()
	if log := before.Output(); strings.Contains(log, "petstore:") || strings.Contains(log, "ERROR") {
		t.Errorf("the shutdown failed:\n%s", log)
	}

	after := start(t, flags...)
	after.wantReplay(r, first)
	if got := after.orders(""); !slices.Equal(got, placed) || !slices.Contains(got, decode[api.Order](t, first)) {
		t.Errorf("orders = %v, want %v with %s", got, placed, first.body)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"give only one": {"-redis", "redis://127.0.0.1", "-postgres", "postgres://127.0.0.1"},
		"-mysql:":       {"-mysql", "no DSN"},
		"-sqlite:":      {"-sqlite", "no/such/directory.db"},
		"-redis:":       {"-redis", "http://127.0.0.1"},
		"-postgres:":    {"-postgres", "postgres://127.0.0.1:port"},
	} {
		wantFailure(t, want, args...)
	}
}

// wantFailure checks that the petstore does not start, and says want.
func wantFailure(t *testing.T, want string, args ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	out, err := command(ctx, t, args...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "listening on") {
		t.Errorf("petstore %q: %v, %s; want a failure with %q", args, err, out, want)
	}
}
