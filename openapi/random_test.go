package openapi_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestRandomDocuments is seeded; -rapid.seed and -rapid.checks explore further.
func TestRandomDocuments(t *testing.T) {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "50", "rapid.nofailfile": "true"} {
		if !given[name] {
			if err := flag.Set(name, value); err != nil {
				t.Fatal(err)
			}
		}
	}
	t.Parallel()
	for name, swagger := range map[string]bool{"OpenAPI 3": false, "Swagger 2.0": true} {
		t.Run(name, func(t *testing.T) { checkRandomDocuments(t, swagger) })
	}
}

func checkRandomDocuments(t *testing.T, swagger bool) {
	rapid.Check(t, func(t *rapid.T) {
		a := &author{dice: dice{t}, swagger: swagger, made: map[string][]*value{}, files: folder{}}
		a.files[root] = write(a.dice, a.document())
		for name, text := range a.files {
			t.Logf("%s:\n%s", name, text)
		}
		holdProperties(t, a.files, root, pick(a.dice, forms...))
		holdPublished(t, a.files, root)

		edit := strings.NewReplacer("2h", "3h", "Lent", "Renewed").Replace
		a.files.rewrite(t, root).each(edit).rewrite(t, root).mustEqual(t, a.files.each(edit).rewrite(t, root), "a run after an edit")
	})
}

type dice struct{ t *rapid.T }

func (d dice) upTo(n int) int { return rapid.IntRange(0, n).Draw(d.t, "n") }

// oneIn is true about once in n throws, and shrinks to false.
func (d dice) oneIn(n int) bool {
	return int(rapid.Uint64().Draw(d.t, "odds")*0x9e3779b97f4a7c15>>40)%n == n-1
}

func pick[T any](d dice, choices ...T) T { return choices[d.upTo(len(choices)-1)] }

// A value is a scalar, a list or a mapping. One that is used twice may be written as an alias.
type value struct {
	literal string // null, a boolean or a number
	text    *string
	isList  bool
	keys    []string // of a mapping
	values  []*value // of a list or a mapping
	base    *value   // a mapping that this one merges
}

func literal(s string) *value { return &value{literal: s} }

func text(s string) *value { return &value{text: &s} }

func (v *value) set(key string, child *value) *value {
	v.keys, v.values = append(v.keys, key), append(v.values, child)
	return v
}

// An author makes up a document whose parts are shared in every way that YAML and OpenAPI allow.
type author struct {
	dice
	swagger bool
	made    map[string][]*value // by kind, for use again
	shared  value               // x-shared: the targets of $refs
	files   folder
}

// part returns a new part, an earlier one of its kind, or a $ref to one.
func (a *author) part(kind string, create func() *value) *value {
	if earlier := a.made[kind]; len(earlier) > 0 && a.oneIn(3) {
		return pick(a.dice, earlier...)
	}
	v := create()
	if v.literal == "" && a.oneIn(6) {
		name := fmt.Sprint(kind, len(a.shared.keys))
		a.shared.set(name, v)
		v = new(value).set("$ref", text("#/x-shared/"+name))
	}
	if v.literal == "" {
		a.made[kind] = append(a.made[kind], v)
	}
	return v
}

func (a *author) prose() *value {
	return text(pick(a.dice, "Lent", "two words", "a: b # c", "it's \"so\"", "one\ntwo\n", "# not a comment\n\"409\":\n  - x", "kept\n\n\n",
		"Prêt 貸 📚", "{a, [b]}", "yes", "1e3", "", " lead", "a\u2028b", "back\\slash\ttab"))
}

func (a *author) annotate(v *value, odds int) *value {
	if a.oneIn(odds) {
		v.set("x-idempotent", pick(a.dice, literal("true"), literal("false"), new(value), new(value).set("ttl", text("2h")),
			new(value).set("key", new(value).set(pick(a.dice, "query", "header"), text("p1"))), new(value).set("key", new(value).set("body", text("/id"))),
			new(value).set("key", &value{isList: true, values: []*value{
				new(value).set("header", text("Idempotency-Key")), new(value).set(pick(a.dice, "query", "header"), text("p1")),
			}})))
	}
	return v
}

func (a *author) shuffled(v *value) *value {
	for i := range v.keys {
		j := i - a.upTo(i)
		v.keys[i], v.keys[j], v.values[i], v.values[j] = v.keys[j], v.keys[i], v.values[j], v.values[i]
	}
	return v
}

// typed makes a parameter or a header a string.
func (a *author) typed(v *value) *value {
	if a.swagger {
		return v.set("type", text("string"))
	}
	return v.set("schema", new(value).set("type", text("string")))
}

