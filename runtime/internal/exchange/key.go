package exchange

import (
	"errors"

	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A Key is a request's key, or the reason to refuse the request for it. The zero
// Key is that of a request which runs unguarded.
type Key struct {
	Text  string
	Fault wire.Outcome

	part *Place // that has the fault, if the key has several
}

// Valid reports whether the request has a key.
func (k Key) Valid() bool { return k.Text != "" }

// Unguarded reports whether the request has no key, and needs none.
func (k Key) Unguarded() bool { return k == Key{} }

func (p *Plan) key(text string, err error) Key {
	switch {
	case errors.Is(err, body.ErrInvalidKey):
		return Key{Fault: wire.KeyInvalid}
	case err != nil:
		return Key{Fault: p.bodyFault(err)}
	case text == "" && p.Required:
		return Key{Fault: wire.KeyMissing}
	}
	return Key{Text: text}
}

// HeaderKey returns the key of a request that sent its header count times, with
// value among them.
func (p *Plan) HeaderKey(value string, count int) Key {
	text, ok := wire.ParseKey(value)
	if count > 1 || count == 1 && !ok {
		return Key{Fault: wire.KeyInvalid}
	}
	return p.key(text, nil)
}

// QueryKey returns the key in a query.
func (p *Plan) QueryKey(query string) Key { return p.key(body.KeyInQuery(query, p.Key.Query)) }

// FormPlan returns the plan by which to read the body of a request that has no key in its
// query, or nil unless that is a form, in which FormValue would find the parameter too.
func (p *Plan) FormPlan(contentType string) *Plan {
	if p.Key.Query == "" || wire.MediaType(contentType) != wire.FormType {
		return nil
	}
	return p.formPlan(p.Key.Query)
}

func (p *Plan) formPlan(field string) *Plan {
	return &Plan{Key: Place{Body: body.Pointer{field}}, NoBody: p.NoBody, MaxRequest: p.MaxRequest}
}

// StrayKey refuses a request whose form, which read returns, has the key that belongs
// in the query.
func (p *Plan) StrayKey(read func() (fingerprint.Request, error)) Key {
	r, err := read()
	return p.keyOfBody(r.Spool, "", strayKey(&r, err, p.Key.Query))
}

// strayKey returns an error if the form of r, whose reading gave err, may have field.
func strayKey(r *fingerprint.Request, err error, field string) error {
	if err == nil {
		var text string
		if text, err = r.Key(body.Pointer{field}, r.ContentType, false); text != "" {
			err = body.ErrInvalidKey
		}
	}
	if errors.Is(err, body.ErrConsumed) { // the handler finds nothing in it either
		return nil
	}
	return err
}

// BodyKey returns the key in the body of what read returns. encoded is
// whether the request has a Content-Encoding.
func (p *Plan) BodyKey(read func() (fingerprint.Request, error), encoded bool) Key {
	r, err := read()
	if err != nil {
		return p.key("", err)
	}
	text, err := r.Key(p.Key.Body, r.ContentType, encoded)
	return p.keyOfBody(r.Spool, text, orKeyInQuery(&r, p.Key.Body, text, err))
}

// orKeyInQuery returns the error of the search that found text at pointer, or else one if the
// query disagrees. Binders and FormValue take a form's fields from the query too, whatever
// the media type. Beside a key in JSON, such a parameter is the operation's own.
func orKeyInQuery(r *fingerprint.Request, pointer body.Pointer, text string, err error) error {
	if _, query := fingerprint.SplitTarget(r.Target); err == nil && query != "" && (text == "" || !wire.IsJSON(wire.MediaType(r.ContentType))) {
		if other, fault := body.KeyInQuery(query, pointer.Field()); fault != nil || other != "" && other != text {
			return body.ErrInvalidKey
		}
	}
	return err
}

// keyless is the subject of the bodies that have turned out to hold no key.
const keyless = "\x00keyless"

// keyOfBody is [Plan.key] for a body that has been read, into spool unless that is nil. One
// that runs unguarded never gets a subject, and must not use up the share of the temporary
// files that is for bodies whose subject is yet to come.
func (p *Plan) keyOfBody(spool *body.Spool, text string, err error) Key {
	key := p.key(text, err)
	if key.Unguarded() && spool != nil {
		if spool.SetSubject(keyless); errors.Is(spool.Failure(), body.ErrDisk) {
			return p.key("", spool.Failure())
		}
	}
	return key
}
