package testserver

import (
	"os"
	"path/filepath"
	"testing"
)

func TestDataIsInstalledOnceForEachBuildAndOptions(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	program := filepath.Join(t.TempDir(), "server")
	must(t, os.WriteFile(program, []byte("1"), 0o600))
	want := func(option, installs, holds string) {
		t.Helper()
		file := filepath.Join(t.TempDir(), "data")
		must(t, fill(filepath.Dir(file), program, []string{option}, func() error { return os.WriteFile(file, []byte(installs), 0o600) }))
		if got, err := os.ReadFile(file); string(got) != holds {
			t.Errorf("the directory holds %q, %v; want %q", got, err, holds)
		}
		must(t, os.WriteFile(file, []byte("changed by its server"), 0o600))
	}
	want("a", "first", "first")
	want("a", "second", "first")
	want("b", "third", "third")
	must(t, os.WriteFile(program, []byte("1.1"), 0o600))
	want("a", "fourth", "fourth")
}
