// Package fasthttp translates the requests and responses of fasthttp, on which fiber
// is built, for package exchange. It does not import fasthttp.
package fasthttp

import (
	"bufio"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// Parts are those of one *fasthttp.RequestCtx, named by their methods.
type Parts struct {
	Ctx interface {
		Hijacked() bool
		SetUserValue(key, value any)
	}

	Request interface {
		Body() []byte
		BodyStream() io.Reader
		SetBodyStream(body io.Reader, size int)
		CloseBodyStream() error
		SwapBody([]byte) []byte
		ContinueReadBodyStream(r *bufio.Reader, maxBodySize int, preParseMultipartForm ...bool) error
		MultipartForm() (*multipart.Form, error)
	}
	RequestHeader interface {
		Method() []byte
		RequestURI() []byte
		ContentLength() int
		SetContentLength(int)
		ContentType() []byte
		SetContentType(string)
		VisitAll(func(name, value []byte))
	}

	Response interface {
		Body() []byte
		SetBody([]byte)
		BodyStream() io.Reader
		SetBodyStream(body io.Reader, size int)
		ReadBody(r *bufio.Reader, maxBodySize int) error
	}
	ResponseHeader interface {
		StatusCode() int
		SetStatusCode(int)
		ContentLength() int
		SetContentLength(int)
		ContentType() []byte
		Set(name, value string)
		Add(name, value string)
		Del(name string)
		VisitAll(func(name, value []byte))
	}
}

// Serve passes a request through the guard to next. A nil subject makes it the
// outer layer of a strict handler.
func Serve(ctx context.Context, p *exchange.Plan, parts Parts, subject func() string, next func(context.Context) error) (err error) {
	x := &router{plan: p, parts: parts, status: parts.ResponseHeader.StatusCode()}
	parts.RequestHeader.VisitAll(x.readField)
	defer x.end()

	var key exchange.Key
	switch {
	case p.Key.Header != "":
		key = p.HeaderKey(x.key, x.keys)
	case p.Key.Query != "":
		if key = p.QueryKey(x.query()); key.Unguarded() {
			if form := p.FormPlan(x.contentType); form != nil {
				x.plan = form
				key = p.StrayKey(x.Request)
				x.plan = p
			}
		}
	case p.Key.Parts != nil:
		var search *exchange.Search
		if key, search = p.PartsKey(x.values, x.query(), x.contentType); search != nil {
			x.plan = search.Plan
			key = search.Key(x.Request, x.encoded)
			x.plan = p
		}
	default:
		key = p.BodyKey(x.Request, x.encoded)
	}
	if key.Unguarded() {
		defer func() {
			if x.body.Streamed() && parts.Response.BodyStream() != nil {
				x.followStream() // which may yet read the spool
			}
		}()
		return exchange.Unguarded(ctx, p, next)
	}
	if key.Valid() && !p.ReadsBody() {
		x.watchStream()
	} else if key.Valid() && subject == nil {
		x.spoolStream() // the binder would read it whole, and hide a failure
	}
	x.call = exchange.NewCall(ctx, p, x, key, subject == nil)
	if subject != nil && !x.call.Admit(ctx, subject) {
		x.answer(x.call.Answer())
		return nil
	}
	defer func() {
		if e := x.ending(x.call.Failed()); x.call.Overrules(&e) {
			x.answer(x.call.Answer())
			err = nil
		} else {
			x.finish(e)
		}
	}()
	return x.call.Run(next)
}

// A router is an [exchange.Source] in the types of fasthttp, which reuses every
// buffer for the next request: all that outlives the request is a copy.
type router struct {
	plan   *exchange.Plan
	call   *exchange.Call // which the handler's context may keep; nil for an unguarded request
	parts  Parts
	body   body.Spool
	status int // the response's, before the handler

	upload    *requestStream // nil unless the handler alone reads a streamed body
	form      *multipart.Form
	formKnown bool
	streaming bool // the response's stream ends the exchange

	// What readField gathers of the request's header.
	key         string
	keys        int
	contentType string
	encoded     bool
	accepted    string
	header      []wire.Field
}

// named takes names in any letter case, since a server can leave them as sent.
func named(name []byte, want string) bool {
	return len(name) == len(want) && strings.EqualFold(string(name), want)
}

func (x *router) readField(name, value []byte) {
	switch {
	case named(name, x.plan.Key.Header):
		x.key, x.keys = string(value), x.keys+1
	case named(name, wire.ContentType):
		x.contentType = record.InternType(value)
	case named(name, "Accept-Encoding"):
		x.accepted += "," + string(value)
	case named(name, "Content-Encoding"):
		x.encoded = x.encoded || string(value) != "identity"
	}
	headers := x.plan.Rules.Headers
	if i := slices.IndexFunc(headers, func(want string) bool { return named(name, want) }); i >= 0 {
		x.header = append(x.header, wire.Field{Name: headers[i], Value: string(value)})
	}
}

// values returns those of one header of the request.
func (x *router) values(want string) (values []string) {
	x.parts.RequestHeader.VisitAll(func(name, value []byte) {
		if named(name, want) {
			values = append(values, string(value))
		}
	})
	return values
}

func (x *router) query() string {
	target, _, _ := strings.Cut(string(x.parts.RequestHeader.RequestURI()), "#")
	_, query := fingerprint.SplitTarget(target)
	return query
}

func (x *router) AcceptEncoding() string { return x.accepted }

func (x *router) Header() (fields []wire.Field) {
	x.parts.ResponseHeader.VisitAll(func(name, value []byte) {
		switch {
		case named(name, wire.ContentType):
			fields = append(fields, wire.Field{Verb: wire.Add, Name: wire.ContentType, Value: record.InternType(value)})
		case !named(name, "Content-Length"): // fasthttp sets it from the body
			fields = append(fields, wire.Field{Verb: wire.Add, Name: string(name), Value: string(value)})
		}
	})
	return wire.SortFields(fields)
}

// end ends the exchange, unless a stream is left to do so: its source may yet
// use the handler's context and the request's body.
func (x *router) end() {
	if !x.streaming {
		x.release()
	}
}

func (x *router) release() {
	if x.call != nil {
		x.call.EndContext()
	}
	x.body.Close()
}

func (x *router) ending(failed bool) exchange.Ending {
	head := x.parts.ResponseHeader
	e := exchange.Ending{Status: head.StatusCode(), Header: x.Header(), Hijacked: x.parts.Ctx.Hijacked(), BodyBroke: x.bodyBroke()}
	size := 0
	if x.parts.Response.BodyStream() == nil {
		if wire.BodyAllowed(e.Status) {
			e.Body = x.parts.Response.Body()
		}
		if size = len(e.Body); size == 0 && e.Status == x.status && (failed || e.Status == http.StatusOK) {
			e.Status = 0
		}
	} else if wire.BodyAllowed(e.Status) {
		size = head.ContentLength()
	}
	e.Partial = int64(size) > x.plan.MaxResult
	return e
}

// finish settles the key. fasthttp sends the response when the handler has returned.
func (x *router) finish(e exchange.Ending) {
	if x.parts.Response.BodyStream() != nil {
		switch stream := x.followStream(); {
		case !wire.BodyAllowed(e.Status):
		case stream == nil:
			e.Partial = true
		case x.call.Stores(e):
			stream.record(e)
			return
		}
	} else if x.call.Restore(&e) {
		x.parts.Response.SetBody(e.Body)
	}
	x.call.Finish(e)
}

func (x *router) answer(r wire.Response) {
	head := x.parts.ResponseHeader
	// Setting the default type would send it even without a body.
	stands := func(f wire.Field) bool { return f.Name == wire.ContentType && f.Value == string(head.ContentType()) }
	// Set replaces only the first value. Del can reorder other headers, so it comes first.
	for _, f := range r.Header {
		if f.Verb != wire.Add && !stands(f) {
			head.Del(f.Name)
		}
	}
	for _, f := range r.Header {
		switch {
		case f.Verb == wire.Delete || stands(f):
		case f.Verb == wire.Add:
			head.Add(f.Name, f.Value)
		default:
			head.Set(f.Name, f.Value)
		}
	}
	if !x.body.Streamed() && x.parts.Request.BodyStream() != nil {
		x.abandonStream()
	}
	head.SetStatusCode(r.Status)
	x.parts.Response.SetBody(r.Body)
}
