// Package wire holds the protocol's words, which the guard and the client share:
// keys, header fields, reasons and outcomes.
package wire

import (
	"net/http"
	"strings"
)

// Header names and media types.
const (
	ContentType = "Content-Type"
	ErrorHeader = "Idempotency-Error"

	FormType      = "application/x-www-form-urlencoded"
	MultipartType = "multipart/form-data"
)

// An Outcome is how an attempt ended: the reason for which it was refused, or
// what became of its key. Package idempotency documents each.
type Outcome string

// The reasons for a refusal.
const (
	KeyMissing          Outcome = "key_missing"
	KeyInvalid          Outcome = "key_invalid"
	SubjectMissing      Outcome = "subject_missing"
	RequestTooLarge     Outcome = "request_too_large"
	RequestUnreadable   Outcome = "request_unreadable"
	StoreUnavailable    Outcome = "store_unavailable"
	KeyReused           Outcome = "key_reused"
	RequestInFlight     Outcome = "request_in_flight"
	ResponseUnavailable Outcome = "response_unavailable"
	HandlerFailed       Outcome = "handler_failed"
	QuotaExceeded       Outcome = "quota_exceeded"
)

// The outcomes of an attempt that was not refused.
const (
	Stored    Outcome = "stored"
	Released  Outcome = "released"
	Spent     Outcome = "spent"
	Deferred  Outcome = "deferred"
	ClaimLost Outcome = "claim_lost"
	Replayed  Outcome = "replayed"
	Unguarded Outcome = "unguarded"
	Proceeded Outcome = "proceeded"
	Skipped   Outcome = "skipped"
)

// A Response is a status, the steps that build its header, and a body.
type Response struct {
	Status int
	Header []Field
	Body   []byte
}

// BodyAllowed reports whether a response with status may have a body.
func BodyAllowed(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// MediaType returns a Content-Type in lower case and without parameters.
func MediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// IsJSON reports whether a media type from [MediaType] is JSON.
func IsJSON(media string) bool {
	return media == "application/json" || strings.HasSuffix(media, "+json")
}
