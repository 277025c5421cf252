package telemetry

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTracer() (trace.Tracer, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	return sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test"), spans
}

// tracedEcho returns a function that sends a request, under a span of its own, to a
// guarded handler that echoes the body.
func tracedEcho(t *testing.T, tracer trace.Tracer, config idempotency.Config) (guard *idempotency.Guard, post func(key, body string) trace.SpanContext) {
	config.Prefix = "payments"
	guard = testguard.New(t, config)
	t.Cleanup(func() { check(t, guard.Close()) })
	subject := func(*http.Request) string { return "alice" }
	handler := guard.Middleware(idempotency.Policy{Operation: "POST /charges"}, subject)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	}))
	return guard, func(key, body string) trace.SpanContext {
		ctx, span := tracer.Start(t.Context(), "request")
		defer span.End()
		r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/charges", strings.NewReader(body))
		if key != "" {
			r.Header.Set("Idempotency-Key", key)
		}
		handler.ServeHTTP(httptest.NewRecorder(), r)
		return span.SpanContext()
	}
}

func label(set attribute.Set) string {
	operation, _ := set.Value("idempotency.operation")
	outcome, _ := set.Value("idempotency.outcome")
	return operation.AsString() + " " + outcome.AsString()
}

func TestEachOutcomeIsCountedAndPutOnItsSpan(t *testing.T) {
	tracer, spans := newTracer()
	reader := sdkmetric.NewManualReader()
	observe, err := Observer(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("test"))
	check(t, err)
	guard, post := tracedEcho(t, tracer, idempotency.Config{Observe: observe})

	post("k1", "10 EUR")
	post("k1", "10 EUR")
	post("k1", "99 EUR")
	post("k2", "10 EUR")
	post("", "10 EUR")
	ctx, span := tracer.Start(t.Context(), "message")
	_, _, err = idempotency.Do(ctx, guard, idempotency.Job{Name: "send-receipt", Key: "m1"}, func(context.Context) (int, error) { return 1, nil })
	check(t, err)
	span.End()

	want := []string{"POST /charges stored", "POST /charges replayed", "POST /charges key_reused", "POST /charges stored", "POST /charges unguarded", "send-receipt stored"}
	var labels []string
	for _, span := range spans.Ended() {
		labels = append(labels, label(attribute.NewSet(span.Attributes()...)))
	}
	if !slices.Equal(labels, want) {
		t.Errorf("the spans say %q, want %q", labels, want)
	}

	var collected metricdata.ResourceMetrics
	check(t, reader.Collect(t.Context(), &collected))
	counts, wantCounts := map[string]int64{}, map[string]int64{}
	for _, point := range collected.ScopeMetrics[0].Metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
		counts[label(point.Attributes)] = point.Value
	}
	for _, label := range want {
		wantCounts[label]++
	}
	if !maps.Equal(counts, wantCounts) {
		t.Errorf("the counter has %v, want %v", counts, wantCounts)
	}
}