func (a *author) parameters() *value {
	if a.oneIn(8) {
		return literal("null")
	}
	list := &value{isList: true}
	for i := range a.upTo(2) {
		name, in := fmt.Sprint("p", i), "query"
		if i == 0 && a.oneIn(4) {
			name, in = pick(a.dice, "Idempotency-Key", "idempotency-key"), "header"
		}
		list.values = append(list.values, a.typed(new(value).set("name", text(name)).set("in", text(in)).
			set("required", literal(pick(a.dice, "false", "true")))).set("description", a.prose()))
	}
	return list
}

func (a *author) responses() *value {
	if a.oneIn(12) {
		return literal("null")
	}
	responses := new(value)
	for _, status := range []string{"201", "2XX", "400", "409", "4XX", "500", "503", "default"} {
		if a.oneIn(3) || status == "201" && a.oneIn(2) {
			responses.set(status, a.part("response", a.response))
		}
	}
	return responses
}

func (a *author) response() *value {
	response := new(value).set("description", a.prose())
	if a.oneIn(3) {
		media := new(value).set("schema", new(value).set("maxLength", literal("12")).set("description", a.prose()))
		if a.swagger {
			response.set("schema", media.values[0])
		} else {
			response.set("content", new(value).set(pick(a.dice, "text/plain", "application/problem+json"), media))
		}
	}
	if a.oneIn(3) {
		response.set("headers", a.headers())
	}
	return a.shuffled(response)
}

func (a *author) headers() *value {
	if earlier := a.made["headers"]; len(earlier) > 0 && a.oneIn(2) {
		return pick(a.dice, earlier...)
	}
	if a.oneIn(6) {
		return literal("null")
	}
	headers := new(value)
	if !a.oneIn(4) {
		headers.set(pick(a.dice, "Location", "ETag", "idempotent-replayed"), a.typed(new(value)))
	}
	a.made["headers"] = append(a.made["headers"], headers)
	return headers
}

func (a *author) operation() *value {
	op := a.annotate(new(value), 2)
	if earlier := slices.DeleteFunc(slices.Clone(a.made["operation"]), isRef); len(earlier) > 0 && a.oneIn(4) {
		op.base = pick(a.dice, earlier...)
	}
	if a.oneIn(2) {
		op.set("parameters", a.part("parameters", a.parameters))
	}
	if !a.oneIn(4) {
		op.set("responses", a.part("responses", a.responses))
	}
	if a.oneIn(2) || len(op.keys) == 0 && !a.oneIn(3) {
		op.set("description", a.prose())
	}
	return a.shuffled(op)
}

func isRef(v *value) bool { return slices.Contains(v.keys, "$ref") }

func (a *author) pathItem() *value {
	item := a.annotate(new(value), 4)
	if a.oneIn(6) {
		item.set("parameters", a.part("parameters", a.parameters))
	}
	for _, method := range []string{"get", "post", "put"} {
		if a.oneIn(2) {
			item.set(method, a.part("operation", a.operation))
		}
	}
	return a.shuffled(item)
}

// elsewhere returns a $ref to a path item in a file of its own, which another author writes.
func (a *author) elsewhere() *value {
	other := &author{dice: a.dice, swagger: a.swagger, made: map[string][]*value{}}
	name := fmt.Sprintf("paths/%d.yaml", len(a.files))
	item := other.pathItem()
	a.files[name] = write(a.dice, a.shuffled(new(value).set("item", item).set("x-shared", &other.shared)))
	a.made["file"] = append(a.made["file"], text(name+"#/item"))
	return new(value).set("$ref", pick(a.dice, a.made["file"]...))
}

func (a *author) document() *value {
	paths := new(value)
	for i := range 1 + a.upTo(3) {
		var item *value
		switch {
		case i > 0 && a.oneIn(6):
			item = a.annotate(new(value).set("$ref", text(fmt.Sprint("#/paths/~1p", a.upTo(i-1)))), 3)
		case a.oneIn(5):
			item = a.annotate(a.elsewhere(), 3)
		default:
			item = a.part("item", a.pathItem)
		}
		paths.set(fmt.Sprint("/p", i), item)
	}
	top := a.annotate(new(value), 2).set("paths", paths).set("x-shared", &a.shared).
		set("info", new(value).set("version", text("2")).set("title", text("Library")).set("description", a.prose()))
	schemas := pick(a.dice, new(value).set("Book", new(value).set("description", a.prose())), new(value), literal("null"))
	if a.swagger {
		top.set("swagger", pick(a.dice, text("2.0"), literal("2.0")))
		if a.oneIn(2) {
			top.set("definitions", schemas)
		}
	} else {
		top.set("openapi", text("3.1.0"))
		if a.oneIn(2) {
			top.set("components", pick(a.dice, new(value).set("schemas", schemas), new(value), literal("null")))
		}
	}
	if a.oneIn(2) {
		top.set("x-idempotent-defaults", new(value).set("publish", text("full")))
	}
	return a.shuffled(top)
}
