package generator

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/idemgen/idemgen/internal/keyword"
	"github.com/idemgen/idemgen/openapi"
)

// guarded is a guarded operation, as templates take it.
type guarded struct {
	Name  string // of its Go method
	Route string // "POST /charges"

	policy   openapi.Policy
	settings openapi.Settings
}

func newGuarded(name string, op openapi.Operation, doc *openapi.Document) guarded {
	return guarded{Name: name, Route: route(op.Method, op.Path), policy: *op.Policy, settings: doc.Settings}
}

// route is how policies, messages and oapi-codegen's comments name an operation.
func route(method, path string) string {
	return method + " " + path
}

// Field returns the name of the struct field that holds the operation.
func (g guarded) Field() string {
	return "op" + g.Name
}

// PolicyText returns the sentence of a doc comment that states the policy.
func (g guarded) PolicyText() string {
	return "Policy: " + g.policy.String() + "."
}

// KeyHeader returns the header that holds the key, or "" if that is elsewhere. Of a key
// of several parts it returns each header, with commas between them as in a preflight.
func (g guarded) KeyHeader() string {
	if len(g.policy.KeyParts) > 0 {
		var headers []string
		for _, part := range g.policy.KeyParts {
			if part.Header != "" {
				headers = append(headers, part.Header)
			}
		}
		return strings.Join(headers, ",")
	}
	if g.policy.KeyQuery+g.policy.KeyBody != "" {
		return ""
	}
	return cmp.Or(g.policy.KeyHeader, g.settings.Header)
}

// A field is one element of a struct literal.
type field struct{ Name, Value string }

// PolicyFields returns the fields of the operation's idempotency.Policy, but
// for Operation. Those at their default are left out, except the ttl.
func (g guarded) PolicyFields() []field {
	var fields []field
	add := func(set bool, name, value string) {
		if set {
			fields = append(fields, field{name, value})
		}
	}
	choose := func(name, word, byDefault, constant string) {
		if word != "" && word != byDefault {
			add(true, name, "idempotency."+fmt.Sprintf(constant, strings.ToUpper(word[:1])+word[1:]))
		}
	}
	p, s := g.policy, g.settings
	text := func(name, value string) { add(value != "", name, strconv.Quote(value)) }
	list := func(name string, values []string) { add(len(values) > 0, name, fmt.Sprintf("%#v", values)) }
	header := g.KeyHeader()
	add(p.Required, "Required", "true")
	add(true, "TTL", durationExpr(p.TTL))
	choose("OnStoreFailure", p.OnStoreFailure, keyword.DefaultOnStoreFailure, "%sOnStoreFailure")
	choose("Replay", p.Replay, keyword.DefaultReplay, "Replay%s")
	choose("Fingerprint", p.Fingerprint, keyword.DefaultFingerprint, "Fingerprint%s")
	list("Headers", p.Headers)
	list("IgnoreQuery", p.IgnoreQuery)
	list("IgnoreBody", p.IgnoreBody)
	text("KeyQuery", p.KeyQuery)
	text("KeyBody", p.KeyBody)
	add(len(p.KeyParts) > 0, "KeyParts", keyPartsExpr(p.KeyParts))
	add(len(p.KeyParts) == 0 && header != "" && header != keyword.DefaultHeader, "Header", strconv.Quote(header))
	add(s.ReplayHeader != keyword.DefaultReplayHeader, "ReplayHeader", strconv.Quote(s.ReplayHeader))
	choose("Scope", s.Scope, keyword.DefaultScope, "Scope%s")
	add(s.ErrorSchema != "", "ErrorSchema", "true")
	add(p.NoBody, "NoBody", "true")
	return fields
}

// keyPartsExpr writes parts as a literal, with one on each line.
func keyPartsExpr(parts []openapi.KeyPart) string {
	var b strings.Builder
	for _, part := range parts {
		for _, place := range []field{{"Header", part.Header}, {"Query", part.Query}, {"Body", part.Body}} {
			if place.Value != "" {
				fmt.Fprintf(&b, "{%s: %q},\n", place.Name, place.Value)
			}
		}
	}
	return "[]idempotency.KeyPart{\n" + b.String() + "}"
}

// durationExpr writes d in the largest unit that divides it.
func durationExpr(d time.Duration) string {
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"Hour", time.Hour}, {"Minute", time.Minute}, {"Second", time.Second}} {
		if d%unit.size == 0 {
			return fmt.Sprintf("%d * time.%s", d/unit.size, unit.name)
		}
	}
	return fmt.Sprintf("%d * time.Millisecond", d.Milliseconds())
}
