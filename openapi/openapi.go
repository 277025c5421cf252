// Package openapi reads the x-idempotent annotations of an OpenAPI 3 or Swagger 2.0
// document, and writes the document that promises them.
//
// [Load] reads a document, in YAML or JSON and in one file or several, and
// resolves the policy of every unsafe operation. [Document.Publish] and
// [Document.Rewrite] return that document with the key's parameter and the guard's
// responses inserted, and every other byte as the author left it. The package
// writes no file and fetches no URL.
package openapi

import (
	"fmt"
	"strings"
	"time"
)

// An Operation is a POST, PUT, PATCH or DELETE under paths, or an entry of a
// path item's additionalOperations.
type Operation struct {
	Method  string // as sent on the wire: "POST"
	Path    string // the path template, without any basePath: "/pets/{id}"
	ID      string // the operationId, or ""
	Summary string
	Tags    []string

	// Position is where the operation's method stands, which is behind a $ref
	// if its path item is.
	Position Position

	// Policy is nil for an operation that is not guarded.
	Policy *Policy

	// Annotated reports whether an annotation, its own or an inherited one, has
	// decided Policy. It tells x-idempotent: false from no annotation.
	Annotated bool

	// UnguardedHeader is the key's header, if the operation declares that and has no
	// annotation. Its clients are then promised what nothing enforces.
	UnguardedHeader string

	// AliasOf is the path that declares this operation, when Path is only a
	// $ref to that path. The two have equal policies unless Path carries an
	// annotation of its own.
	AliasOf string
}

// A Policy is an operation's annotation, with every default filled in.
type Policy struct {
	Required       bool          // whether a request without a key is refused
	TTL            time.Duration // how long a stored response is replayed
	OnStoreFailure string        // "reject" or "proceed"
	Replay         string        // "success", "final" or "all"
	Fingerprint    string        // "content", "bytes" or "none"
	Headers        []string      // request headers that count in the fingerprint, as written

	// At most one of these says where the key is. Without any, it is in the
	// header of the document's [Settings].
	KeyHeader string    // the name of a header
	KeyQuery  string    // the name of a query parameter
	KeyBody   string    // a JSON Pointer into the body
	KeyParts  []KeyPart // two or more, in the annotation's order

	IgnoreQuery []string // query parameters that do not count in the fingerprint
	IgnoreBody  []string // JSON Pointers to what does not count of the body

	// NoBody is no field of the annotation: the operation declares no request body.
	NoBody bool
}

// A KeyPart is where one part of a key is. Exactly one field is set.
type KeyPart struct {
	Header string // the name of a header
	Query  string // the name of a query parameter
	Body   string // a JSON Pointer into the body
}

// String returns the policy as an annotation spells it: a short form such as
// "required, 48h", and then each other field that is not at its default.
func (p Policy) String() string {
	parts := []string{"optional", formatTTL(p.TTL)}
	if p.Required {
		parts[0] = "required"
	}
	if p.OnStoreFailure != defaultPolicy.OnStoreFailure {
		parts = append(parts, "onStoreFailure: "+p.OnStoreFailure)
	}
	if p.Replay != defaultPolicy.Replay {
		parts = append(parts, "replay: "+p.Replay)
	}
	if p.Fingerprint != defaultPolicy.Fingerprint {
		parts = append(parts, "fingerprint: "+p.Fingerprint)
	}
	if len(p.Headers) > 0 {
		parts = append(parts, "headers: ["+strings.Join(p.Headers, ", ")+"]")
	}
	if key := p.key(Settings{}); key[0].name != "" {
		parts = append(parts, "key: "+key.spelling())
	}
	var ignored []string
	if len(p.IgnoreQuery) > 0 {
		ignored = append(ignored, "query: ["+strings.Join(p.IgnoreQuery, ", ")+"]")
	}
	if len(p.IgnoreBody) > 0 {
		ignored = append(ignored, "body: ["+strings.Join(p.IgnoreBody, ", ")+"]")
	}
	if ignored != nil {
		parts = append(parts, "ignore: {"+strings.Join(ignored, ", ")+"}")
	}
	return strings.Join(parts, ", ")
}

// Settings are the fields of x-idempotent-defaults that hold for the whole
// document, with every default filled in.
type Settings struct {
	Header       string // the request header that carries the key, unless a policy has it elsewhere
	ReplayHeader string // the response header that marks a replay
	Scope        string // "subject" or "operation"
	ErrorSchema  string // the $ref of the API's own error schema, or ""
}

// A File is one file of a published document.
type File struct {
	Path string // absolute or relative, as the path that it derives from is
	Data []byte
}

// A Position is a place in a file as it is on disk. Lines and columns count
// from 1, and columns count characters.
type Position struct {
	File         string
	Line, Column int
}

// String returns "file:line:column".
func (p Position) String() string {
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// A Diagnostic is an error or a warning about a place in a document.
type Diagnostic struct {
	Position Position
	Message  string // "what is wrong; what to do", on one line
}

// String returns "file:line:column: message".
func (d Diagnostic) String() string {
	return d.Position.String() + ": " + d.Message
}

// Errors is the type of every error that this package returns about a
// document: all that is wrong with it, ordered by position.
type Errors []Diagnostic

// Error returns one line for each diagnostic.
func (e Errors) Error() string {
	lines := make([]string, len(e))
	for i, d := range e {
		lines[i] = d.String()
	}
	return strings.Join(lines, "\n")
}
