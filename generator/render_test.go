package generator

import (
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/openapi"
)

// FuzzTextStaysText puts any text wherever a document's text reaches the Go
// file, which must keep its declarations and hold that text in its strings.
func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{
		"plain", "*/ `a` \"b\" \\", "\nfunc init() {}\n", "\r\x00\xff\uFEFF\u2028", "{{.}} %s",
		strings.Repeat("x", 80) + " +build ignore", strings.Repeat("x", 80) + " \n//go:build ignore",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		policy := &openapi.Policy{TTL: time.Hour, Replay: "final", Fingerprint: "content", Headers: []string{"h" + text}}
		doc := &openapi.Document{
			Operations: []openapi.Operation{{Method: "POST", Path: "/" + text, ID: text, Summary: text, Policy: policy}},
			Settings:   openapi.Settings{Header: "k" + text, ReplayHeader: "r" + text},
		}
		result, err := Generate(doc, Options{Output: "absent/guard.go", Package: "api"})
		if err != nil {
			t.Fatal(err)
		}
		code := result.Files[0].Data
		file, err := parser.ParseFile(token.NewFileSet(), "", code, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		// The imports, the version check, the type, its constructor, two methods and the policies.
		if len(file.Decls) != 7 || buildLine(file) != nil {
			t.Errorf("the text became code:\n%s", code)
		}
		var literals []string
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok {
				value, _ := strconv.Unquote(literal.Value)
				literals = append(literals, value)
			}
		}
		for _, prefix := range []string{"POST /", "h", "k", "r"} {
			if !slices.Contains(literals, prefix+text) {
				t.Errorf("no string is %q:\n%s", prefix+text, code)
			}
		}
	})
}

func TestDurationIsWrittenInItsLargestWholeUnit(t *testing.T) {
	for d, want := range map[time.Duration]string{
		365 * 24 * time.Hour:    "8760 * time.Hour",
		90 * time.Minute:        "90 * time.Minute",
		61 * time.Second:        "61 * time.Second",
		1500 * time.Millisecond: "1500 * time.Millisecond",
	} {
		if got := durationExpr(d); got != want {
			t.Errorf("%v: got %s, want %s", d, got, want)
		}
	}
}

func TestPackageNameOfAnImportPath(t *testing.T) {
	for path, want := range map[string]string{
		"net/http": "http", "github.com/labstack/echo/v4": "echo", "gopkg.in/yaml.v3": "yaml", "example.com/go-money": "money",
	} {
		if got := packageName(path); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}
