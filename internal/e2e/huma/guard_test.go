package service

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"mime/multipart"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"
	"github.com/danielgtaylor/huma/v2/autopatch"
	"github.com/danielgtaylor/huma/v2/sse"
	"github.com/gin-gonic/gin"
	"github.com/valyala/fasthttp"

	idempotency "github.com/idemgen/idemgen/runtime"
)

const (
	orders = "POST /orders"
	quote  = "PUT /quotes/1"
	tea    = `{"item":"tea"}`
)

type Order struct {
	Item  string  `json:"item"`
	Run   int64   `json:"run,omitempty"`
	Price float64 `json:"price,omitempty"`
}

type orderInput struct {
	Body struct {
		Item string `json:"item" minLength:"1"`
	}
}

type orderOutput struct {
	Location string `header:"Location"`
	Body     Order
}

func (s *server) createOrder(_ context.Context, in *orderInput) (*orderOutput, error) {
	run := s.runs.Add(1)
	return &orderOutput{fmt.Sprint("/orders/", run), Order{Item: in.Body.Item, Run: run}}, nil
}

func TestRetryIsReplayedAndEarlierMiddlewareSeesItsStatus(t *testing.T) {
	everywhere(t, func(s *server) {
		huma.Register(s.api, s.orders(), s.createOrder)
		first := s.fresh(s.send(orders, tea), 201, `/schemas/Order.json","item":"tea","run":1`)
		s.replays(s.send(orders, tea), first)
		s.refused(s.send(orders, `{"item":"gin"}`), "key_reused")
		s.fresh(s.send(orders, tea, "Authorization", "bob"), 201, `"run":2`)
		s.fresh(s.send(orders, tea, "Idempotency-Key", ""), 201, `"run":3`)
		for _, want := range []int{201, 201, 422, 201, 201} {
			if got := <-s.statuses; got != want {
				s.Errorf("middleware saw %d, want %d", got, want)
			}
		}
	})
}

func TestHandlersContextHasTheGuardAndTheValuesOfAllMiddleware(t *testing.T) {
	type laterKey struct{}
	everywhere(t, func(s *server) {
		op := s.orders()
		op.Middlewares = append(op.Middlewares, func(ctx huma.Context, next func(huma.Context)) {
			next(huma.WithValue(ctx, laterKey{}, "later"))
		})
		steps := 0
		huma.Register(s.api, op, func(ctx context.Context, _ *orderInput) (*orderOutput, error) {
			if _, ok := idempotency.ID(ctx); !ok || ctx.Value(userKey{}) != "ann" || ctx.Value(laterKey{}) != "later" {
				s.Errorf("the context is %v", ctx)
			}
			if _, err := idempotency.Step(ctx, "charge", func(context.Context) (int, error) { steps++; return steps, nil }); err != nil {
				return nil, err
			}
			if s.runs.Add(1) == 2 {
				if err := idempotency.Keep(ctx); err != nil {
					return nil, err
				}
			}
			return nil, errors.New("broken")
		})
		s.fresh(s.send(orders, tea), 500, "broken")
		kept := s.fresh(s.send(orders, tea), 500, "broken")
		s.replays(s.send(orders, tea), kept)
		if s.ran(2); steps != 1 {
			s.Errorf("the step ran %d times", steps)
		}
	})
}

func TestRefusalOfHumaOrOfTheHandlerIsAnAnswer(t *testing.T) {
	everywhere(t, func(s *server) {
		decline := func(context.Context, *orderInput) (*orderOutput, error) {
			s.runs.Add(1)
			return nil, huma.NewError(http.StatusPaymentRequired, "declined")
		}
		huma.Register(s.api, s.orders(), decline)
		huma.Register(s.api, s.quotes(), s.createOrder)

		invalid := s.fresh(s.send(orders, `{"item":""}`), 422, "validation failed")
		s.replays(s.send(orders, `{"item":""}`), invalid)
		s.refused(s.send(orders, tea), "key_reused")
		declined := s.fresh(s.send(orders, tea, "Idempotency-Key", "other"), 402, "declined")
		s.replays(s.send(orders, tea, "Idempotency-Key", "other"), declined)

		s.fresh(s.send(quote, `{"item":""}`, "Idempotency-Key", "quote"), 422, "validation failed")
		s.fresh(s.send(quote, tea, "Idempotency-Key", "quote"), 200, `"run":2`)
	})
}

