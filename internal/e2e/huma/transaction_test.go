package service

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"
	_ "modernc.org/sqlite"

	generated "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/huma"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

func openShop(t *testing.T) (*sql.DB, *sqlstore.Store) {
	db, err := sql.Open("sqlite", "file:"+filepath.Join(t.TempDir(), "shop.db")+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	store := sqlstore.NewSQLite(db)
	if err := store.Migrate(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Exec("CREATE TABLE orders (item TEXT)"); err != nil {
		t.Fatal(err)
	}
	return db, store
}

func TestCompleteTxStoresWhatHumaSends(t *testing.T) {
	for _, a := range adapters {
		t.Run(a.name, func(t *testing.T) {
			db, store := openShop(t)
			s := newServer(t, a, huma.DefaultConfig("Test", "1"), store)
			api := huma.NewGroup(s.api)
			api.UseTransformer(func(ctx huma.Context, status string, body any) (any, error) {
				return []any{status, userOf(ctx), ctx.Operation().OperationID, body}, nil
			})
			huma.Register(api, s.orders(), func(ctx context.Context, in *orderInput) (*orderOutput, error) {
				tx, err := db.BeginTx(ctx, nil)
				if err != nil {
					return nil, err
				}
				defer tx.Rollback() //nolint:errcheck // it fails after a commit
				if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?)", in.Body.Item); err != nil {
					return nil, err
				}
				s.runs.Add(1)
				output := &orderOutput{Location: "/orders/1", Body: Order{Item: in.Body.Item}}
				if err := store.CompleteTx(ctx, tx, generated.IdempotentResponse(ctx, api, output)); err != nil {
					return nil, err
				}
				switch ending, _ := ctx.Value(userKey{}).(string); ending {
				case "rolls back":
					return output, nil
				case "fails after the commit":
					return nil, errors.Join(tx.Commit(), errors.New("broken"))
				}
				return output, tx.Commit()
			})

			for _, format := range []string{"application/json", "application/cbor"} {
				first := s.fresh(s.send(orders, tea, "Accept", format, "Idempotency-Key", format), 201, "/schemas/Order.json")
				s.replays(s.send(orders, tea, "Accept", format, "Idempotency-Key", format), first)
			}
			s.ran(2)

			// The guard would store a response that differed from the transaction's.
			for range 2 {
				s.fresh(s.send(orders, tea, "Authorization", "rolls back"), 201, `["201","rolls back","createOrder",{`)
			}
			s.fresh(s.send(orders, tea, "Authorization", "fails after the commit"), 500, "broken")
			if got := s.send(orders, tea, "Authorization", "fails after the commit"); got.status != 201 || got.header.Get(replayHeader) != "true" {
				t.Errorf("got %v, want the transaction's response", got)
			}
			s.fresh(s.send(orders, tea, "Idempotency-Key", ""), 201, "tea")
			var rows int
			if err := db.QueryRow("SELECT count(*) FROM orders").Scan(&rows); err != nil || rows != 4 {
				t.Errorf("%d orders, %v; want 4", rows, err)
			}
		})
	}
}

func TestResponseThatCannotBeRenderedEarlyIsAnError(t *testing.T) {
	s := newServer(t, adapters[0], huma.DefaultConfig("Test", "1"), nil)
	s.registerStream(func(request huma.Context) {
		ctx := request.Context()
		ended, cancel := context.WithCancel(ctx)
		cancel()
		for want, write := range map[string]func(http.ResponseWriter) error{
			"a stream":       generated.IdempotentResponse(ctx, s.api, &huma.StreamResponse{}),
			"marshaling":     generated.IdempotentResponse(ctx, s.api, &struct{ Body any }{make(chan int)}),
			"canceled":       generated.IdempotentResponse(ended, s.api, &struct{ Body any }{make(chan int)}),
			"has not passed": generated.IdempotentResponse(t.Context(), s.api, &orderOutput{}),
		} {
			if err := write(httptest.NewRecorder()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	})
	s.fresh(s.send(orders, tea), 200, "")
	s.ran(1)
}
