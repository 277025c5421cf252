package openapi_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/idemgen/idemgen/openapi"
)

func TestAKeyMayHaveSeveralParts(t *testing.T) {
	const parts = "key: [{header: Hook}, {query: id}, {body: /a/0/b}]"
	for _, c := range []struct{ annotation, defaults, want string }{
		{"{" + parts + "}", "{key: {query: other}}", ", " + parts},
		{"true", "{" + parts + "}", ", " + parts},
		{"{key: {query: id}}", "{" + parts + "}", ", key: {query: id}"},
		{"{key: [{body: /id}]}", "", ", key: {body: /id}"},
		{"true", "{key: [{header: Token}]}", ""},
	} {
		if got := annotated(c.annotation, c.defaults).load(t, "api.yaml").Operations[0].Policy.String(); got != "optional, 24h"+c.want {
			t.Errorf("%s with defaults %q is %q, want %q", c.annotation, c.defaults, got, c.want)
		}
	}
	policy := annotated("{"+parts+"}", "{key: {query: other}}").load(t, "api.yaml").Operations[0].Policy
	if want := []openapi.KeyPart{{Header: "Hook"}, {Query: "id"}, {Body: "/a/0/b"}}; !slices.Equal(policy.KeyParts, want) || policy.KeyQuery != "" {
		t.Errorf("the policy is %#v", *policy)
	}
}

func TestEachPartOfAKeyIsCheckedAndCountsTowardsRequired(t *testing.T) {
	const json = "{application/json: {schema: {required: [token, kind], properties: {token: {}, kind: {}, note: {}, paid: {type: boolean}, items: {type: array, items: {$ref: '#/x-keyed'}}}}}}"
	for _, c := range []struct{ annotation, parameters, want string }{
		{"{key: []}", "", "6:22: key does not say which part"},
		{"{key: [A, {header: B}]}", "", "6:28: key does not say which part"},
		{"{key: [{header: A, query: b}]}", "", "has both header and query"},
		{"{key: [{header: A}, {header: a}]}", "", `the part "a" of key overlaps with "A"`},
		{"{key: [{body: /note/a}, {body: /note}]}", "", `overlaps with "/note/a"`},
		{"{key: [{header: A}, {header: Cookie}]}", "", "a meaning of its own"},
		{"{key: [{body: /token}, {body: /kidn}]}", "", "the nearest property is /kind"},
		{"{key: [{header: A}, {body: /items}]}", "", "is not a string, an integer or a boolean"},
		{"{key: [{body: /paid}]}", "", "neither a string nor an integer"},
		{"{key: [{header: A}, {query: b}], ignore: {query: [b]}}", "", `covers the key, "b"`},
		{"{key: [{header: A}, {body: /items/0/token}], ignore: {body: [/items]}}", "", `covers the key, "/items/0/token"`},

		{"{key: [{header: A}, {query: A}]}", "", "optional"},
		{"{key: [{body: /token}, {body: /paid}]}", "", "optional"},
		{"{key: [{body: /token}, {body: /kind}]}", "", "required"},
		{"{key: [{body: /token}, {body: /items/0/token}]}", "", "optional"},
		{"{key: [{body: /token}, {body: /note}], required: true}", "", "required"},
		{"{key: [{body: /token}, {header: A}]}", "{name: a, in: header, required: true}", "required"},
		{"{key: [{body: /token}, {header: A}], required: false}", "", "optional"},
		{"{key: [{body: /token}, {header: A}], required: false}", "{name: a, in: header, required: true}", "but the token property"},
		{"{key: [{body: /token}, {header: A}], required: true}", "{name: a, in: header}", "but the A header"},
	} {
		files := withBody(c.annotation, json).replace(t, "      requestBody:", "      parameters: ["+c.parameters+"]\n      requestBody:")
		got := verdict(t, files)
		if !strings.Contains(got, c.want) || strings.Count(got, "\n") > 1 || strings.Contains(got, ":") && !strings.Contains(c.want, " ") {
			t.Errorf("%s with [%s]: got %s, want %s", c.annotation, c.parameters, got, c.want)
		}
	}
}
