package ogen

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/txtar"
)

var update = flag.Bool("update", false, "record the golden cases again")

// tools returns the paths of the two generators, which the go command keeps built.
var tools = sync.OnceValues(func() (map[string]string, error) {
	paths := make(map[string]string)
	for _, name := range []string{"ogen", "idemgen"} {
		path, err := exec.Command("go", "tool", "-n", name).Output()
		if err != nil {
			return nil, fmt.Errorf("building %s: %w", name, err)
		}
		paths[name] = strings.TrimSpace(string(path))
	}
	return paths, nil
})

// run runs a generator or another program in dir, and returns all that it printed.
func run(t *testing.T, dir, program string, args ...string) (string, error) {
	t.Helper()
	if testing.Short() {
		t.Skip("builds the generators from source")
	}
	paths, err := tools()
	check(t, err)
	if path, ok := paths[program]; ok {
		program = path
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func mustRun(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	if out, err := run(t, dir, program, args...); err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return content
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, content, 0o644))
}

// newModule returns the folder of an empty module that requires what this one does.
func newModule(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		writeFile(t, filepath.Join(dir, name), readFile(t, filepath.Join("..", name)))
	}
	checkout, err := filepath.Abs("../../..")
	check(t, err)
	mustRun(t, dir, "go", "mod", "edit", "-module=example.com/golden", "-replace=github.com/idemgen/idemgen="+checkout)
	return dir
}

func TestGeneratedCodeIsCurrent(t *testing.T) {
	t.Parallel()
	mustRun(t, "api", "idemgen", "-check", "openapi.yaml")
}

// Each archive of testdata is a case. Its comment has the commands, among lines that
// start with #. The file "transcript" has what idemgen prints, and the functions of
// the Go file after each run that succeeds. The other files are the input.
// What the cases leave is compiled, and the tests among their files are run.
func TestGolden(t *testing.T) {
	t.Parallel()
	cases, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(cases) == 0 {
		t.Fatalf("no golden cases: %v", err)
	}
	module := newModule(t)
	for _, path := range cases {
		name := strings.TrimSuffix(filepath.Base(path), ".txtar")
		t.Run(name, func(t *testing.T) {
			archive, dir := txtar.Parse(readFile(t, path)), filepath.Join(module, name)
			inputs, want := archive.Files[:len(archive.Files)-1], &archive.Files[len(archive.Files)-1]
			for _, file := range inputs {
				writeFile(t, filepath.Join(dir, file.Name), file.Data)
			}
			if got := transcript(t, dir, string(archive.Comment)); *update {
				want.Data = got
				writeFile(t, path, txtar.Format(archive))
			} else if !bytes.Equal(got, want.Data) {
				t.Errorf("the transcript differs; if that is right, run go test ./ogen -run Golden -update\n%s", got)
			}
			if strings.HasPrefix(name, "error-") {
				check(t, os.RemoveAll(dir))
			}
		})
	}
	mustRun(t, module, "go", "test", "./...")
}

func transcript(t *testing.T, dir, commands string) (text []byte) {
	for line := range strings.Lines(commands) {
		words := strings.Fields(line)
		switch {
		case len(words) == 0 || words[0] == "#":
			continue
		case words[0] != "idemgen":
			mustRun(t, dir, words[0], words[1:]...)
			continue
		}
		out, err := run(t, dir, "idemgen", append([]string{"-generate", "code"}, words[1:]...)...)
		if text = fmt.Appendf(text, "$ %s%s", line, out); err != nil {
			text = fmt.Appendln(text, err)
			continue
		}
		for line := range bytes.Lines(readFile(t, filepath.Join(dir, "idempotency.gen.go"))) {
			if bytes.HasPrefix(line, []byte("func NewIdempotent")) || bytes.HasPrefix(line, []byte("func Idempotent")) {
				text = fmt.Appendf(text, "  %s\n", bytes.TrimSuffix(line, []byte(" {\n")))
			}
		}
	}
	return text
}
