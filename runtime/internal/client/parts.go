package client

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/idemgen/idemgen/runtime/internal/body"
)

// A Part is the place of one part of a key. One of its fields is set.
type Part struct {
	Header, Query string
	Body          body.Pointer
}

func (p Part) String() string {
	switch {
	case p.Query != "":
		return "the query parameter " + p.Query
	case p.Body != nil:
		return "the field " + strings.Join(p.Body, ".")
	}
	return "the header " + p.Header
}

// hasParts reports whether the server will find each part of the key in req. The parts
// mean something to the operation, so the client makes up none. An error says why req
// must not be sent.
func hasParts(req *http.Request, policy *Policy) (whole bool, err error) {
	whole = true
	for _, part := range policy.Parts {
		var text string
		switch {
		case part.Header != "":
			text = req.Header.Get(part.Header)
		case part.Query != "":
			text = req.URL.Query().Get(part.Query)
		case !searchable(req):
			whole = false
			continue
		default:
			text = bodyKey(req, part.Body, body.PartInStream)
		}
		switch {
		case text == nilUUID:
			closeBody(req)
			return false, fmt.Errorf("idempotency: nothing was sent, since a part of the key of %s is the nil UUID, as in every call that leaves it unset; set %v", policy.Operation, part)
		case text == "" && keyOf(req) != nil:
			return false, refuse(req, fmt.Errorf("%s has a key of several parts, so set %v", policy.Operation, part))
		}
		whole = whole && text != ""
	}
	return whole, nil
}
