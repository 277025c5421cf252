package telemetry

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// A clientTracer makes a span of each round trip of go-redis or pgx, with all the
// arguments that the client shows it.
type clientTracer struct{ tracer trace.Tracer }

func (c clientTracer) start(ctx context.Context, arguments ...any) context.Context {
	// An attribute must be valid UTF-8.
	ctx, _ = c.tracer.Start(ctx, "store", trace.WithAttributes(attribute.String("arguments", fmt.Sprintf("%q", arguments))))
	return ctx
}

func (clientTracer) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c clientTracer) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer trace.SpanFromContext(c.start(ctx, cmd.Args()...)).End()
		return next(ctx, cmd)
	}
}

func (c clientTracer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		var arguments []any
		for _, cmd := range cmds {
			arguments = append(arguments, cmd.Args()...)
		}
		defer trace.SpanFromContext(c.start(ctx, arguments...)).End()
		return next(ctx, cmds)
	}
}

func (c clientTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return c.start(ctx, data.Args...)
}

func (clientTracer) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	trace.SpanFromContext(ctx).End()
}

func (c clientTracer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	var arguments []any
	for _, query := range data.Batch.QueuedQueries {
		arguments = append(arguments, query.Arguments...)
	}
	return c.start(ctx, arguments...)
}

func (clientTracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}

func (clientTracer) TraceBatchEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchEndData) {
	trace.SpanFromContext(ctx).End()
}

func tracedRedis(t *testing.T, tracer trace.Tracer) idempotency.Store {
	rdb := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr})
	t.Cleanup(func() { rdb.Close() })
	rdb.AddHook(clientTracer{tracer})
	return redisstore.New(rdb)
}

func tracedPostgres(t *testing.T, tracer trace.Tracer) idempotency.Store {
	config, err := pgxpool.ParseConfig(testserver.StartPostgres(t).URL())
	check(t, err)
	config.ConnConfig.Tracer = clientTracer{tracer}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	check(t, err)
	t.Cleanup(pool.Close)
	store := pgstore.New(pool)
	check(t, store.Migrate(t.Context()))
	return store
}

// trips returns the arguments of each round trip whose span is a child of parent.
func trips(spans *tracetest.SpanRecorder, parent trace.SpanContext) (arguments []string) {
	for _, span := range spans.Started() {
		if span.Parent().Equal(parent) {
			arguments = append(arguments, span.Attributes()[0].Value.AsString())
		}
	}
	return arguments
}

func TestStoreCallsKeepTheirRequestsTrace(t *testing.T) {
	t.Parallel()
	const secret = "sk_live_4eC39HqLyjWDarjt"
	for _, test := range []struct {
		name         string
		open         func(*testing.T, trace.Tracer) idempotency.Store
		showsRecords bool
	}{{"Redis", tracedRedis, false}, {"Postgres", tracedPostgres, false}} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			tracer, spans := newTracer()
			store := test.open(t, tracer)
			for _, setup := range []struct {
				name   string
				config idempotency.Config
			}{
				{"plain", idempotency.Config{Store: store}},
				// The guard calls a store that it does not know on another goroutine.
				{"wrapped", idempotency.Config{Store: struct{ idempotency.Store }{store}}},
				{"encrypted", idempotency.Config{Store: store, EncryptionKey: bytes.Repeat([]byte{1}, 32)}},
			} {
				setup.config.StoreTimeout, setup.config.Lease = time.Minute, time.Hour
				_, post := tracedEcho(t, tracer, setup.config)
				post(setup.name+"-warm-up", "") // opens a connection, and loads scripts

				first, replay := trips(spans, post(setup.name, secret)), trips(spans, post(setup.name, secret))
				// A new connection adds trips of its own.
				if len(first) < 2 || len(replay) < 1 {
					t.Errorf("%s: the trace of a first request has %d round trips and a replay's %d, want at least 2 and 1", setup.name, len(first), len(replay))
				}
				want := test.showsRecords && setup.config.EncryptionKey == nil
				if shown := strings.Contains(strings.Join(first, ""), secret); shown != want {
					t.Errorf("%s: the client's tracer sees the response: %t, want %t", setup.name, shown, want)
				}
			}
		})
	}
}
