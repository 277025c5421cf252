package openapi_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idemgen/idemgen/openapi"
)

// withBody returns a document of one operation, whose request body has that content.
func withBody(annotation, content string) folder {
	files := annotated(annotation, "")
	files["api.yaml"] += "      requestBody: {$ref: '#/x-body'}\nx-body: {content: " + content + `}
x-keyed: {required: [token], properties: {token: {type: string}}}
x-loop: {allOf: [$ref: '#/x-loop'], properties: {next: {$ref: '#/x-loop'}, token: {}}}
`
	files["other.yaml"] = "properties: {token: {}}\n"
	return files
}

// verdict returns the start of the policy, or else the diagnostics.
func verdict(t *testing.T, files folder) string {
	if printed := diagnose(t, files, "api.yaml"); printed != "" {
		return printed
	}
	return files.load(t, "api.yaml").Operations[0].Policy.String()[:len("required")]
}

func TestAKeysPointerIsCheckedAgainstTheSchema(t *testing.T) {
	const keyed, other = "{$ref: '#/x-keyed'}", "{properties: {isbn: {}}}"
	for _, c := range []struct{ pointer, schema, want string }{
		{"/token", keyed, "required"},
		{"/token", "{$ref: other.yaml}", "optional"},
		{"/tokne", keyed, `api.yaml:6:34: key.body "/tokne" is not declared in the request body of POST /loans; the nearest property is /token`},
		{"/Token", keyed, "the nearest property is /token"},
		{"/token", "{additionalProperties: true, properties: {isbn: {}}}", "the nearest property is /isbn"},
		{"/a~1b", "{properties: {a/b: {}}}", "optional"},
		{"/a/b", "{properties: {a/b: {}}}", "the nearest property is /a~1b"},

		{"/any/thing", "{type: object}", "optional"},
		{"/any", "{properties: {}}", "optional"},
		{"/token", "{required: [token]}", "required"},
		{"/token", "{$ref: 'https://library.invalid/loan.yaml'}", "optional"},
		{"/token", "{$ref: '#/x-absent'}", "warning: "},
		{"/token", "{type: array}", "is not declared"},

		{"/token", "{allOf: [" + other + ", " + keyed + "]}", "required"},
		{"/token", "{allOf: [{required: [token]}, {$ref: other.yaml}]}", "required"},
		{"/token", "{allOf: [{type: object}, " + other + "]}", "is not declared"},
		{"/token", "{oneOf: [" + other + ", " + keyed + "]}", "optional"},
		{"/token", "{anyOf: [" + keyed + ", " + keyed + "]}", "required"},
		{"/token", "{anyOf: [" + other + ", {type: object}]}", "optional"},
		{"/token", "{anyOf: [" + other + ", {type: 'null'}]}", "is not declared"},
		{"/token", "{properties: {isbn: {}}, oneOf: [{required: [isbn]}, {}]}", "is not declared"},

		{"/meta/token", "{required: [meta], properties: {meta: " + keyed + "}}", "required"},
		{"/meta/token", "{properties: {meta: " + keyed + "}}", "optional"},
		{"/meta/token", "{required: [meta], properties: {meta: {type: object}}}", "optional"},
		{"/meta/toke", "{properties: {meta: " + keyed + "}}", "the nearest property is /meta/token"},
		{"/token/x", keyed, "is not declared"},
		{"/0/token", "{type: array, items: " + keyed + "}", "optional"},
		{"/0/isbn", "{type: array, items: " + keyed + "}", "the nearest property is /0/token"},
		{"/any/isbn", "{additionalProperties: " + keyed + "}", "the nearest property is /any/token"},
		{"/next/next/token", "{$ref: '#/x-loop'}", "optional"},
		{"/meta", "{properties: {meta: {type: object}}}", "neither a string nor an integer"},
		{"/id", "{properties: {id: {type: [integer, 'null']}}}", "optional"},
	} {
		got := verdict(t, withBody("{key: {body: "+c.pointer+"}}", "{application/json: {schema: "+c.schema+"}}"))
		if !strings.Contains(got, c.want) || strings.Count(got, "\n") > 1 || strings.Contains(got, ":") && !strings.Contains(c.want, " ") {
			t.Errorf("%s in %s: got %s, want %s", c.pointer, c.schema, got, c.want)
		}
	}
}

