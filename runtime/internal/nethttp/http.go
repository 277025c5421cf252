// Package nethttp translates the requests and responses of net/http, and of the
// routers that are built on it, for package exchange.
package nethttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A Handler is the guard as middleware. Requests with a safe method pass through.
type Handler struct {
	Plan    *exchange.Plan
	Subject func(*http.Request) string
	Next    http.Handler
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		Pass(h.Plan, r, func(r *http.Request) { h.Next.ServeHTTP(w, r) })
	default:
		_ = Serve(h.Plan, w, r, h.Subject, func(w http.ResponseWriter, r *http.Request) error {
			h.Next.ServeHTTP(w, r)
			return nil
		})
	}
}

// Pass gives next a request with a safe method, as one that has passed a guard without a key.
func Pass(p *exchange.Plan, r *http.Request, next func(*http.Request)) {
	inner := r.WithContext(attempt.WithoutKey(r.Context(), &p.Terms))
	defer handBack(r, inner)
	next(inner)
}

// Serve passes a request through the guard to next. A nil subject makes it the
// outer layer of a strict handler.
func Serve(p *exchange.Plan, w http.ResponseWriter, r *http.Request, subject func(*http.Request) string, next func(http.ResponseWriter, *http.Request) error) (err error) {
	var key exchange.Key
	var form *exchange.Plan
	var search *exchange.Search
	switch place := &p.Key; {
	case place.Header != "":
		key = p.HeaderKey(r.Header.Get(place.Header), len(r.Header[place.Header]))
	case place.Query != "":
		if key = p.QueryKey(r.URL.RawQuery); key.Unguarded() {
			form = p.FormPlan(r.Header.Get(wire.ContentType))
		}
	case place.Parts != nil:
		if key, search = p.PartsKey(r.Header.Values, r.URL.RawQuery, r.Header.Get(wire.ContentType)); search != nil {
			form = search.Plan
		}
	}
	var x *router
	if inBody := p.Key.Body != nil || form != nil; inBody || !key.Unguarded() {
		x = &router{plan: cmp.Or(form, p), request: r, accepted: r.Header["Accept-Encoding"], body: body.SpoolOf(nil, 0)}
		defer x.close()
		if (inBody || key.Valid()) && x.plan.ReadsBody() && r.Body != nil && r.Body != http.NoBody {
			x.body = body.NewSpool(r.Body, r.ContentLength, p.MaxRequest)
		}
		if encoding := r.Header.Get("Content-Encoding"); search != nil {
			key = search.Key(x.Request, encoding != "" && encoding != "identity")
		} else if form != nil {
			key = p.StrayKey(x.Request)
		} else if inBody {
			key = p.BodyKey(x.Request, encoding != "" && encoding != "identity")
		}
	}
	run := func(ctx context.Context) error {
		inner := r.WithContext(ctx)
		if x != nil && r.Body != nil && r.Body != http.NoBody {
			inner.Body = x.handlersBody()
		}
		if key.Unguarded() {
			defer handBack(r, inner)
			return next(w, inner)
		}
		x.inner = inner
		return next(&x.recorder, inner)
	}
	if key.Unguarded() {
		return exchange.Unguarded(r.Context(), p, run)
	}
	x.call = exchange.NewCall(r.Context(), p, x, key, subject == nil)
	x.recorder = recorder{writer: w, call: x.call, limit: p.MaxResult, bodyBroke: &x.broke}
	if subject != nil && !x.call.Admit(r.Context(), func() string { return subject(r) }) {
		answer(w, x.call.Answer())
		return nil
	}
	defer func() {
		if e := x.recorder.ending(); x.call.Overrules(&e) {
			answer(w, x.call.Answer())
			err = nil
		} else {
			if x.call.Restore(&e) {
				x.recorder.replace(e.Status, e.Body)
			}
			x.call.Finish(e)
			x.recorder.send()
		}
	}()
	return x.call.Run(run)
}

// handBack gives a request what its handler has put into a copy. The server removes a form's
// temporary files through its own request, and middleware looks for the pattern there.
func handBack(r, inner *http.Request) {
	r.Pattern, r.Form, r.PostForm, r.MultipartForm = inner.Pattern, inner.Form, inner.PostForm, inner.MultipartForm
}

// A router is an [exchange.Source] in the types of net/http.
type router struct {
	plan     *exchange.Plan
	call     *exchange.Call
	request  *http.Request // as it reached the guard
	inner    *http.Request // the handler's
	accepted []string      // its Accept-Encoding
	body     body.Spool
	again    *body.Spool // from GetBody, if middleware consumed the body
	reader   body.Reader // the handler's
	broke    atomic.Bool // a body that the guard leaves to the handler has broken off
	recorder recorder
}

