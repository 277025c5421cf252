package routers

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/gen"
)

func TestFastHTTPFindsEachPartOfAKey(t *testing.T) {
	store := idempotency.NewMemoryStore(1 << 24)
	t.Cleanup(store.Close)
	guard, err := idempotency.New(idempotency.Config{Store: store, Prefix: "test"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { guard.Close() })
	op := gen.NewOperation(guard, idempotency.Policy{
		Fingerprint: idempotency.FingerprintNone,
		KeyParts:    []idempotency.KeyPart{{Header: "Hook"}, {Query: "q"}, {Body: "/id"}, {Body: "/ok"}},
	})
	for _, c := range []struct {
		hooks, query, media, body, want string
		replayed, streamed              bool
	}{
		{hooks: "1", query: "q=x", media: "text/plain", body: `{"id":7,"ok":true}`, want: `["1","x","7","true"] {"id":7,"ok":true}`},
		{hooks: "1", query: "q=x", media: formType, body: "id=7&ok=true", want: `["1","x","7","true"] {`, replayed: true},
		{hooks: "2", query: "q=x", media: formType, body: "id=7&ok=true", want: `["2","x","7","true"] id=7&ok=true`, streamed: true},
		{hooks: "2", media: formType, body: "id=7&ok=true", want: "none id=7&ok=true", streamed: true},
		{query: "q=x", media: formType, body: "id=7&ok=true", want: "none id=7&ok=true"},
		{hooks: "2", query: "q=x", media: formType, body: "id=7", want: "none id=7"},
		{hooks: "1 2", query: "q=x", media: formType, body: "id=7&ok=true", want: "Send the Hook header once"},
		{hooks: "2", media: formType, body: "q=x&id=7&ok=true", want: "Send the q query parameter once"},
	} {
		x := &fasthttp.RequestCtx{}
		x.Request.Header.DisableNormalizing()
		x.Request.SetRequestURI("/events?" + c.query)
		x.Request.Header.SetMethod(http.MethodPost)
		x.Request.Header.SetContentType(c.media)
		for hook := range strings.FieldsSeq(c.hooks) {
			x.Request.Header.Add("hook", hook)
		}
		if x.Request.SetBodyString(c.body); c.streamed {
			x.Request.SetBodyStream(strings.NewReader(c.body), len(c.body))
		}
		parts := gen.FastHTTP{Ctx: x, Request: &x.Request, RequestHeader: &x.Request.Header, Response: &x.Response, ResponseHeader: &x.Response.Header}
		err := op.ServeFastHTTP(t.Context(), parts, func() string { return "alice" }, func(ctx context.Context) error {
			key, ok := idempotency.Key(ctx)
			if !ok {
				key = "none"
			}
			x.SetBodyString(key + " " + string(x.Request.Body()))
			return nil
		})
		replayed := x.Response.Header.Peek("Idempotent-Replayed") != nil
		if err != nil || replayed != c.replayed || !strings.Contains(string(x.Response.Body()), c.want) {
			t.Errorf("%+v: got %s, %v", c, &x.Response, err)
		}
	}
}
