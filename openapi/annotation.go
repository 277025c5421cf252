package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/idemgen/idemgen/internal/keyword"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

const (
	annotationKey = keyword.Annotation
	defaultsKey   = keyword.Defaults
)

var (
	defaultPolicy   = Policy{TTL: day, OnStoreFailure: keyword.DefaultOnStoreFailure, Replay: keyword.DefaultReplay, Fingerprint: keyword.DefaultFingerprint}
	defaultSettings = Settings{Header: keyword.DefaultHeader, ReplayHeader: keyword.DefaultReplayHeader, Scope: keyword.DefaultScope}

	policyFields   = []string{"required", "ttl", "onStoreFailure", "replay", "fingerprint", "headers", "key", "ignore"}
	settingsFields = []string{"header", "replayHeader", "scope", "errorSchema", "publish"}

	// headerName is RFC 9110's token.
	headerName = regexp.MustCompile("^[0-9A-Za-z!#$%&'*+.^_`|~-]+$")
	// takenHeaders have a meaning of their own, so a key or a replay cannot be announced in them.
	takenHeaders = []string{
		"accept", "authorization", "connection", "content-encoding", "content-length", "content-type",
		"cookie", "date", "host", "idempotency-error", "retry-after", "set-cookie", "transfer-encoding",
	}
)

// An annotation is one x-idempotent, with the defaults filled in.
type annotation struct {
	key      *tree.Node
	policy   *Policy    // nil for false
	required *tree.Node // where the annotation itself says whether a key is required, or nil
	written  written
}

// written is where the fields that are checked later stand, in the annotation or in the defaults.
type written struct {
	fingerprint, ignore *tree.Node
	key                 []*tree.Node // the name of each part
	ignoreBody          []*tree.Node
}

// readAnnotation reads an x-idempotent entry. What it leaves out, or gets wrong, comes from defaults.
func (r *report) readAnnotation(entry tree.Pair, defaults annotation) annotation {
	policy, value := *defaults.policy, entry.Value
	a := annotation{key: entry.Key, policy: &policy, written: defaults.written}
	switch value.Kind {
	case tree.Bool:
		if !value.IsTrue() {
			a.policy = nil
		}
	case tree.String:
		r.readShortForm(value, a.policy)
		a.required = value
	case tree.Map:
		r.refuseRepeats(value, policyFields...)
		for _, field := range value.Entries() {
			if field.Name == "header" {
				r.failf(field.Key, "header holds for the whole document; move it to %s, at the root, or write key: {header: NAME}", defaultsKey)
			} else if slices.Contains(settingsFields, field.Name) {
				r.failf(field.Key, "%s holds for the whole document; move it to %s, at the root", field.Name, defaultsKey)
			} else if !r.readPolicyField(field, &a) {
				r.unknownField(field, annotationKey, policyFields)
			}
		}
		if value.Get("required").Is(tree.Bool) {
			a.required = value.Get("required")
		}
		r.checkIgnore(a, defaults.written)
	default:
		r.failf(entry.Key, "%s is %s; write true, false, required, optional, a form like \"required, 48h\", or a mapping", annotationKey, describe(value))
	}
	return a
}

func (r *report) readShortForm(value *tree.Node, policy *Policy) {
	word, ttl, hasTTL := strings.Cut(value.Value, ",")
	word = strings.TrimSpace(word)
	policy.Required = word == "required"
	if word != "required" && word != "optional" {
		advice := suggest(word, "required", "optional")
		if boolean := booleanAdvice(value); boolean != "" {
			advice = "did you mean " + boolean + "?"
		} else if _, err := parseTTL(word); err == nil {
			advice = fmt.Sprintf("did you mean \"optional, %s\"?", word)
		} else if !hasTTL {
			advice = suggest(word, "required", "optional", "true", "false")
		}
		r.failf(value, "%s cannot be %s; %s Its short forms are true, false, required, optional, and those like \"required, 48h\"",
			annotationKey, describe(value), advice)
	}
	if hasTTL {
		policy.TTL = r.readTTL(value, strings.TrimSpace(ttl), policy.TTL)
	}
}

// readDefaults reads the document's x-idempotent-defaults, which may be absent.
func (r *reading) readDefaults(entry tree.Pair) {
	policy, settings, publish := defaultPolicy, defaultSettings, "minimal"
	defaults := annotation{policy: &policy}
	if !entry.Value.IsNull() && !entry.Value.Is(tree.Map) {
		r.failf(entry.Key, "%s is %s; write a mapping, such as {ttl: 24h}", defaultsKey, describe(entry.Value))
	}
	fields := slices.Concat(policyFields, settingsFields)
	r.refuseRepeats(entry.Value, fields...)
	for _, field := range entry.Value.Entries() {
		switch field.Name {
		case "header":
			r.readOwnHeader(field, &settings.Header)
		case "replayHeader":
			r.readOwnHeader(field, &settings.ReplayHeader)
		case "scope":
			r.readChoice(field, &settings.Scope, "subject", "operation")
		case "errorSchema":
			if field.Value.Is(tree.String) && field.Value.Value != "" {
				settings.ErrorSchema = field.Value.Value
			} else {
				r.failf(field.Value, "errorSchema is %s; write the $ref itself, in quotes, such as %q", describe(field.Value), r.dialect.terms().schemaRef("Error"))
			}
		case "publish":
			r.readChoice(field, &publish, "minimal", "full")
		default:
			if !r.readPolicyField(field, &defaults) {
				r.unknownField(field, defaultsKey, fields)
			}
		}
	}
	if key := entry.Value.Entry("key").Key; key != nil && entry.Value.Get("header") != nil {
		r.failf(key, "key and header both say where the key is; keep one of the two")
	}
	settings.Header, policy.KeyHeader = cmp.Or(policy.KeyHeader, settings.Header), ""
	r.checkIgnore(defaults, defaults.written)
	r.defaults, r.settings, r.full = defaults, settings, publish == "full"
}