func (x *router) close() {
	if x.inner != nil {
		handBack(x.request, x.inner)
		x.call.EndContext()
	}
	if x.body.Close(); x.again != nil {
		x.again.Close()
	}
}

// A validatedBody keeps the method by which a request validator hands
// oapi-codegen the value that it checked.
type validatedBody struct {
	io.ReadCloser
	validated
}

type validated interface{ ValidatedValue() any }

// A watchedBody notes when it breaks off.
type watchedBody struct {
	io.ReadCloser
	broke *atomic.Bool
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF && !errors.Is(err, http.ErrBodyReadAfterClose) {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); !tooLarge {
			b.broke.Store(true)
		}
	}
	return n, err
}

func (x *router) handlersBody() (own io.ReadCloser) {
	if own = (watchedBody{x.request.Body, &x.broke}); x.body.Streamed() {
		x.reader = x.body.Reader()
		own = &x.reader
	}
	if v, ok := x.request.Body.(validated); ok {
		return validatedBody{own, v}
	}
	return own
}

func (x *router) Request() (req fingerprint.Request, err error) {
	r := x.request
	req = fingerprint.Request{Method: r.Method, Target: r.RequestURI, ContentType: r.Header.Get(wire.ContentType)}
	if req.Target == "" { // a request that no server has read
		req.Target = r.URL.RequestURI()
	}
	for _, name := range x.plan.Rules.Headers {
		values := r.Header[name]
		if name == "Host" {
			values = []string{r.Host}
		}
		for _, value := range values {
			req.Header = append(req.Header, wire.Field{Name: name, Value: value})
		}
	}
	if x.plan.ReadsBody() {
		req.Content, err = x.readBody(req.ContentType)
	}
	return req, err
}

// readBody returns the body or, if earlier middleware has read it, what is left
// of it.
func (x *router) readBody(contentType string) (content body.Content, err error) {
	// Where nothing could stand in for a large body, it is hashed as it arrives.
	r := x.request
	if _, small := x.body.Small(); !small && r.MultipartForm == nil && len(r.PostForm) == 0 && r.GetBody == nil {
		if !decoded(r) {
			x.body.FailIfShort(body.ErrConsumed)
		}
		return body.Content{Spool: &x.body}, x.body.Failure()
	}
	if err := x.body.Fill(); err != nil {
		return content, err
	}
	// Of a multipart form, the end can be left over without the length to show it.
	switch form, consumed := r.MultipartForm, x.consumed(contentType); {
	case form != nil && len(form.Value)+len(form.File) > 0 && (consumed || r.ContentLength < 0):
		content.Parts = form
	case !consumed:
		content.Spool = &x.body
	case len(r.PostForm) > 0 && wire.MediaType(contentType) == wire.FormType:
		content.Form = r.PostForm
	case r.GetBody != nil:
		if x.again == nil {
			source, err := r.GetBody()
			if err != nil {
				return content, err
			}
			defer source.Close()
			x.again = new(body.NewSpool(source, r.ContentLength, x.plan.MaxRequest))
			x.again.SetSubject(x.body.Subject())
		}
		content.Spool, err = x.again, x.again.Fill()
	case x.plan.NoBody && r.ContentLength < 0:
		content.Spool = &x.body
	default:
		err = body.ErrConsumed
	}
	return content, err
}

// consumed reports whether earlier middleware has read the body, now that the
// guard has read what was left. Where the client declared a media type but no
// length, an empty body is taken for a consumed one: nothing tells them apart.
func (x *router) consumed(contentType string) bool {
	switch r, left := x.request, x.body.Size(); {
	case r.ContentLength < 0:
		return left == 0 && contentType != ""
	case left >= r.ContentLength:
		return false
	default:
		return left == 0 || !decoded(r)
	}
}

// decoded reports whether middleware may have decoded the body to any length. It
// then leaves Content-Encoding, or takes Content-Length away with it. The latter shows
// nothing in a request that no server has read, which never had that header.
func decoded(r *http.Request) bool {
	return r.Header.Get("Content-Encoding") != "" || r.Header["Content-Length"] == nil && r.Context().Value(http.ServerContextKey) != nil
}

func (x *router) SetSubject(subject string) { x.body.SetSubject(subject) }

func (x *router) BodyFailure() error { return x.body.Failure() }

func (x *router) AcceptEncoding() string { return strings.Join(x.accepted, ",") }

func (x *router) Header() []wire.Field { return wire.AppendHeader(nil, x.recorder.Header()) }

// answer sends the guard's own response.
func answer(w http.ResponseWriter, r wire.Response) {
	delete(w.Header(), "Content-Length")
	wire.Apply(w.Header(), r.Header)
	w.WriteHeader(r.Status)
	if len(r.Body) > 0 {
		_, _ = w.Write(r.Body) // a client that is gone will retry
	}
}
