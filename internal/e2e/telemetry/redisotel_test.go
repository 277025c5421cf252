package telemetry

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

func TestRedisotelExportsNoResponse(t *testing.T) {
	t.Parallel()
	const secret = "sk_live_4eC39HqLyjWDarjt"
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	rdb := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr})
	t.Cleanup(func() { rdb.Close() })
	check(t, redisotel.InstrumentTracing(rdb, redisotel.WithTracerProvider(provider)))

	_, post := tracedEcho(t, provider.Tracer("test"), idempotency.Config{Store: redisstore.New(rdb), StoreTimeout: time.Minute, Lease: time.Hour})
	post("k", secret)
	post("k", secret)

	var exported strings.Builder
	for _, span := range spans.Ended() {
		fmt.Fprintln(&exported, span.Name(), span.Status(), span.Events())
		for _, attribute := range span.Attributes() {
			fmt.Fprintln(&exported, attribute.Value.AsInterface())
		}
	}
	for text, want := range map[string]bool{"[redacted]": true, secret[:7]: false, hex.EncodeToString([]byte(secret[:7])): false} {
		if strings.Contains(exported.String(), text) != want {
			t.Errorf("the spans have %s: %t, want %t", text, !want, want)
		}
	}
}