// readPolicyField reads a field into a, and reports whether it is one of a policy's.
func (r *report) readPolicyField(field tree.Pair, a *annotation) bool {
	policy, value := a.policy, field.Value
	switch field.Name {
	case "required":
		if policy.Required = value.IsTrue(); !value.Is(tree.Bool) {
			r.failf(value, "required cannot be %s; write %s", describe(value), cmp.Or(booleanAdvice(value), "true or false"))
		}
	case "ttl":
		policy.TTL = r.readTTL(value, value.Value, policy.TTL)
	case "onStoreFailure":
		r.readChoice(field, &policy.OnStoreFailure, "reject", "proceed")
	case "replay":
		r.readChoice(field, &policy.Replay, "success", "final", "all")
	case "fingerprint":
		r.readChoice(field, &policy.Fingerprint, "content", "bytes", "none")
		a.written.fingerprint = value
	case "headers":
		policy.Headers = r.readHeaders(value)
	case "key":
		r.readKey(field, a)
	case "ignore":
		r.readIgnore(field, a)
	default:
		return false
	}
	return true
}

func (r *report) unknownField(field tree.Pair, of string, fields []string) {
	r.failf(field.Key, "%s has no field %s; %s Its fields are %s", of, quote(field.Name), suggest(field.Name, fields...), strings.Join(fields, ", "))
}

func (r *report) readTTL(at *tree.Node, text string, fallback time.Duration) time.Duration {
	ttl, err := parseTTL(text)
	switch {
	case err == nil:
		return ttl
	case errors.Is(err, errTTLForm) && at.Value == "":
		r.failf(at, "a ttl that is %s %v", describe(at), err)
	default:
		r.failf(at, "ttl %s %v", quote(text), err)
	}
	return fallback
}

func (r *report) readChoice(field tree.Pair, into *string, choices ...string) {
	if slices.Contains(choices, field.Value.Value) {
		*into = field.Value.Value
		return
	}
	r.failf(field.Value, "%s cannot be %s; %s Its values are %s", field.Name, describe(field.Value), suggest(field.Value.Value, choices...), strings.Join(choices, ", "))
}

func (r *report) readHeaders(list *tree.Node) (names []string) {
	if !list.Is(tree.List) {
		r.failf(list, "headers is %s; write a list of names, such as [If-Match]", describe(list))
	}
	seen := map[string]bool{}
	for _, item := range list.Elements() {
		if name := strings.ToLower(item.Value); r.isHeaderName("headers", item) && !seen[name] {
			names, seen[name] = append(names, item.Value), true
		}
	}
	return names
}

// readOwnHeader reads the name of a header that is the guard's alone.
func (r *report) readOwnHeader(field tree.Pair, into *string) {
	switch {
	case !r.isHeaderName(field.Name, field.Value):
	case slices.Contains(takenHeaders, strings.ToLower(field.Value.Value)):
		r.failf(field.Value, "%s cannot be %s, which has a meaning of its own; choose a name like %s", field.Name, field.Value.Value, cmp.Or(*into, defaultSettings.Header))
	default:
		*into = field.Value.Value
	}
}

func (r *report) isHeaderName(field string, n *tree.Node) bool {
	valid := n.Is(tree.String) && headerName.MatchString(n.Value)
	if !valid {
		r.failf(n, "%s needs a header name, not %s; use letters, digits and hyphens", field, describe(n))
	}
	return valid
}

// refuseRepeats reports each of these keys that a mapping has twice, since
// parsers disagree on which of the two counts.
func (r *report) refuseRepeats(mapping *tree.Node, names ...string) {
	for _, name := range names {
		if earlier := mapping.Repeated(name); earlier != nil {
			line, _ := earlier.File.Position(earlier.Start)
			r.failf(mapping.Entry(name).Key, "%s is also a key on line %d; keep one of the two", quote(name), line)
		}
	}
}

// booleanAdvice says how to write the boolean that a scalar is meant as, and is "" if it is meant as none.
func booleanAdvice(n *tree.Node) (advice string) {
	switch strings.ToLower(n.Value) {
	case "true", "yes", "y", "on", "1":
		advice = "true"
	case "false", "no", "n", "off", "0":
		advice = "false"
	}
	if advice != "" && n.Style != tree.Plain {
		advice += ", without quotes"
	}
	return advice
}

// describe names a value in a message.
func describe(n *tree.Node) string {
	switch n.Kind {
	case tree.Null:
		return "empty"
	case tree.List:
		return "a list"
	case tree.Map:
		return "a mapping"
	case tree.String:
		return quote(n.Value)
	}
	return fmt.Sprintf("%.60s", n.Value)
}

// quote gives the start of a document's text in quotes.
func quote(text string) string { return fmt.Sprintf("%.60q", text) }
