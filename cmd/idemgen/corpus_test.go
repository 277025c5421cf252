package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A publicDocument is a document of the corpus that oapi-codegen turns into Go
// that compiles.
type publicDocument struct {
	root   string // its root file's name
	files  tree
	name   string
	unsafe int // the number of its unsafe operations
}

// corpus reads the folder of public documents that IDEMGEN_CORPUS names. Its
// SOURCES.tsv lists them.
func corpus(t testing.TB) []publicDocument {
	dir := os.Getenv("IDEMGEN_CORPUS")
	if dir == "" {
		t.Skip("IDEMGEN_CORPUS does not name a folder of public documents")
	}
	reader := csv.NewReader(bytes.NewReader(readFile(t, filepath.Join(dir, "SOURCES.tsv"))))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	var docs []publicDocument
	for _, row := range rows[1:] {
		column := func(name string) string { return row[slices.Index(rows[0], name)] }
		if column("oapi_codegen") != "compiles" {
			continue
		}
		file := column("file")
		doc := publicDocument{root: filepath.Base(file), name: strings.TrimSuffix(file, filepath.Ext(file))}
		if folder := filepath.Dir(file); folder != "." {
			doc.name, doc.files = folder, readTree(t, filepath.Join(dir, folder))
		} else {
			doc.files = tree{file: readFile(t, filepath.Join(dir, file))}
		}
		if doc.unsafe, err = strconv.Atoi(column("unsafe_ops")); err != nil {
			t.Fatal(err)
		}
		docs = append(docs, doc)
	}
	return docs
}

const corpusConfig = "package: api\noutput: api.gen.go\ngenerate: {models: true, std-http-server: true, strict-server: true}\n"

// versionKey matches the start of the root's "openapi" member, in YAML or JSON.
var versionKey = regexp.MustCompile(`(?m)^openapi:|"openapi"\s*:`)

// prepare writes the document to dir, runs oapi-codegen's command on it, and
// then puts x-idempotent: true at its root.
func (d publicDocument) prepare(t testing.TB, dir, oapiCodegen string) {
	d.files.write(t, dir)
	writeFile(t, filepath.Join(dir, "oapi.yaml"), []byte(corpusConfig))
	mustRun(t, dir, oapiCodegen, "-config", "oapi.yaml", d.root)

	annotation, src := "x-idempotent: true\n", d.files[d.root]
	if filepath.Ext(d.root) == ".json" {
		annotation = `"x-idempotent": true, `
	}
	at := versionKey.FindIndex(src)[0]
	writeFile(t, filepath.Join(dir, d.root), slices.Concat(src[:at], []byte(annotation), src[at:]))
}

// unoptimized saves most of the compiler's time. -check compiles the package too, and
// under the same flags the build cache serves the next command.
const unoptimized = "GOFLAGS='-gcflags=-N -l -dwarf=false'"

func TestPublicDocumentsGenerateAndCompile(t *testing.T) {
	t.Parallel()
	docs, module := corpus(t), newModule(t)
	idemgen, oapiCodegen := idemgenPath(t), build(t, oapiCodegenCommand)
	for _, doc := range docs {
		t.Run(doc.name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(module, doc.name)
			doc.prepare(t, dir, oapiCodegen)
			unannotated := readFile(t, filepath.Join(dir, "api.gen.go"))

			// The second run starts from a document that has the additions.
			mustRun(t, dir, idemgen, "-w", "-oapi-config", "oapi.yaml", doc.root)
			mustRun(t, dir, "env", unoptimized, idemgen, "-check", "-w", "-oapi-config", "oapi.yaml", doc.root)
			if !bytes.Equal(readFile(t, filepath.Join(dir, "api.gen.go")), unannotated) {
				t.Error("annotating changed oapi-codegen's output")
			}
			code := string(readFile(t, filepath.Join(dir, "idempotency.gen.go")))
			if got := strings.Count(code, "idemgen.NewOperation("); got != doc.unsafe {
				t.Errorf("%d operations are guarded, want %d", got, doc.unsafe)
			}

			mustRun(t, dir, "env", unoptimized, "go", "build", ".")
			if test, err := os.ReadFile(filepath.Join("testdata", doc.name+"_test.go")); err == nil {
				writeFile(t, filepath.Join(dir, "served_test.go"), test)
				mustRun(t, dir, "env", unoptimized, "go", "test", ".")
			}
		})
	}
}

// BenchmarkAgainstOapiCodegen runs both commands in turn on the three largest
// public documents. idemgen runs without -oapi-config, reads oapi-codegen's
// output and writes both of its own. Each figure is a median over the rounds.
func BenchmarkAgainstOapiCodegen(b *testing.B) {
	docs := corpus(b)
	slices.SortFunc(docs, func(x, y publicDocument) int { return cmp.Compare(len(y.files[y.root]), len(x.files[x.root])) })
	idemgen, oapiCodegen := build(b, "./cmd/idemgen"), build(b, oapiCodegenCommand)
	for _, doc := range docs[:3] {
		b.Run(doc.name, func(b *testing.B) {
			dir := newModule(b)
			doc.prepare(b, dir, oapiCodegen)
			timed := func(program string, args ...string) (wall, cpu float64) {
				start := time.Now()
				state := mustRun(b, dir, program, args...)
				return time.Since(start).Seconds(), (state.UserTime() + state.SystemTime()).Seconds()
			}
			figures := make(map[string][]float64)
			for round := 0; b.Loop(); round++ {
				theirs, theirCPU := timed(oapiCodegen, "-config", "oapi.yaml", doc.root)
				ours, ourCPU := timed(idemgen, "-spec-out", fmt.Sprint(round, "-", doc.root), doc.root)
				for unit, value := range map[string]float64{
					"idemgen-ms": ours * 1e3, "oapi-codegen-ms": theirs * 1e3, "ratio": ours / theirs, "cpu-ratio": ourCPU / theirCPU,
				} {
					figures[unit] = append(figures[unit], value)
				}
				if err := os.Remove(filepath.Join(dir, "idempotency.gen.go")); err != nil {
					b.Fatal(err)
				}
			}
			for unit, values := range figures {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
			}
			b.ReportMetric(0, "ns/op") // it would be the sum of both commands
		})
	}
}
