package release

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testserver"
)

// Each package of testdata/upgrade has the Go file that commit 4169ae3 generated.
func TestCodeOfAnEarlierReleaseFailsToCompileUntilItIsGeneratedAgain(t *testing.T) {
	if testing.Short() {
		t.Skip("builds idemgen and ogen from source")
	}
	t.Parallel()
	const earlier = "testdata/upgrade"
	dir := t.TempDir()
	restore := func(from, name string) {
		content, err := os.ReadFile(filepath.Join(from, name))
		check(t, err)
		writeFile(t, filepath.Join(dir, name), string(content))
	}
	check(t, os.CopyFS(dir, os.DirFS(earlier)))
	restore("..", "go.mod")
	restore("..", "go.sum")
	checkout, err := filepath.Abs(root)
	check(t, err)
	run(t, dir, nil, "go", "mod", "edit", "-module=example.com/shop", "-replace="+modulePath+"="+checkout)
	run(t, dir, nil, "go", "generate", "./...") // for the output of oapi-codegen and ogen

	for _, name := range []string{"plain", "strict", "client", "routes", "ogen", "readme"} {
		restore(earlier, filepath.Join(name, "idempotency.gen.go"))
		out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "build", "-o", os.DevNull, "./"+name).CombinedOutput()
		if err == nil || !strings.Contains(string(out), "undefined: idempotency.SupportsGeneratedV2") {
			t.Errorf("%s: the build gives %v, want it to fail at the version's constant:\n%s", name, err, out)
		}
	}
	run(t, dir, nil, "go", "generate", "./...")
	run(t, dir, nil, "go", "build", "./...")

	t.Run("the service of its README runs once it has a store", func(t *testing.T) {
		service := filepath.Join(dir, "readme")
		build := func() *exec.Cmd {
			run(t, service, nil, "go", "build", "-ldflags=-w", "-o", "payments", ".")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			t.Cleanup(cancel)
			return exec.CommandContext(ctx, filepath.Join(service, "payments"))
		}
		const store = "idempotency.NewMemoryStore(256 << 20)"
		if out, err := build().CombinedOutput(); err == nil || !strings.Contains(string(out), store) {
			t.Fatalf("without a store it gives %v, want it to fail and name %s:\n%s", err, store, out)
		}

		source, err := os.ReadFile(filepath.Join(service, "main.go"))
		check(t, err)
		writeFile(t, filepath.Join(service, "main.go"), strings.Replace(string(source), "Config{", "Config{Store: "+store+", ", 1))
		process := testserver.StartProcess(t, build(), "is listening")
		charges := "http://" + strings.Fields(process.Output())[0] + "/charges"
		first, retry := post(t, charges, "4f1c"), post(t, charges, "4f1c")
		if !strings.HasPrefix(first, "201 charge ") || retry != strings.TrimSuffix(first, "[]")+"[true]" {
			t.Errorf("got %q and then %q, want a charge and its replay", first, retry)
		}
	})
}
