package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// checkout is the root of this module.
var checkout, _ = filepath.Abs("../..")

const oapiCodegenCommand = "github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen"

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"idemgen": main})
}

// idemgenPath returns the command to test. It is this test binary, which
// TestMain has put on the PATH, unless the race detector would make each of its
// many runs five times slower.
func idemgenPath(t testing.TB) string {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return build(t, "./cmd/idemgen")
	}
	path, err := exec.LookPath("idemgen")
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// This is where the race detector sees code and document made side by side,
// each reading files that the other reads too.
func TestCodeAndDocumentAreMadeSideBySide(t *testing.T) {
	dir := t.TempDir()
	readTree(t, filepath.Join(checkout, "testdata", "golden", "several-files")).write(t, dir)
	t.Chdir(dir)
	for _, flags := range [][]string{nil, {"-w"}, {"-w", "-check"}} {
		var printed bytes.Buffer
		if status := run(append(flags, "-oapi-config", "oapi.yaml", "spec/openapi.yaml"), &printed, &printed); status != exitDone {
			t.Errorf("%v: exit status %d\n%s", flags, status, &printed)
		}
	}
}

// transcript runs the command in dir, and returns what it printed on both
// streams, followed by its exit status if that is not 0.
func transcript(t testing.TB, idemgen, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command(idemgen, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	if status := cmd.ProcessState.ExitCode(); status != 0 {
		out = fmt.Appendf(out, "exit status %d\n", status)
	}
	return string(out)
}

// mustRun runs a program in dir, and fails the test unless it succeeds.
func mustRun(t testing.TB, dir, program string, args ...string) *os.ProcessState {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", filepath.Base(program), strings.Join(args, " "), err, out)
	}
	return cmd.ProcessState
}

// build builds a command once, without the race detector.
func build(t testing.TB, command string) string {
	t.Helper()
	skipIfShort(t)
	// TestMain removes the folder that it has put on the PATH.
	self, err := exec.LookPath("idemgen")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(filepath.Dir(self), "built", filepath.Base(command))
	building.Lock()
	defer building.Unlock()
	if _, err := os.Stat(path); err != nil {
		mustRun(t, checkout, "go", "build", "-ldflags=-w", "-o", path, command)
	}
	return path
}

var building sync.Mutex

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("compiles a program")
	}
}

// newModule returns the folder of an empty module, example.com/golden, that
// requires this checkout and all that it requires.
func newModule(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		writeFile(t, filepath.Join(dir, name), readFile(t, filepath.Join(checkout, name)))
	}
	mustRun(t, dir, "go", "mod", "edit", "-module=example.com/golden",
		"-require=github.com/idemgen/idemgen@v0.0.0", "-replace=github.com/idemgen/idemgen="+checkout)
	return dir
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func writeFile(t testing.TB, path string, content []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o666); err != nil {
		t.Fatal(err)
	}
}

// A tree is the files below a folder, by their slash-separated paths.
type tree map[string][]byte

func readTree(t testing.TB, dir string) tree {
	t.Helper()
	files := make(tree)
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = readFile(t, filepath.Join(dir, path))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func (files tree) write(t testing.TB, dir string) {
	t.Helper()
	for path, content := range files {
		writeFile(t, filepath.Join(dir, path), content)
	}
}

// since returns the files that are new or changed.
func (files tree) since(before tree) tree {
	changed := make(tree)
	for path, content := range files {
		if old, ok := before[path]; !ok || !bytes.Equal(old, content) {
			changed[path] = content
		}
	}
	return changed
}
