package huma

import (
	"bufio"
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/nethttp"
)

var errBypassed = errors.New("the response has gone around the guard")

// serveNetHTTP reads and answers through the context that has reached the guard, so
// that huma's middleware sees a replay as it sees any response.
func (op *Operation) serveNetHTTP(plan *exchange.Plan, r Request, router router) {
	original, shared := router.request, router.shared
	request := original.WithContext(r.Values)
	if body := r.Context.BodyReader(); body != nil && body != http.NoBody {
		request.Body = &timedBody{source: body, ctx: r.Context, timeout: r.BodyReadTimeout}
	}
	state := &callState{op: op, shared: shared}
	defer func() { // the server removes a form's temporary files through its own request
		if original.MultipartForm = request.MultipartForm; state.form != nil {
			original.MultipartForm = state.form
		}
	}()
	subject := func(*http.Request) string { return r.Subject() }
	// An error is only for the guard: the handler has answered.
	_ = nethttp.Serve(plan, &outerWriter{r.Context, router}, request, subject, func(w http.ResponseWriter, inner *http.Request) error {
		if state.writer = w; shared != nil {
			leave := shared.enter(w, inner)
			defer leave()
		}
		call := &Call{state, inner}
		err := op.run(inner.Context(), call.Status, func() { r.OverNetHTTP(call) })
		if shared != nil && shared.bypassed() {
			op.keep(inner.Context())
			return errBypassed
		}
		return err
	})
}

// A Call has the methods of the handler's huma.Context that read the body or write the response.
type Call struct {
	*callState
	request *http.Request
}

// callState is what the copies of a Call have in common.
type callState struct {
	op     *Operation
	shared sharedContext // or nil
	writer http.ResponseWriter
	status int
	form   *multipart.Form
}

// Request returns the handler's request.
func (c *Call) Request() *http.Request {
	if c.shared != nil {
		return c.shared.request()
	}
	return c.request
}

// Writer returns the handler's writer.
func (c *Call) Writer() http.ResponseWriter {
	if c.shared != nil {
		return c.shared.writer()
	}
	return c.writer
}

// Shared reports whether the adapter's own context has the handler's request and writer.
func (c *Call) Shared() bool { return c.shared != nil }

// WithContext returns a call whose request has ctx.
func (c *Call) WithContext(ctx context.Context) *Call {
	request := c.Request().WithContext(ctx)
	if c.shared != nil {
		c.shared.setRequest(request)
	}
	return &Call{c.callState, request}
}

// SetStatus sets the response's status.
func (c *Call) SetStatus(status int) {
	c.status = status
	c.Writer().WriteHeader(status)
}

// Status returns what SetStatus was last given.
func (c *Call) Status() int { return c.status }

// A FormParser is an adapter's context.
type FormParser interface {
	GetMultipartForm() (*multipart.Form, error)
}

// MultipartForm has the adapter parse the handler's body, with the adapter's own settings.
// adapter is a copy from huma.WithContext, and so has a request to itself.
func (c *Call) MultipartForm(adapter FormParser) (*multipart.Form, error) {
	request := c.Request()
	if router, ok := findRouter(unwrap(adapter)); ok {
		router.request.Body, router.request.MultipartForm = request.Body, request.MultipartForm
	}
	form, err := adapter.GetMultipartForm()
	c.form, request.MultipartForm = form, form
	return form, err
}

// RefuseUnwrap panics, in place of giving out a writer that goes around the guard. It spends
// the key, since a stream's function runs when the handler has made its effect.
func (c *Call) RefuseUnwrap() {
	c.op.keep(c.request.Context())
	panic("idempotency: Unwrap would go around the guard of " + c.op.Plan.Operation +
		"; set AdapterContext of the IdempotentRoutes to your adapter's NewContext, such as humachi.NewContext")
}

// A timedBody has the operation's deadline from its first read to its end.
type timedBody struct {
	source  io.Reader
	ctx     Context
	timeout time.Duration
	started bool
}

// deadline returns the one for an operation's BodyReadTimeout, where a negative one lifts the server's.
func deadline(timeout time.Duration) time.Time {
	if timeout < 0 {
		return time.Time{}
	}
	return time.Now().Add(timeout)
}

func (b *timedBody) Read(p []byte) (int, error) {
	if b.timeout != 0 && !b.started {
		b.started = true
		_ = b.ctx.SetReadDeadline(deadline(b.timeout)) // huma, too, goes on without one
	}
	n, err := b.source.Read(p)
	if b.started && err == io.EOF {
		_ = b.ctx.SetReadDeadline(time.Time{})
	}
	return n, err
}

func (b *timedBody) Close() error {
	if closer, ok := b.source.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// An outerWriter writes to the context that has reached the guard.
type outerWriter struct {
	ctx    Context
	router router
}

// outside gives a shared context its own writer until the result is called. Otherwise
// what the guard sends while the handler runs would come back to the guard.
func (w *outerWriter) outside() (back func()) {
	shared := w.router.shared
	if shared == nil {
		return func() {}
	}
	inner := shared.writer()
	shared.setWriter(w.router.writer)
	return func() { shared.setWriter(inner) }
}

func (w *outerWriter) Header() http.Header         { return w.router.writer.Header() }
func (w *outerWriter) Unwrap() http.ResponseWriter { return w.router.writer }
func (w *outerWriter) Flush()                      { _ = w.FlushError() }

func (w *outerWriter) WriteHeader(status int) {
	defer w.outside()()
	w.ctx.SetStatus(status)
}

func (w *outerWriter) Write(p []byte) (int, error) {
	defer w.outside()()
	return w.ctx.BodyWriter().Write(p)
}

func (w *outerWriter) FlushError() error {
	defer w.outside()()
	switch body := w.ctx.BodyWriter().(type) {
	case http.ResponseWriter:
		return http.NewResponseController(body).Flush()
	case http.Flusher:
		body.Flush()
		return nil
	}
	return http.ErrNotSupported
}

func (w *outerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.router.writer).Hijack()
}