func TestPanicGoesOnUpAndPausesTheKey(t *testing.T) {
	everywhere(t, func(s *server) {
		huma.Register(s.api, s.orders(), func(context.Context, *orderInput) (*orderOutput, error) { panic("broken") })
		s.fresh(s.send(orders, tea), 500, "")
		s.refused(s.send(orders, tea), "handler_failed")
	})
}

func TestRetryNeverGetsAnotherFormatThanItAsksFor(t *testing.T) {
	everywhere(t, func(s *server) {
		huma.Register(s.api, s.orders(), s.createOrder)
		first := s.fresh(s.send(orders, tea, "Accept", "application/cbor"), 201, "ditemctea")
		s.refused(s.send(orders, tea, "Accept", "application/json"), "key_reused")
		s.replays(s.send(orders, tea, "Accept", "application/cbor"), first)
	})
}

func TestOutputThatHumaCannotRenderSpendsTheKey(t *testing.T) {
	for _, a := range adapters {
		t.Run(a.name, func(t *testing.T) {
			config := huma.DefaultConfig("Test", "1")
			config.NoFormatFallback = true
			s := newServer(t, a, config, nil)
			var cancel context.CancelFunc
			s.api.UseMiddleware(func(ctx huma.Context, next func(huma.Context)) {
				inner, stop := context.WithCancel(ctx.Context())
				defer stop()
				cancel = stop
				next(huma.WithContext(ctx, inner))
			})
			huma.Register(s.api, s.quotes(), func(ctx context.Context, in *orderInput) (*orderOutput, error) {
				if s.runs.Add(1); in.Body.Item == "cancel" {
					cancel()
					<-ctx.Done()
				}
				return &orderOutput{Body: Order{Price: math.NaN()}}, nil
			})
			for key, test := range map[string]struct{ body, accept string }{
				"no-format":     {tea, "text/html"},
				"no-JSON":       {tea, "application/json"},
				"no-JSON-quiet": {`{"item":"cancel"}`, "application/json"},
			} {
				s.send(quote, test.body, "Accept", test.accept, "Idempotency-Key", key)
				s.refused(s.send(quote, test.body, "Accept", test.accept, "Idempotency-Key", key), "response_unavailable")
			}
			s.ran(3)
		})
	}
}

func TestGuardKeepsToTheOperationsMaxBodyBytes(t *testing.T) {
	everywhere(t, func(s *server) {
		op := s.orders()
		op.MaxBodyBytes = int64(len(tea))
		huma.Register(s.api, op, s.createOrder)
		s.refused(s.send(orders, tea+" "), "request_too_large")
		s.fresh(s.send(orders, tea+" ", "Idempotency-Key", ""), 413, "too large")
		s.fresh(s.send(orders, tea), 201, `"run":1`)
	})
}

func TestGuardKeepsToTheOperationsBodyReadTimeout(t *testing.T) {
	everywhere(t, func(s *server) {
		if s.fast != nil && !s.fast.StreamRequestBody {
			return // fasthttp has read the body before any handler runs
		}
		op := s.orders()
		op.BodyReadTimeout = 20 * time.Millisecond
		huma.Register(s.api, op, s.createOrder)
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url(), "http://"))
		if err != nil {
			s.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		fmt.Fprint(conn, "POST /orders HTTP/1.1\r\nHost: test\r\nAuthorization: ann\r\nIdempotency-Key: k\r\nContent-Length: 20000\r\n\r\n"+
			strings.Repeat(" ", 10_000)) // fasthttp waits for the start itself
		got, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			s.Fatal(err)
		}
		s.refused(response{status: got.StatusCode, header: got.Header}, "request_unreadable")
		s.ran(0)
	})
}

