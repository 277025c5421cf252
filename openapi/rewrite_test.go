package openapi_test

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

var update = flag.Bool("update", false, "record the want/ files of testdata/documents and testdata/errors")

// These tests make little but garbage, and collecting it took a sixth of their time.
func TestMain(m *testing.M) {
	debug.SetGCPercent(400)
	m.Run()
}

// archives runs a test for each txtar file in a folder of testdata.
func archives(t *testing.T, dir string, test func(t *testing.T, path string)) {
	for _, path := range archivePaths(t, dir) {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) { test(t, path) })
	}
}

func archivePaths(t tester, dir string) []string {
	paths, _ := filepath.Glob(filepath.Join("testdata", dir, "*.txtar"))
	if len(paths) == 0 {
		t.Fatalf("no archives in testdata/%s", dir)
	}
	return paths
}

// record replaces the want/ files of an archive.
func record(t *testing.T, path string, want folder) {
	a, err := txtar.ParseFile(path)
	if err != nil {
		t.Fatal(err)
	}
	a.Files = slices.DeleteFunc(a.Files, func(f txtar.File) bool { return strings.HasPrefix(f.Name, "want/") })
	for _, name := range slices.Sorted(maps.Keys(want)) {
		a.Files = append(a.Files, txtar.File{Name: "want/" + name, Data: []byte(want[name])})
	}
	if err := os.WriteFile(path, txtar.Format(a), 0o666); err != nil {
		t.Fatal(err)
	}
}

func TestEachKindOfDocumentIsRewrittenAsRecorded(t *testing.T) {
	archives(t, "documents", func(t *testing.T, path string) {
		input, want, root := archive(t, path)
		changed := input.rewrite(t, root)
		maps.DeleteFunc(changed, func(name, text string) bool { return input[name] == text })
		if *update {
			record(t, path, changed)
			return
		}
		changed.mustEqual(t, want, "the result")
	})
}

func TestEachKindOfDocumentKeepsItsForm(t *testing.T) {
	t.Parallel()
	archives(t, "documents", func(t *testing.T, path string) {
		input, _, root := archive(t, path)
		holdPublished(t, input, root)
		clean := holdProperties(t, input, root, forms[0])
		for _, form := range forms[1:] {
			t.Run(form.name, func(t *testing.T) {
				result := holdProperties(t, input, root, form)
				// Without a final newline, additions go before a block scalar that ends the file.
				if !strings.Contains(path, "block-scalars") || !strings.Contains(form.name, "no final newline") {
					result.mustEqual(t, clean.each(form.change), "compared with the clean file's result")
				}
			})
		}
	})
}

func TestEachKindOfDocumentIsPublishedInFull(t *testing.T) {
	t.Parallel()
	archives(t, "documents", func(t *testing.T, path string) {
		input, _, root := archive(t, path)
		if strings.Contains(input[root], "x-idempotent-defaults") {
			return
		}
		full := inFull(input, root)
		result := holdProperties(t, full, root, forms[0])
		holdPublished(t, full, root)

		minimal := func(files folder) folder { return files.replace(t, "full", "minimal").rewrite(t, root) }
		minimal(result).mustEqual(t, minimal(full), "going back to minimal")
	})
}

// The files under testdata/v1 to v4 are marks of those formats. They are never recorded again.
func TestDocumentsRewrittenInEachFormatKeepUndoing(t *testing.T) {
	for _, format := range []string{"v1", "v2", "v3", "v4"} {
		archives(t, format, func(t *testing.T, path string) {
			rewritten, original, root := archive(t, path)
			rewritten.replace(t, "x-idempotent", "x-formerly").rewrite(t, root).mustEqual(t, original.replace(t, "x-idempotent", "x-formerly"), "undoing")

			// A copy passes for unedited only if its sum is still computed as it was.
			rewritten.replace(t, " # source", " again").load(t, root)
		})
	}
}

