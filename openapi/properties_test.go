package openapi_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/idemgen/idemgen/openapi"
)

var sumField = regexp.MustCompile(`\bsum"?:`)

// holdProperties rewrites a document, saved in a form, and holds what is
// promised of every rewrite. It returns the result, decoded.
func holdProperties(t tester, texts folder, root string, form form) folder {
	t.Helper()
	texts = texts.each(form.change)
	decode := func(data string) string { return form.decode(t, data) }
	input := texts.each(form.encode)
	d := input.load(t, root)
	output := input.rewritten(t, d)
	result := output.each(decode)

	before := newReader(t, texts)
	holdMeaning(t, d, before.publishesFull(root), before.operations(root), newReader(t, result).operations(root))

	for name, text := range result {
		replaces := strings.Contains(text, "x-idemgen-ref") || sumField.MatchString(text)
		if kept := strings.NewReplacer(" null", "", "null", "", " ~", "").Replace(texts[name]); !replaces && !isSubsequence(kept, text) {
			t.Fatalf("%s has lost or reordered bytes:\n%.5000s", name, text)
		}
	}

	output.rewrite(t, root).mustEqual(t, output, "a second run")

	unannotate := func(text string) string { return form.encode(strings.ReplaceAll(text, "x-idempotent", "x-formerly")) }
	result.each(unannotate).rewrite(t, root).mustEqual(t, texts.each(unannotate), "undoing")
	return result
}

// holdPublished holds that a document published to another folder means there what it should.
func holdPublished(t tester, input folder, root string) {
	t.Helper()
	d := input.load(t, root)
	files, err := d.Publish("site/docs/")
	if err != nil {
		t.Fatalf("Publish: %v", err)
	}
	before := newReader(t, input)
	holdMeaning(t, d, before.publishesFull(root), before.operations(root), newReader(t, input.with(files)).operations(filepath.ToSlash(files[0].Path)))
}

func isSubsequence(part, whole string) bool {
	for i := range len(part) {
		at := strings.IndexByte(whole, part[i])
		if at < 0 {
			return false
		}
		whole = whole[at+1:]
	}
	return true
}

// holdMeaning holds that each guarded operation has gained what it lacked and
// nothing else, and that every other one means what it meant.
func holdMeaning(t tester, d *openapi.Document, full bool, before, after map[string]object) {
	t.Helper()
	policies := map[string]*openapi.Policy{}
	for _, op := range d.Operations {
		policies[op.Method+" "+op.Path] = op.Policy
		if after[op.Method+" "+op.Path] == nil {
			t.Fatalf("%s %s is listed, and is not in the result", op.Method, op.Path)
		}
	}
	if len(after) != len(before) {
		t.Fatalf("%d operations became %d", len(before), len(after))
	}
	for name, was := range before {
		now := after[name]
		if policy := policies[name]; policy != nil {
			holdKey(t, name, now, d.Settings, policy)
			holdResponses(t, name, asObject(now["responses"]), d.Settings, full)
			now, was = withoutAdditions(now), withoutAdditions(was)
		}
		if !reflect.DeepEqual(now, was) {
			t.Fatalf("%s has changed\n was: %v\n now: %v", name, was, now)
		}
	}
}

// holdKey holds that an operation has the parameter of each part of its key once, and has gained no other.
func holdKey(t tester, name string, op object, settings openapi.Settings, policy *openapi.Policy) {
	t.Helper()
	parts := policy.KeyParts
	if parts == nil {
		parts = []openapi.KeyPart{{Header: policy.KeyHeader, Query: policy.KeyQuery, Body: policy.KeyBody}}
	}
	if parts[0] == (openapi.KeyPart{}) {
		parts[0].Header = settings.Header
	}
	declares := func(item any, part openapi.KeyPart) bool {
		p := asObject(item)
		return p["in"] == "query" && p["name"] == part.Query || p["in"] == "header" && strings.EqualFold(fmt.Sprint(p["name"]), part.Header)
	}
	for _, p := range slices.Concat(asList(op["parameters"]), asList(op[pathParameters])) {
		if asObject(p)["x-idemgen"] == true && !slices.ContainsFunc(parts, func(part openapi.KeyPart) bool { return declares(p, part) }) {
			t.Fatalf("%s has gained %v", name, p)
		}
	}
	allRequired := true
	for _, part := range parts {
		if part.Body != "" {
			allRequired = allRequired && policy.Required
			continue
		}
		among := func(list any) []any {
			return slices.DeleteFunc(slices.Clone(asList(list)), func(p any) bool { return !declares(p, part) })
		}
		found := among(op["parameters"])
		if len(found) == 0 || asObject(found[0])["x-idemgen"] == true {
			found = append(found, among(op[pathParameters])...)
		}
		if len(found) != 1 {
			t.Fatalf("%s has %d parameters for %v", name, len(found), part)
		}
		allRequired = allRequired && asObject(found[0])["required"] == true
	}
	if allRequired != policy.Required {
		t.Fatalf("%s: the parameters' required is %v, the policy's %v", name, allRequired, policy.Required)
	}
}

