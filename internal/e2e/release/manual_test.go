package release

import (
	"bytes"
	"fmt"
	"go/build"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Each Go block of the manual follows a line <!-- from: path/to/file.go -->, and
// its lines stand in that file, one after another but for indentation. A line
// "// ..." skips any lines. Each relative link leads to a file, and to a heading
// if it names one.
func TestManualQuotesCompiledCodeAndItsLinksResolve(t *testing.T) {
	faults, pages := checkManual(t, os.DirFS(root))
	if pages == 0 {
		t.Fatal("found no page of the manual")
	}
	for _, fault := range faults {
		t.Error(fault)
	}
}

func TestManualCheckFindsFaults(t *testing.T) {
	const source = "package a\n\nfunc f() {\n\tone()\n\ttwo()\n\tone()\n\tthree()\n}\n"
	block := func(from, code string) string { return "<!-- from: " + from + " -->\n```go\n" + code + "\n```\n" }
	for _, test := range []struct{ page, want string }{
		{block("a/a.go", "one()\nthree()"), ""},
		{block("a/a.go", "func f() {\n\t// ...\n\ttwo()\n\t// ...\n}"), ""},
		{block("a/a.go", "two()\nthree()"), "README.md:3: a/a.go does not have these lines"},
		{block("a/a.go", "three()\n// ...\ntwo()"), "does not have these lines"},
		{block("a/a.go", "// ..."), "quotes nothing"},
		{block("a/gone.go", "one()"), "a/gone.go is not"},
		{block("a/ignored.go", "one()"), "a/ignored.go is not"},
		{block("a/testdata/a.go", "one()"), "a/testdata/a.go is not"},
		{"- item\n\n  ~~~golang\n  one()\n  ~~~\n", "README.md:4: put <!-- from"},
		{"[a](a/a.go#L3) [b](docs/b.md#the-retry_policy--more-1) [c](https://example.com/gone) `[d](gone)`", ""},
		{"| a |\n| - |\n| [b](docs/gone.md) |", "docs/gone.md leads to no file"},
		{"[b][ref]\n\n[ref]: docs/b.md#gone", "docs/b.md#gone leads to no heading"},
		{"# Here\n[a](#here) [b](#there)", "#there leads to no heading"},
	} {
		faults, _ := checkManual(t, fstest.MapFS{
			"README.md":       {Data: []byte(test.page)},
			"docs/b.md":       {Data: []byte(strings.Repeat("## The `Retry_policy` & more\n[up](../README.md)\n", 2))},
			"a/a.go":          {Data: []byte(source)},
			"a/ignored.go":    {Data: []byte("//go:build ignore\n\n" + source)},
			"a/testdata/a.go": {Data: []byte(source)},
		})
		if got := strings.Join(faults, "\n"); len(faults) != min(len(test.want), 1) || !strings.Contains(got, test.want) {
			t.Errorf("in\n%s\nfound %q, want %q", test.page, got, test.want)
		}
	}
}

// checkManual returns the faults of every Markdown file in project, outside testdata.
func checkManual(t *testing.T, project fs.FS) (faults []string, pages int) {
	t.Helper()
	check(t, fs.WalkDir(project, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && skippedByGo(entry.Name()):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		p, err := readPage(project, name)
		if err == nil {
			faults, pages = append(faults, p.faults()...), pages+1
		}
		return err
	}))
	return faults, pages
}

func skippedByGo(folder string) bool {
	return folder == "testdata" || folder[0] == '.' || folder[0] == '_'
}

type page struct {
	project fs.FS
	name    string
	source  []byte
	nodes   []ast.Node
}

func readPage(project fs.FS, name string) (*page, error) {
	source, err := fs.ReadFile(project, name)
	if err != nil {
		return nil, err
	}
	p := &page{project: project, name: name, source: source}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	return p, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if entering {
			p.nodes = append(p.nodes, node)
		}
		return ast.WalkContinue, nil
	})
}

