package swagger2

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/idemgen/idemgen/generator"
	"github.com/idemgen/idemgen/openapi"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listed returns the number of unsafe operations of each Swagger 2.0 document
// that the SOURCES.tsv of a folder lists, by path.
func listed(t *testing.T, folders ...string) map[string]int {
	documents := map[string]int{}
	for _, folder := range folders {
		data, err := os.ReadFile(filepath.Join(folder, "SOURCES.tsv"))
		check(t, err)
		reader := csv.NewReader(bytes.NewReader(data))
		reader.Comma = '\t'
		rows, err := reader.ReadAll()
		check(t, err)
		for _, row := range rows[1:] {
			if column := func(name string) string { return row[slices.Index(rows[0], name)] }; column("openapi") == "2.0" {
				documents[filepath.Join(folder, column("file"))], err = strconv.Atoi(column("unsafe_ops"))
				check(t, err)
			}
		}
	}
	if len(documents) == 0 {
		t.Fatal("the corpus has no Swagger 2.0 document")
	}
	return documents
}

var versionKey = regexp.MustCompile(`(?m)^swagger:`)

// loadAnnotated loads a copy of a document, with x-idempotent: true at its root.
func loadAnnotated(t *testing.T, path string) *openapi.Document {
	data, err := os.ReadFile(path)
	check(t, err)
	path = filepath.Join(t.TempDir(), filepath.Base(path))
	check(t, os.WriteFile(path, versionKey.ReplaceAll(data, []byte("x-idempotent: true\n$0")), 0o666))
	doc, err := openapi.Load(path, nil)
	check(t, err)
	return doc
}

func TestPublicDocumentsCompileForEveryRouter(t *testing.T) {
	corpus := os.Getenv("IDEMGEN_CORPUS")
	if corpus == "" {
		t.Skip("IDEMGEN_CORPUS does not name a folder of public documents")
	}
	if testing.Short() {
		t.Skip("compiles a package for each document and router")
	}
	// An overlay puts the packages into this module, which has the routers.
	overlay, packages := struct{ Replace map[string]string }{map[string]string{}}, []string{}
	for path, unsafe := range listed(t, corpus, filepath.Join(corpus, "swagger2")) {
		doc := loadAnnotated(t, path)
		for _, router := range generator.Routers() {
			result, err := generator.Generate(doc, generator.Options{Output: filepath.Join(t.TempDir(), "api.go"), Package: "api", Router: router})
			check(t, err)
			file := result.Files[0]
			guarded := 0
			for _, op := range doc.Operations {
				if bytes.Contains(file.Data, []byte(strconv.Quote(op.Method+" "+op.Path))) {
					guarded++
				}
			}
			if guarded != unsafe {
				t.Errorf("%s for %s: %d operations are guarded, want %d", path, router, guarded, unsafe)
			}
			check(t, os.WriteFile(file.Path, file.Data, 0o666))
			pkg := fmt.Sprintf("./generated/%s/%s", filepath.Base(path), router)
			overlay.Replace[pkg+"/api.go"], packages = file.Path, append(packages, pkg)
		}
	}
	data, err := json.Marshal(overlay)
	check(t, err)
	overlayPath := filepath.Join(t.TempDir(), "overlay.json")
	check(t, os.WriteFile(overlayPath, data, 0o666))
	// Optimizing would take most of the time.
	build := exec.CommandContext(t.Context(), "go", append([]string{"build", "-gcflags=-N -l -dwarf=false", "-overlay", overlayPath}, packages...)...)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
}
