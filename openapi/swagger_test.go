package openapi_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"

	"github.com/idemgen/idemgen/openapi"
)

// inSwagger returns a Swagger 2.0 document of one guarded operation, with more fields at its root, path item and operation.
func inSwagger(root, item, op string) folder {
	return folder{"api.yaml": fmt.Sprintf(`{swagger: "2.0", info: {title: Library, version: "2"}, x-idempotent: true,
paths: {/loans: {post: {%s}, %s}},
parameters: {loan: {name: loan, in: body, schema: {$ref: '#/definitions/Loan'}}, token: {name: token, in: formData, type: string, required: true}},
definitions: {Loan: {required: [token], properties: {token: {type: string}}}, Fault: {properties: {message: {}}}}, %s}
`, op, item, root)}
}

func TestAPointerIsCheckedAgainstSwaggersParameters(t *testing.T) {
	const (
		body, token    = "{$ref: '#/parameters/loan'}", "{$ref: '#/parameters/token'}"
		form, multiple = "application/x-www-form-urlencoded", "multipart/form-data"
	)
	for _, c := range []struct{ pointer, root, shared, consumes, parameters, want string }{
		{pointer: "/token", parameters: body, want: "required"},
		{pointer: "/token", shared: body, want: "required"},
		{pointer: "/token", shared: body, parameters: "{name: loan, in: body, schema: {type: object}}", want: "optional"},
		{pointer: "/tokne", parameters: body, want: "the nearest property is /token"},
		{pointer: "/token", root: "application/json, " + multiple, parameters: body, want: "required"},
		{pointer: "/token", consumes: "[application/json, " + multiple + "]", parameters: body, want: "cannot be read from the multipart"},
		{pointer: "/MessageId", consumes: "[text/plain]", parameters: "{name: b, in: body, schema: {type: string}}", want: "optional"},

		{pointer: "/token", root: "application/json", parameters: token, want: "required"},
		{pointer: "/token", shared: token, parameters: "{name: isbn, in: formData, type: string}", want: "required"},
		{pointer: "/token", shared: token, parameters: "{name: token, in: formData, type: string}", want: "optional"},
		{pointer: "/tokne", parameters: token, want: "the nearest property is /token"},
		{pointer: "/token", parameters: "{name: token, in: formData, type: array}", want: "neither a string nor an integer"},
		{pointer: "/token/a", parameters: token, want: "only a pointer of one segment"},
		{pointer: "/token", root: form + ", " + multiple, parameters: token, want: "cannot be read from the multipart"},
		{pointer: "/token", root: multiple, consumes: "[" + form + "]", parameters: token, want: "required"},
		{pointer: "/token", parameters: token + ", {name: scan, in: formData, type: file}", want: "cannot be read from the multipart"},

		{pointer: "/token", parameters: "{name: token, in: query, type: string}", want: "has no parameter in body or formData"},
	} {
		files := inSwagger("consumes: ["+c.root+"]", "parameters: ["+c.shared+"]",
			"x-idempotent: {key: {body: "+c.pointer+"}}, parameters: ["+c.parameters+"], consumes: "+c.consumes)
		if got := verdict(t, files); !strings.Contains(got, c.want) || strings.Contains(got, ":") && !strings.Contains(c.want, " ") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestASwaggerOperationWithoutBodyOrFormDataHasNoBody(t *testing.T) {
	for in, want := range map[string]bool{"query": true, "body": false, "formData": false} {
		d := inSwagger("", "", "parameters: [{name: a, in: "+in+"}]").load(t, "api.yaml")
		if d.Operations[0].Policy.NoBody != want || !d.Swagger {
			t.Errorf("in %s: NoBody is not %v, or the document is not Swagger", in, want)
		}
	}
}

func TestASwaggerResponseThatTheGuardDoesNotFitIsWarnedOf(t *testing.T) {
	const fault, own = "{description: a, schema: {$ref: '#/definitions/Fault'}}", "x-idempotent-defaults: {errorSchema: '#/definitions/Fault'}"
	for _, c := range []struct{ root, response, advice string }{
		{"", "{description: a}", ""},
		{"", fault, "set errorSchema"},
		{"produces: [application/json, application/problem+json]", fault, ""},
		{own, fault, ""},
		{own + ", produces: [text/xml]", fault, "add application/json to the operation's produces"},
		{own, "{description: a, schema: {type: string}}", "correct errorSchema"},
	} {
		got := diagnose(t, inSwagger(c.root, "", "responses: {400: "+c.response+"}"), "api.yaml")
		if !strings.Contains(got, c.advice) || c.advice == "" && got != "" {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAnErrorSchemaMustLeaveSwaggerValid(t *testing.T) {
	for ref, want := range map[string]string{
		"#/definitions/Fault/properties/message": "", "#/parameters/loan/schema": "", "fault.yaml": "",
		"#/responses/Empty": "would not be with idemgen's additions",
	} {
		files := inSwagger("responses: {Empty: {description: a}}, x-idempotent-defaults: {errorSchema: '"+ref+"'}", "", "responses: {201: {description: Lent}}")
		files["fault.yaml"] = "{type: object, discriminator: kind}"
		if got := diagnose(t, files, "api.yaml"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", ref, got, want)
		}
	}
}

func TestAnErrorSchemaThatOnlyHoldsASchemaIsRefusedWhereItStands(t *testing.T) {
	for _, c := range []struct{ version, fault, want string }{
		{"swagger: '2.0'", "{description: a, schema: {type: object}}", "#/definitions/Error"},
		{"openapi: 3.1.0", "{description: a, content: {application/json: {}}}", "#/components/schemas/Error"},
		{"swagger: '2.0'", "{type: object, schema: {}}", ""},
		{"swagger: '2.0'", "{properties: {schema: {}, content: {}}}", ""},
	} {
		files := folder{"fault.yaml": c.fault, "api.yaml": c.version + "\nx-idempotent-defaults: {errorSchema: fault.yaml}\npaths: {/loans: {post: {x-idempotent: true}}}\n"}
		if got := diagnose(t, files, "api.yaml"); c.want != "" {
			mustContain(t, got, "api.yaml:2:38: errorSchema", "not to a schema", c.want)
		} else if got != "" {
			t.Errorf("%s: %s", c.fault, got)
		}
	}
}

func TestASwaggerExampleIsPublishedAsItIs(t *testing.T) {
	const example = "{application/json: {book: {$ref: books/1}}}"
	files, err := inSwagger("", "", "responses: {201: {description: Lent, examples: "+example+"}}").load(t, "api.yaml").Publish("site/")
	if err != nil {
		t.Fatal(err)
	}
	mustContain(t, string(files[0].Data), example)
}

// validSwagger validates a document's unsafe operations and added schema, as kin-openapi converts them.
func validSwagger(t *testing.T, files folder, d *openapi.Document) error {
	// A tool's own faults elsewhere would hide those of the additions.
	top := maps.Clone(entries(newReader(t, files).file(d.Path)))
	paths, definitions := object{}, object{}
	for _, op := range d.Operations {
		item := entries(entries(top["paths"])[op.Path])
		if paths[op.Path] == nil {
			paths[op.Path] = object{"parameters": item["parameters"]}
		}
		asObject(paths[op.Path])[strings.ToLower(op.Method)] = item[strings.ToLower(op.Method)]
	}
	for name, schema := range entries(top["definitions"]) {
		if definitions[name] = (object{}); entries(schema)["x-idemgen"] == true {
			definitions[name] = schema
		}
	}
	top["paths"], top["definitions"], top["info"] = paths, definitions, object{"title": "Any", "version": "1"}
	data, err := json.Marshal(renamed(top, ""))
	if err != nil {
		t.Fatal(err)
	}
	var swagger openapi2.T
	if err := json.Unmarshal(data, &swagger); err != nil {
		return err
	}
	converted, err := openapi2conv.ToV3(&swagger)
	if err != nil {
		return err
	}
	return converted.Validate(t.Context())
}

func TestPublicSwaggerDocumentsStayValid(t *testing.T) {
	t.Parallel()
	for _, c := range corpus(t) {
		if !c.isSwagger() {
			continue
		}
		for _, files := range []folder{c.files, inFull(c.files, c.root)} {
			d := files.load(t, c.root)
			if err := validSwagger(t, files.rewritten(t, d), d); err != nil {
				t.Errorf("%s: %v", c.root, err)
			}
		}
	}
}
