package openapi_test

import (
	"encoding/csv"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// A corpusDocument is a public document, with every unsafe operation annotated.
type corpusDocument struct {
	root   string
	files  folder
	unsafe int
}

var versionKey = regexp.MustCompile(`(?m)^(openapi|swagger):|"openapi" *: *"3|"swagger" *: *"2`)

func (d corpusDocument) isSwagger() bool {
	return strings.Contains(versionKey.FindString(d.files[d.root]), "swagger")
}

// inFull returns a document, which has no defaults, with publish: full.
func inFull(files folder, root string) folder {
	text := files[root]
	at, defaults := versionKey.FindStringIndex(text)[0], "x-idempotent-defaults: {publish: full}\n"
	if text[at] == '"' {
		defaults = `"x-idempotent-defaults": {"publish": "full"}, `
	}
	files = maps.Clone(files)
	files[root] = text[:at] + defaults + text[at:]
	return files
}

// corpus returns the documents that a SOURCES.tsv lists in the folder IDEMGEN_CORPUS, or in its folder swagger2.
func corpus(t testing.TB) []corpusDocument {
	if os.Getenv("IDEMGEN_CORPUS") == "" {
		t.Skip("IDEMGEN_CORPUS does not name a folder of public documents")
	}
	if testing.Short() {
		t.Skip("reads megabytes of documents")
	}
	dir := os.Getenv("IDEMGEN_CORPUS")
	return append(listedIn(t, os.DirFS(dir)), listedIn(t, os.DirFS(path.Join(dir, "swagger2")))...)
}

func listedIn(t testing.TB, dir fs.FS) (documents []corpusDocument) {
	read := func(name string) string {
		data, err := fs.ReadFile(dir, name)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	table := csv.NewReader(strings.NewReader(read("SOURCES.tsv")))
	table.Comma = '\t'
	rows, err := table.ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	const fileColumn, unsafeColumn = 0, 6
	for _, row := range rows[1:] {
		d := corpusDocument{root: row[fileColumn], files: folder{}}
		d.unsafe, _ = strconv.Atoi(row[unsafeColumn])
		if own := path.Dir(d.root); own != "." {
			err = fs.WalkDir(dir, own, func(name string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					d.files[name] = read(name)
				}
				return err
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		text := read(d.root)
		at, annotation := versionKey.FindStringIndex(text)[0], "x-idempotent: true\n"
		if text[at] == '"' {
			annotation = `"x-idempotent": true, `
		}
		d.files[d.root] = text[:at] + annotation + text[at:]
		documents = append(documents, d)
	}
	return documents
}

func TestCorpus(t *testing.T) {
	t.Parallel()
	for _, d := range corpus(t) {
		t.Run(d.root, func(t *testing.T) {
			t.Parallel()
			guarded := 0
			for _, op := range d.files.load(t, d.root).Operations {
				if op.Policy != nil {
					guarded++
				}
			}
			if guarded != d.unsafe {
				t.Errorf("%d operations are guarded, want %d", guarded, d.unsafe)
			}
			holdProperties(t, d.files, d.root, forms[0])
			if len(d.files) > 1 {
				holdPublished(t, d.files, d.root)
			}
			full := inFull(d.files, d.root)
			holdProperties(t, full, d.root, forms[0])
			if len(d.files) > 1 {
				holdPublished(t, full, d.root)
			}
		})
	}
}