func TestTheBodyMustBeAbleToHoldWhatIsPointedAt(t *testing.T) {
	const json, form = "application/json: {schema: {$ref: '#/x-keyed'}}", "application/x-www-form-urlencoded"
	for _, c := range []struct{ annotation, content, want string }{
		{"{key: {body: /token}}", form + ": {schema: {$ref: '#/x-keyed'}}", "required"},
		{"{key: {body: /token}}", json + ", " + form + ": {}", "optional"},
		{"{key: {body: /token}}", json + ", " + form + ": {schema: {properties: {isbn: {}}}}", "is not declared"},
		{"{key: {body: /token}}", json + ", text/plain: {schema: {type: string}}", "required"},
		{"{key: {body: /MessageId}}", "text/plain: {schema: {type: string}}", "optional"},
		{"{key: {body: /id}}", "application/json: {schema: {type: string, format: binary}}", "optional"},
		{"{key: {body: /id}}", "application/json: {schema: {type: string}}", "is not declared"},
		{"{key: {body: /id}}", "text/plain: {schema: {$ref: '#/x-keyed'}}", "is not declared"},
		{"{key: {body: /token}}", json + ", Multipart/Form-Data: {}", "6:34: key.body cannot be read from the multipart/form-data body"},
		{"{key: {body: /meta/token}}", form + ": {}", "only a pointer of one segment"},
		{"{key: {body: /token}, required: false}", json, "not required, but the token property at api.yaml:9:22 is required"},
		{"{key: {body: /token}, required: true}", "application/json: {schema: {$ref: other.yaml}}", "required"},
		{"{ignore: {body: [/token]}}", json + ", multipart/form-data: {}", "optional"},
		{"{ignore: {body: [/token, /sent_at]}}", json, `6:46: ignore.body "/sent_at" is not declared`},
	} {
		got := verdict(t, withBody(c.annotation, "{"+c.content+"}"))
		if !strings.Contains(got, c.want) || strings.Contains(got, ":") && !strings.Contains(c.want, " ") {
			t.Errorf("%s in %s: got %s, want %s", c.annotation, c.content, got, c.want)
		}
	}
	mustContain(t, verdict(t, annotated("{key: {body: /token}}", "")), "warning: ", "has no requestBody")
}

func TestSchemasThatDoubleAtEachStepAreSearchedOnce(t *testing.T) {
	files := withBody("{key: {body: /token}}", "{application/json: {schema: {$ref: '#/x-0'}}}")
	files["api.yaml"] += "x-80: {$ref: '#/x-keyed'}\n" + repeat(80, func(i int) string {
		return fmt.Sprintf("x-%d: {oneOf: [$ref: '#/x-%d', $ref: '#/x-%[2]d']}\n", i, i+1)
	})
	if !files.load(t, "api.yaml").Operations[0].Policy.Required {
		t.Error("the required key was not found")
	}
}

func TestOnlyAnOperationWithoutARequestBodyHasNoBody(t *testing.T) {
	policy := func(files folder) *openapi.Policy { return files.load(t, "api.yaml").Operations[0].Policy }
	if !policy(annotated("true", "")).NoBody || policy(withBody("true", "{}")).NoBody {
		t.Error("NoBody does not follow requestBody")
	}
}

func TestADeclaredQueryKeySettlesRequired(t *testing.T) {
	declared := func(annotation, parameter string) folder {
		files := annotated(annotation, "{key: {query: requestId}}")
		files["api.yaml"] += "    parameters: [" + parameter + "]\n"
		return files
	}
	mustContain(t, verdict(t, declared("true", "{name: requestId, in: query, required: true}")), "required")
	mustContain(t, verdict(t, declared("required", "{name: requestId, in: query}")), "the requestId query parameter at api.yaml:7:18 is not required")
	if result := declared("true", "{name: all, in: querystring}").rewrite(t, "api.yaml")["api.yaml"]; strings.Contains(result, "name: requestId") {
		t.Errorf("a query parameter stands beside the whole query:\n%s", result)
	}
}
