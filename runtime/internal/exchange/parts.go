package exchange

import (
	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// PartsKey returns the key of several parts in a request's header and query. If the
// body has a say in it, it returns the rest of the search instead.
func (p *Plan) PartsKey(header func(name string) []string, query, contentType string) (Key, *Search) {
	s := &Search{Plan: p, own: p, texts: make([]string, len(p.Key.Parts))}
	var missing *Place
	lacksHeader, inBody := false, false
	for i := range p.Key.Parts {
		var key Key
		part := &p.Key.Parts[i]
		switch {
		case part.Body != nil:
			inBody = true
			continue
		case part.Query != "":
			key = p.key(body.KeyInQuery(query, part.Query))
		default:
			var value string
			values := header(part.Header)
			if len(values) > 0 {
				value = values[0]
			}
			key = p.HeaderKey(value, len(values))
		}
		if key.Fault != "" {
			return key.at(part), nil
		}
		if s.texts[i] = key.Text; key.Unguarded() {
			missing, lacksHeader = part, lacksHeader || part.Header != ""
		}
	}
	switch {
	case missing == nil && inBody:
		return Key{}, s
	case missing == nil:
		return Key{Text: record.JoinParts(s.texts)}, nil
	case lacksHeader || wire.MediaType(contentType) != wire.FormType:
		return Key{}, nil
	}
	s.Plan = p.formPlan(missing.Query)
	return Key{}, s
}

// A Search for a key of several parts has yet to look in the body.
type Search struct {
	Plan *Plan // by which to read the body

	own   *Plan
	texts []string // of each part, as far as it is known
}

// Key ends the search. It calls read once, and takes what [Plan.BodyKey] takes.
func (s *Search) Key(read func() (fingerprint.Request, error), encoded bool) Key {
	p := s.own
	r, readErr := read()
	whole := true
	for i := range p.Key.Parts {
		part, err := &p.Key.Parts[i], readErr
		switch {
		case s.texts[i] != "":
			continue
		case part.Query != "":
			err = strayKey(&r, readErr, part.Query)
		case err == nil:
			s.texts[i], err = r.Part(part.Body, r.ContentType, encoded)
			err = orKeyInQuery(&r, part.Body, s.texts[i], err)
		}
		if key := p.key(s.texts[i], err); key.Fault != "" {
			return key.at(part)
		}
		whole = whole && s.texts[i] != ""
	}
	if !whole {
		return p.keyOfBody(r.Spool, "", nil)
	}
	return Key{Text: record.JoinParts(s.texts)}
}

// at returns k, with part as the place of its fault.
func (k Key) at(part *Place) Key {
	k.part = part
	return k
}
