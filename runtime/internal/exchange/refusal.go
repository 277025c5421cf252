package exchange

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A Problem is package idempotency's.
type Problem struct {
	Status int    `json:"status"`
	Reason string `json:"reason"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
}

func (p Place) String() string {
	switch {
	case p.Query != "":
		return "the " + p.Query + " query parameter"
	case p.Body != nil:
		return "the body's " + strings.Join(p.Body, ".") + " field"
	}
	return "the " + p.Header + " header"
}

func (p *Plan) problem(reason wire.Outcome, part *Place) Problem {
	place := cmp.Or(part, &p.Key)
	problem := func(status int, title, detail string) Problem {
		return Problem{Status: status, Reason: string(reason), Title: title, Detail: detail}
	}
	switch reason {
	case wire.KeyMissing:
		detail := "Send a unique value, such as a UUID, in " + place.String() + ", and the same value with each retry."
		if part != nil {
			detail = "Send " + place.String() + ", which is a part of the key, with the same value in each retry."
		}
		return problem(http.StatusBadRequest, "Idempotency key is missing", detail)
	case wire.KeyInvalid:
		rule := " once, spelt exactly so, with a text of 1 to 255 characters or an integer."
		if place.Header != "" {
			rule = " once, with " + wire.KeyRule + ". A value that starts with a quote must be a whole, non-empty quoted string."
		} else if place.Body != nil {
			rule += " Do not send it in the query."
		}
		return problem(http.StatusBadRequest, "Idempotency key is invalid", "Send "+place.String()+rule)
	case wire.SubjectMissing:
		return problem(http.StatusUnauthorized, "Caller is unknown",
			"An idempotency key belongs to its caller, and this request was not authenticated before its key was checked.")
	case wire.RequestTooLarge:
		return problem(http.StatusRequestEntityTooLarge, "Request is too large",
			"The body is larger than this operation accepts with an idempotency key.")
	case wire.RequestUnreadable:
		detail := "The body could not be read to its end, and nothing was done. Send it again, with its Content-Length."
		if place.Body != nil {
			detail = "The key in " + place.String() + " could not be read, and nothing was done. Send the whole body again, uncompressed and with its Content-Length."
		}
		return problem(http.StatusBadRequest, "Request is unreadable", detail)
	case wire.KeyReused:
		return problem(http.StatusUnprocessableEntity, "Idempotency key is already used",
			"This key was first sent with a different request. Repeat that request, or use a new key.")
	case wire.RequestInFlight:
		return problem(http.StatusConflict, "Request is in progress",
			"A request with this key is still being processed. Retry with the same key to get its response.")
	case wire.ResponseUnavailable:
		return problem(http.StatusConflict, "Response is unavailable",
			"A request with this key was processed, but its response was not kept. Check its effect before using a new key.")
	case wire.HandlerFailed:
		return problem(http.StatusInternalServerError, "Request has failed",
			"A request with this key has just failed, and may have had its effect. This attempt did nothing. Retry later with the same key.")
	case wire.QuotaExceeded:
		return problem(http.StatusTooManyRequests, "Too many idempotency keys",
			"This caller's stored responses take all the room that it has, and this attempt did nothing. Retry later with the same key.")
	default:
		return problem(http.StatusServiceUnavailable, "Idempotency store is unavailable",
			"The key could not be checked, and this attempt did nothing. Retry with the same key.")
	}
}

// refusal returns the response that refuses a request for reason, which may lie in one part
// of its key. Where a retry can help, it asks for a pause of at least retryAfter.
func (p *Plan) refusal(reason wire.Outcome, part *Place, retryAfter time.Duration) wire.Response {
	problem := p.problem(reason, part)
	standard := struct {
		Type string `json:"type,omitempty"`
		Problem
	}{Problem: problem}
	header := []wire.Field{{Name: wire.ContentType, Value: "application/problem+json"}, {Name: wire.ErrorHeader, Value: string(reason)}}
	if p.DocsURL != "" {
		standard.Type = p.DocsURL + "#" + string(reason)
		header = append(header, wire.Field{Verb: wire.Add, Name: "Link", Value: "<" + p.DocsURL + `>; rel="describedby"`})
	} else {
		standard.Title = statusPhrase(problem.Status) // RFC 9457, section 4.2.1
	}
	switch reason {
	case wire.StoreUnavailable, wire.RequestInFlight, wire.HandlerFailed, wire.QuotaExceeded:
		header = append(header, wire.Field{Name: "Retry-After", Value: strconv.FormatInt(int64(max(retryAfter-1, 0)/time.Second)+1, 10)})
	}
	body, _ := json.Marshal(standard) // strings and an int
	if p.ErrorBody != nil {
		if own, err := json.Marshal(p.ErrorBody(problem)); err != nil {
			p.log("the value from Config.ErrorBody is not JSON; the standard problem was sent instead", err)
		} else {
			header[0].Value, body = "application/json", own
		}
	}
	return wire.Response{Status: standard.Status, Header: header, Body: append(body, '\n')}
}

// statusPhrase returns the name that RFC 9110 has for a refusal's status. For two,
// net/http has an older one.
func statusPhrase(status int) string {
	switch status {
	case http.StatusRequestEntityTooLarge:
		return "Content Too Large"
	case http.StatusUnprocessableEntity:
		return "Unprocessable Content"
	}
	return http.StatusText(status)
}

// bodyFault returns the reason to refuse a request whose body gave err.
func (p *Plan) bodyFault(err error) wire.Outcome {
	var outerLimit *http.MaxBytesError
	switch {
	case errors.Is(err, body.ErrTooLarge) || errors.As(err, &outerLimit):
		return wire.RequestTooLarge
	case errors.Is(err, body.ErrDisk):
		p.log("a large request got 503; give the process a temporary folder with room for its body", err)
		return wire.StoreUnavailable
	case errors.Is(err, body.ErrConsumed):
		p.log("a request got 400 because earlier middleware read its body, or its client sent an empty chunked body with a Content-Type; have the middleware put the body back and set ContentLength if it changes it, or the client send Content-Length: 0", err)
	case errors.Is(err, body.ErrCompressed):
		p.log("a request got 400 because its key is in a compressed body; decompress bodies in middleware that runs before the guard", err)
	}
	return wire.RequestUnreadable
}

// log logs a fault of the operation, at most once a minute.
func (p *Plan) log(message string, err error) { p.Store.Log.Seldom(message, p.Operation, err) }