func TestMultipartFormReachesTheHandlerAndCounts(t *testing.T) {
	form := func(content string) (body, name, contentType string) {
		var buffer bytes.Buffer
		w := multipart.NewWriter(&buffer)
		part, _ := w.CreateFormFile("file", "a.txt")
		_, _ = io.WriteString(part, strings.Repeat(content, 10_000))
		_ = w.Close()
		return buffer.String(), "Content-Type", w.FormDataContentType()
	}
	everywhere(t, func(s *server) {
		send := func(content string) response {
			body, name, value := form(content)
			return s.send(orders, body, name, value)
		}
		huma.Register(s.api, s.orders(), func(_ context.Context, in *struct{ RawBody multipart.Form }) (*orderOutput, error) {
			file, err := in.RawBody.File["file"][0].Open()
			if err != nil {
				return nil, err
			}
			defer file.Close()
			content, err := io.ReadAll(file)
			_ = in.RawBody.RemoveAll()
			return &orderOutput{Body: Order{Item: fmt.Sprint(len(content), " bytes"), Run: s.runs.Add(1)}}, err
		})
		first := s.fresh(send("tea"), 201, "30000 bytes")
		s.replays(send("tea"), first)
		s.refused(send("gin"), "key_reused")
	})
}

func TestEventsStreamAtOnceAndAreReplayedWhole(t *testing.T) {
	everywhere(t, func(s *server) {
		received := make(chan struct{})
		sse.Register(s.api, s.orders(), map[string]any{"message": Order{}}, func(_ context.Context, _ *struct{}, send sse.Sender) {
			_ = send.Data(Order{Item: "tea", Run: s.runs.Add(1)})
			select {
			case <-received:
			case <-s.Context().Done():
			}
			_ = send.Data(Order{Item: "gin"})
		})
		r, _ := http.NewRequest(http.MethodPost, s.url()+"/orders", strings.NewReader(tea))
		r.Header = http.Header{"Authorization": {"ann"}, "Content-Type": {"application/json"}, "Idempotency-Key": {"k"}}
		got, err := (&http.Client{Timeout: 30 * time.Second}).Do(r)
		if err != nil {
			s.Fatal(err)
		}
		defer got.Body.Close()
		events := bufio.NewReader(got.Body)
		start, _ := events.ReadString('\n')
		close(received)
		rest, _ := io.ReadAll(events)
		first := s.fresh(response{got.StatusCode, got.Header, start + string(rest)}, 200, "\"run\":1}\n\ndata: {\"item\":\"gin\"}")
		s.replays(s.send(orders, tea), first)
	})
}

func (s *server) registerStream(body func(huma.Context)) {
	huma.Register(s.api, s.orders(), func(context.Context, *struct{}) (*huma.StreamResponse, error) {
		s.runs.Add(1)
		return &huma.StreamResponse{Body: body}, nil
	})
}

func TestUnwrapGivesTheGuardsWriterAndContext(t *testing.T) {
	everywhere(t, func(s *server) {
		if s.native == nil {
			return
		}
		s.registerStream(func(ctx huma.Context) {
			if _, ok := idempotency.ID(s.native(huma.WithValue(ctx, userKey{}, "later"), "made")); !ok {
				s.Error("the router's context lacks the guard")
			}
		})
		first := s.fresh(s.send(orders, tea), 202, "made")
		s.replays(s.send(orders, tea), first)
	})
}

func TestUnwrapThatWouldGoAroundTheGuardPanicsAndSpendsTheKey(t *testing.T) {
	s := newServer(t, adapters[1], huma.DefaultConfig("Test", "1"), nil)
	s.routes.AdapterContext = nil
	s.registerStream(func(ctx huma.Context) { humachi.Unwrap(ctx) })
	if s.fresh(s.send(orders, tea), 500, ""); len(s.panics) != 1 || !strings.Contains(fmt.Sprint(<-s.panics), "AdapterContext") {
		t.Error("no panic names AdapterContext")
	}
	s.refused(s.send(orders, tea), "response_unavailable")
}

