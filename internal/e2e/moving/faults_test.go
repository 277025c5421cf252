package moving

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

func TestMoveFromRedisToPostgres(t *testing.T) {
	t.Parallel()
	redisServer := testserver.StartRedis(t)
	rdb := redis.NewClient(&redis.Options{Addr: redisServer.Addr})
	t.Cleanup(func() { rdb.Close() })
	db, err := pgxpool.New(t.Context(), testserver.StartPostgres(t).URL())
	must(t, err)
	t.Cleanup(db.Close)
	to := pgstore.New(db)
	must(t, to.Migrate(t.Context()))
	on := func(store idempotency.Store) *idempotency.Guard {
		guard, err := idempotency.New(idempotency.Config{Prefix: "moving", Store: store, Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		t.Cleanup(func() { _ = guard.Close() })
		return guard
	}
	moving, next := on(idempotency.NewMovingStore(redisstore.New(rdb), to)), on(to)

	// do delivers the job key, and checks what that gives.
	do := func(t *testing.T, guard *idempotency.Guard, key, want string, wantErr error, work func(context.Context) (string, error)) {
		t.Helper()
		if got, _, err := idempotency.Do(t.Context(), guard, idempotency.Job{Name: "debit", Key: key}, work); got != want || !errors.Is(err, wantErr) {
			t.Errorf("the job %s gives %q, %v; want %q, %v", key, got, err, want, wantErr)
		}
	}
	again := func(context.Context) (string, error) { return "again", nil }

	t.Run("waits for a transaction of the next deploy", func(t *testing.T) {
		failure := errors.New("declined")
		do(t, moving, "pending", "", failure, func(ctx context.Context) (string, error) {
			return idempotency.Step(ctx, "check", func(context.Context) (string, error) { return "", failure })
		})
		do(t, next, "pending", "first", nil, func(ctx context.Context) (string, error) {
			return "first", pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
				defer do(t, moving, "pending", "", idempotency.ErrInFlight, again)
				return to.ResultTx(ctx, tx, "first")
			})
		})
		do(t, moving, "pending", "first", nil, again)
	})

	t.Run("refuses a transaction of its own", func(t *testing.T) {
		do(t, moving, "refused", "first", nil, func(ctx context.Context) (string, error) {
			err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return to.ResultTx(ctx, tx, "first") })
			if err == nil || !strings.Contains(err.Error(), "no transaction can cover both") {
				t.Errorf("ResultTx gives %v", err)
			}
			return "first", nil
		})
	})

	t.Run("loses nothing when Redis is killed", func(t *testing.T) {
		do(t, moving, "killed", "first", nil, func(context.Context) (string, error) {
			redisServer.Kill()
			return "first", nil
		})
		do(t, next, "killed", "first", nil, again)
		do(t, moving, "pending", "first", nil, again)
		do(t, moving, "new", "", idempotency.ErrStoreUnavailable, again)
	})
}
