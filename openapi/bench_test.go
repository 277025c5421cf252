package openapi_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/idemgen/idemgen/openapi"
)

// BenchmarkLimits shows the time and memory that it takes to refuse a document over each limit.
func BenchmarkLimits(b *testing.B) {
	for _, limit := range overLimits(b, 60<<20) {
		b.Run(limit.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := openapi.Load(limit.path, nil); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}

func benchmarkPublish(b *testing.B, files folder, root string) {
	b.ReportAllocs()
	b.SetBytes(int64(len(files[root])))
	for b.Loop() {
		if _, err := files.load(b, root).Publish(""); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkGrowth publishes the largest public documents of each dialect, as they are and at ten times their size.
func BenchmarkGrowth(b *testing.B) {
	documents := corpus(b)
	slices.SortFunc(documents, func(a, b corpusDocument) int { return len(b.files[b.root]) - len(a.files[a.root]) })
	swagger := slices.DeleteFunc(slices.Clone(documents), func(d corpusDocument) bool { return !d.isSwagger() })
	for _, d := range slices.Concat(documents[:3], swagger[:2]) {
		for _, times := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/x%d", d.root, times), func(b *testing.B) {
				benchmarkPublish(b, folder{d.root: multiply(b, d, times)}, d.root)
			})
		}
	}
}

// renamed returns a copy of a value, with a suffix on its operationIds and its $refs to shared schemas.
func renamed(v any, suffix string) any {
	if list, ok := v.([]any); ok {
		list = slices.Clone(list)
		for i := range list {
			list[i] = renamed(list[i], suffix)
		}
		return list
	}
	if entries(v) == nil {
		return v
	}
	result := object{}
	for key, value := range entries(v) {
		result[key] = renamed(value, suffix)
		if s, ok := value.(string); ok && (key == "operationId" || strings.HasPrefix(s, "#/components/schemas/") || strings.HasPrefix(s, "#/definitions/")) {
			result[key] = s + suffix
		}
	}
	return result
}

// multiply returns a document with its paths and schemas repeated under new names.
func multiply(b *testing.B, d corpusDocument, times int) string {
	root := newReader(b, d.files).file(d.root)
	schemas := func(document object) object {
		if d.isSwagger() {
			return asObject(document["definitions"])
		}
		return asObject(asObject(document["components"])["schemas"])
	}
	result := asObject(renamed(root, ""))
	for i := 1; i < times; i++ {
		suffix := fmt.Sprint("Copy", i)
		again := asObject(renamed(root, suffix))
		for path, item := range asObject(again["paths"]) {
			asObject(result["paths"])["/"+suffix+path] = item
		}
		for name, schema := range schemas(again) {
			schemas(result)[name+suffix] = schema
		}
	}
	text, err := yaml.Dump(result)
	if filepath.Ext(d.root) == ".json" {
		text, err = json.MarshalIndent(result, "", "  ")
	}
	if err != nil {
		b.Fatal(err)
	}
	return string(text)
}

// BenchmarkOperations publishes a document that is nothing but guarded operations, on one line.
func BenchmarkOperations(b *testing.B) {
	for _, count := range []int{500, 5000} {
		paths := make([]string, count)
		for i := range paths {
			paths[i] = fmt.Sprintf(`"/p%d":{"post":{"responses":{"201":{"description":"Lent"}}}}`, i)
		}
		text := `{"openapi":"3.0.3","info":{"title":"Library","version":"2"},"x-idempotent":true,"paths":{` + strings.Join(paths, ",") + "}}"
		b.Run(fmt.Sprint(count), func(b *testing.B) { benchmarkPublish(b, folder{"api.json": text}, "api.json") })
		swagger := strings.Replace(text, `"openapi":"3.0.3"`, `"swagger":"2.0"`, 1)
		b.Run(fmt.Sprint("swagger/", count), func(b *testing.B) { benchmarkPublish(b, folder{"api.json": swagger}, "api.json") })
	}
}