func holdResponses(t tester, name string, responses object, settings openapi.Settings, full bool) {
	t.Helper()
	due := []string{"400", "409", "422"}
	if full {
		due = append(due, "401", "413", "429", "500", "503")
	}
	for _, status := range due {
		if asObject(responses[status]) == nil {
			t.Fatalf("%s has no %s", name, status)
		}
	}
	for status, value := range responses {
		response := asObject(value)
		headers := asObject(response["headers"])
		if response["x-idemgen"] == true {
			if !slices.Contains(due, status) || strings.Contains(fmt.Sprint(response), "dangling:") || (headers["Idempotency-Error"] != nil) != full {
				t.Fatalf("%s: the added %s is not due, has a $ref that dangles, or has the wrong headers: %v", name, status, response)
			}
			continue
		}
		var replay, added int
		for header, value := range headers {
			if strings.EqualFold(header, settings.ReplayHeader) {
				replay++
			}
			if asObject(value)["x-idemgen"] == true {
				added++
			}
		}
		known := response != nil && response["remote"] == nil && response["dangling"] == nil
		if isDue := full && status[0] == '2' && known; isDue && replay != 1 || !isDue && added > 0 {
			t.Fatalf("%s: the %s has %d replay headers, and has gained %d headers", name, status, replay, added)
		}
	}
}

func withoutAdditions(op object) object {
	isAdded := func(v any) bool { return asObject(v)["x-idemgen"] == true }
	unmarked := func(v any) object {
		kept := object{}
		maps.Copy(kept, asObject(v))
		maps.DeleteFunc(kept, func(_ string, v any) bool { return isAdded(v) })
		return kept
	}
	stripped, responses := maps.Clone(op), unmarked(op["responses"])
	for status, response := range responses {
		if response := maps.Clone(asObject(response)); response != nil {
			response["headers"] = unmarked(response["headers"])
			responses[status] = response
		}
	}
	stripped["responses"] = responses
	stripped["parameters"] = slices.DeleteFunc(append([]any{}, asList(op["parameters"])...), isAdded)
	return stripped
}

type object = map[string]any

func asObject(v any) object { o, _ := v.(object); return o }

func asList(v any) []any { l, _ := v.([]any); return l }

// A reader finds what a document means with the libraries' own decoding, and
// none of the package's.
type reader struct {
	t      tester
	files  folder
	parsed map[string]any
}

func newReader(t tester, files folder) *reader { return &reader{t, files, map[string]any{}} }

func (r *reader) file(name string) any {
	if _, ok := r.parsed[name]; !ok {
		var v any
		if data := []byte(strings.Replace(r.files[name], "%YAML 1.2", "%YAML 1.1", 1)); json.Unmarshal(data, &v) != nil {
			if err := yaml.Unmarshal(data, &v); err != nil {
				r.t.Fatalf("%s does not parse: %v\n%.5000s", name, err, data)
			}
		}
		r.parsed[name] = v
	}
	return r.parsed[name]
}

func (r *reader) publishesFull(root string) bool {
	return entries(entries(r.file(root))["x-idempotent-defaults"])["publish"] == "full"
}

func entries(v any) object {
	m, ok := v.(map[any]any)
	if !ok {
		return asObject(v)
	}
	o := object{}
	for key, value := range m {
		o[fmt.Sprint(key)] = value
	}
	return o
}

// expand returns a value without notes, and with $refs replaced by their
// targets, as long as there is depth left. A level of nesting takes one.
func (r *reader) expand(file string, v any, depth int) any {
	if list, ok := v.([]any); ok {
		expanded := []any{}
		for _, item := range list {
			expanded = append(expanded, r.expand(file, item, depth-1))
		}
		return expanded
	}
	if number, ok := v.(int); ok {
		return float64(number)
	}
	if entries(v) == nil {
		return v
	}
	expanded := object{}
	if ref, ok := entries(v)["$ref"].(string); ok {
		targetFile, target := r.resolve(file, ref)
		switch {
		case strings.Contains(ref, "://"):
			expanded["remote"] = ref
		case target == nil:
			expanded["dangling"] = path.Base(ref)
		case depth <= 0:
			expanded["$ref"] = path.Base(ref)
		default:
			target = r.expand(targetFile, target, depth)
			if expanded = asObject(target); expanded == nil {
				return target
			}
		}
	}
	for key, value := range entries(v) {
		if key != "$ref" && !strings.HasPrefix(key, "x-idemgen-") {
			expanded[key] = r.expand(file, value, depth-1)
		}
	}
	return expanded
}

func (r *reader) resolve(file, ref string) (string, any) {
	location, err := url.Parse(ref)
	if err != nil || location.Host != "" || location.Path != "" && !strings.Contains(".yaml.json", path.Ext(location.Path)) {
		return "", nil
	}
	if location.Path != "" {
		file = path.Join(path.Dir(file), location.Path)
	}
	v := r.file(file)
	for _, key := range strings.Split(location.Fragment, "/")[1:] {
		if i, err := strconv.Atoi(key); err == nil && i < len(asList(v)) {
			v = asList(v)[i]
		} else {
			v = entries(v)[strings.NewReplacer("~1", "/", "~0", "~").Replace(key)]
		}
	}
	return file, v
}

// pathParameters is the key under which operations puts a path item's parameters.
const pathParameters = "(path item's parameters)"

// operations returns each operation of the paths and webhooks, by "METHOD name".
func (r *reader) operations(root string) map[string]object {
	// The depth reaches the schema in an anyOf of a response.
	const toSchemas = 10
	operations := map[string]object{}
	for _, section := range []string{"paths", "webhooks"} {
		for name, item := range asObject(r.expand(root, entries(r.file(root))[section], toSchemas)) {
			add := func(method string, op any) {
				if asObject(op) != nil {
					asObject(op)[pathParameters] = asObject(item)["parameters"]
					operations[method+" "+name] = asObject(op)
				}
			}
			for _, method := range []string{"get", "head", "options", "trace", "query", "post", "put", "patch", "delete"} {
				add(strings.ToUpper(method), asObject(item)[method])
			}
			for method, op := range asObject(asObject(item)["additionalOperations"]) {
				add(method, op)
			}
		}
	}
	return operations
}