func TestRareSyntaxIsRewrittenToo(t *testing.T) {
	const head = "openapi: 3.1.0\nx-idempotent: true\n"
	const post = head + "paths:\n  /a:\n    post:\n"
	for name, text := range map[string]string{
		"explicit keys":                 head + "paths:\n  ? /a\n  : ? post\n    : ? responses\n      : ? 200\n        : description: x\n",
		"tags":                          head + "paths:\n  /a:\n    post: !!map\n      parameters: !!seq\n        - !!map {name: a, in: query}\n      responses: &r !!map\n        !!str 200: {description: x}\n",
		"an anchored key and its alias": head + "paths:\n  /a:\n    post: &o\n      &k responses:\n        200: {description: x}\n    put:\n      *k : {}\n",
		"a dash alone on its line":      post + "      parameters:\n      -\n        name: a\n        in: query\n      responses:\n        200:\n",
		"an indentation indicator and a tagged null": post + "      parameters:\n        - # c\n          name: a\n          in: query\n          description: |2\n              x\n             \n      responses: !!null\n",
		"values left out in flow style":              head + "paths:\n  /a:\n    post: {summary: , parameters: , responses: {200: }}\n",
		"a key without a colon":                      head + "paths:\n  /a:\n    post: {responses: {200}}\n",
		"an indented root":                           "  openapi: 3.1.0\n  x-idempotent: true\n  paths:\n    /a:\n      post:\n        summary: x\n",
		"a directive and an empty second document":   "%YAML 1.1\n--- # c\n" + post + "      summary: x\n---\n",
		"a YAML 1.2 directive":                       "%YAML 1.2\n--- # c\n" + post + "      summary: x\n",
		"an empty block scalar":                      post + "      description: |\n",
		"a block scalar of blank lines":              post + "      description: |+\n\n\n",
		"blank lines of several lengths":             post + "      description: >\n        a\n        \n          \n      \n",
		"blanks after the last line":                 post + "      description: |\n        a\n    ",
		"blanks that count after the last line":      post + "      description: |\n        a\n          ",
		"kept lines and blanks at the end":           post + "      description: |+\n        a\n\n  ",
		"an escaped line break and tabs":             post + "      description: \"a\\\n        b\"\t# c\n\t\n",
		"mixed line ends":                            head + "paths:\r\n  /a:\n    post:\r\n      summary: x\n      responses:\r\n        200: {}",
		"an alias on a line of its own":              head + "x-p: &p []\npaths:\n  /a:\n    post:\n      parameters:\n        # c\n        *p # d\n      responses:\n        {}\n",
		"U+0085 in a plain scalar":                   post + "      description: a\u0085        b\n",
		"U+2028 in a block scalar":                   post + "      description: |\n        a\u2028        b\n",
		"empty items":                                post + "      tags:\n      -\n      - \n",
		"an anchored null":                           post + "      parameters: &n\n    put:\n      parameters: *n\n    get:\n      parameters: *n\n",
		"a merged mapping written in place":          post + "      <<: &b\n        responses:\n          200: {description: x}\n    get: {<<: *b}\n",
		"a flow root with leading commas":            "{ openapi: 3.1.0, x-idempotent: true,\n  paths: {/a: {post: {responses: {200: {description: x}\n  , 500: {}}}}}}\n",
		"JSON after a comment":                       "# c\n{\n  \"openapi\": \"3.1.0\",\n  \"x-idempotent\": true,\n  \"paths\": {\n    \"/a\": {\n      \"post\": {\n        \"responses\": {\n        }\n      }\n    }\n  }\n}\n",
		"JSON with leading commas":                   "{ \"openapi\" : \"3.1.0\"\n, \"x-idempotent\" : true\n, \"paths\" : {\"/a\": {\"post\": {\"responses\":\n{\"200\":{}}}}}\n}",
		"the non-specific tag":                       post + "      summary: ! 12\n      x: ! \n",
		"a copy of every kind of scalar":             post + "      responses: {default: {content: {a/b: {example: [2001-01-01, 2001-01-01T10:00:00Z, .inf, 0o7, ~, !x y, !!binary aGk=, {'<<': 1, 1.0: a, ~: b, true: c}, -a, \"\\t\", [[a]]]}}}}\n",
	} {
		t.Run(name, func(t *testing.T) { holdProperties(t, folder{root: text}, root, forms[0]) })
	}
}