func TestGinResponseThatGoesAroundTheGuardSpendsTheKey(t *testing.T) {
	engine := gin.New()
	engine.POST("/v2/orders", func(c *gin.Context) { c.String(201, "made") })
	onGin := adapter{build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humagin.New(engine, c), nil }}
	s := newServer(t, onGin, huma.DefaultConfig("Test", "1"), nil)
	s.registerStream(func(ctx huma.Context) {
		c := humagin.Unwrap(ctx)
		c.Request.URL.Path = "/v2/orders"
		engine.HandleContext(c) // which puts gin's own writer back
	})
	s.fresh(s.send(orders, tea), 201, "made")
	s.refused(s.send(orders, tea), "response_unavailable")
}

type outer = huma.Context

// opaque is middleware's context that does not lead to the adapter's.
type opaque struct{ outer }

// shouting is middleware's context with a writer of its own.
type shouting struct{ outer }

func (c shouting) Unwrap() huma.Context        { return c.outer }
func (c shouting) BodyWriter() io.Writer       { return c }
func (c shouting) Write(p []byte) (int, error) { return c.outer.BodyWriter().Write(bytes.ToUpper(p)) }

func TestContextThatHidesItsAdapterRunsNothing(t *testing.T) {
	everywhere(t, func(s *server) {
		s.api.UseMiddleware(func(ctx huma.Context, next func(huma.Context)) { next(opaque{ctx}) })
		huma.Register(s.api, s.orders(), s.createOrder)
		s.fresh(s.send(orders, tea), 500, "not set up")
		s.fresh(s.send(orders, tea, "Idempotency-Key", ""), 500, "not set up")
		s.ran(0)
	})
}

func TestWriterOfEarlierMiddlewareGetsEachResponse(t *testing.T) {
	everywhere(t, func(s *server) {
		s.api.UseMiddleware(func(ctx huma.Context, next func(huma.Context)) {
			if ctx.Header("Shout") != "" {
				ctx = shouting{ctx}
			}
			next(ctx)
		})
		huma.Register(s.api, s.orders(), s.createOrder)
		if first := s.send(orders, tea, "Shout", "yes"); s.fast != nil {
			s.fresh(first, 500, "NOT SET UP")
			s.ran(0)
		} else if s.fresh(first, 201, "TEA"); !strings.Contains(s.send(orders, tea).body, `"tea","run":1`) {
			s.Error("the record has what middleware made of the response")
		}
	})
}

func TestByOperationFollowsGroupsAndRefusesWhatIsNotGenerated(t *testing.T) {
	s := newServer(t, adapters[0], huma.DefaultConfig("Test", "1"), nil)
	register := func(api huma.API, method, path string, annotation any) {
		huma.Register(api, huma.Operation{
			Method: method, Path: path, Extensions: map[string]any{"x-idempotent": annotation},
			Middlewares: huma.Middlewares{s.routes.ByOperation},
		}, s.createOrder)
	}
	register(huma.NewGroup(s.api, "/quotes"), "PUT", "/{id}", true)
	register(s.api, "POST", "/new", map[string]any{"required": true})
	register(s.api, "POST", "/notes", false)

	first := s.fresh(s.send(quote, tea), 200, `"run":1`)
	s.replays(s.send(quote, tea), first)
	s.fresh(s.send("POST /new", tea), 500, "not set up")
	s.fresh(s.send("POST /notes", tea), 200, `"run":2`)
	s.fresh(s.send("POST /notes", tea), 200, `"run":3`)
}

func TestAutoPatchMeetsTheGuardOfItsPut(t *testing.T) {
	type list struct {
		Body struct {
			Items []string `json:"items"`
		}
	}
	everywhere(t, func(s *server) {
		var stored list
		stored.Body.Items = []string{}
		huma.Get(s.api, "/quotes/{id}", func(context.Context, *struct{}) (*list, error) { return &stored, nil })
		huma.Register(s.api, s.quotes(), func(_ context.Context, in *list) (*list, error) {
			s.runs.Add(1)
			stored = *in
			return in, nil
		})
		autopatch.AutoPatch(s.api)
		add := func() response {
			return s.send("PATCH /quotes/1", `[{"op":"add","path":"/items/-","value":"tea"}]`, "Content-Type", "application/json-patch+json")
		}
		s.fresh(add(), 200, `["tea"]`)
		s.refused(add(), "key_reused")
		s.ran(1)
	})
}