func (p *page) faults() (faults []string) {
	for _, node := range p.nodes {
		var fault string
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if language := strings.ToLower(string(node.Language(p.source))); language == "go" || language == "golang" {
				fault = p.snippetFault(node)
			}
		case *ast.Link:
			fault = p.linkFault(string(node.Destination))
		case *ast.Image:
			fault = p.linkFault(string(node.Destination))
		}
		if fault != "" {
			faults = append(faults, fmt.Sprintf("%s:%d: %s", p.name, p.line(node), fault))
		}
	}
	return faults
}

// line returns where the text of the block that holds node starts.
func (p *page) line(node ast.Node) int {
	for ; node != nil; node = node.Parent() {
		if node.Type() == ast.TypeBlock && node.Lines().Len() > 0 {
			return 1 + bytes.Count(p.source[:node.Lines().At(0).Start], []byte("\n"))
		}
	}
	return 1
}

var fromComment = regexp.MustCompile(`^\s*<!-- from: (\S+) -->`)

func (p *page) snippetFault(block *ast.FencedCodeBlock) string {
	var match [][]byte
	if comment, ok := block.PreviousSibling().(*ast.HTMLBlock); ok {
		match = fromComment.FindSubmatch(comment.Lines().Value(p.source))
	}
	if match == nil {
		return "put <!-- from: path/from/root.go --> before this Go block, and its lines in that file"
	}
	file := string(match[1])
	source, err := fs.ReadFile(p.project, file)
	if err != nil || !compiled(file, source) {
		return file + " is not a Go file that the tests compile"
	}
	rest, quotes := unindent(source), false
	for run := range strings.SplitSeq(strings.ReplaceAll(unindent(block.Lines().Value(p.source)), "\n// ...\n", "\n\x00\n"), "\x00") {
		if run = strings.TrimSpace(run); run == "" {
			continue
		}
		_, after, found := strings.Cut(rest, "\n"+run+"\n")
		if !found {
			return fmt.Sprintf("%s does not have these lines, in this order:\n%s", file, run)
		}
		rest, quotes = "\n"+after, true
	}
	if !quotes {
		return "this Go block quotes nothing"
	}
	return ""
}

// unindent returns each line of code between two newlines, without its indentation.
func unindent(code []byte) string {
	var out strings.Builder
	for line := range bytes.Lines(code) {
		fmt.Fprintf(&out, "\n%s", bytes.TrimSpace(line))
	}
	return out.String() + "\n"
}

// compiledTestdata holds Go files that "go test ./..." skips, but that a test builds.
var compiledTestdata = []string{"testdata/golden/", "internal/e2e/release/testdata/service/", "internal/e2e/release/testdata/older/"}

func compiled(file string, source []byte) bool {
	builtByTest := slices.ContainsFunc(compiledTestdata, func(folder string) bool { return strings.HasPrefix(file, folder) })
	if !builtByTest && slices.ContainsFunc(strings.Split(file, "/"), skippedByGo) {
		return false
	}
	context := build.Default
	context.OpenFile = func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(source)), nil }
	match, err := context.MatchFile(path.Split(file))
	return err == nil && match && path.Ext(file) == ".go"
}

func (p *page) linkFault(destination string) string {
	link, err := url.Parse(destination)
	if err != nil {
		return err.Error()
	}
	if link.Scheme != "" || link.Host != "" {
		return ""
	}
	file := p.name
	if link.Path != "" {
		file = path.Join(path.Dir(p.name), link.Path)
	}
	if _, err := fs.Stat(p.project, file); err != nil {
		return "the link " + destination + " leads to no file"
	}
	if link.Fragment == "" || path.Ext(file) != ".md" {
		return ""
	}
	if target, err := readPage(p.project, file); err != nil || !target.anchors()[link.Fragment] {
		return "the link " + destination + " leads to no heading"
	}
	return ""
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchors returns the names that GitHub gives the page's headings.
func (p *page) anchors() map[string]bool {
	anchors := make(map[string]bool)
	for _, node := range p.nodes {
		if node.Kind() != ast.KindHeading {
			continue
		}
		title := strings.ToLower(string(node.Lines().Value(p.source)))
		name := strings.ReplaceAll(notInAnchor.ReplaceAllString(title, ""), " ", "-")
		unique := name
		for n := 1; anchors[unique]; n++ {
			unique = fmt.Sprintf("%s-%d", name, n)
		}
		anchors[unique] = true
	}
	return anchors
}
