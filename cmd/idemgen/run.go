package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/idemgen/idemgen/generator"
	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/internal/keyword"
	"github.com/idemgen/idemgen/internal/version"
	"github.com/idemgen/idemgen/openapi"
)

const (
	exitDone  = 0
	exitCheck = 1
	exitError = 2
)

// errStale ends a -check that has printed its diffs.
var errStale = errors.New("idemgen: the files above are out of date; run go generate, or this command without -check, and commit the result")

const inPlaceNotice = "on a document rewritten by -w, oapi-codegen's own command adds the key header to the handlers' params; run it through -oapi-config instead"

// run is the whole command, and returns its exit status.
func run(args []string, stdout, stderr io.Writer) int {
	c, err := parseCommand(args)
	if err == nil {
		err = c.run(stdout, stderr)
	}
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, flag.ErrHelp):
		printUsage(stdout)
		return exitDone
	}
	fmt.Fprintln(stderr, err)
	if errors.Is(err, errStale) || errors.Is(err, errUnguarded) {
		return exitCheck
	}
	return exitError
}

func (c *command) run(stdout, stderr io.Writer) error {
	if c.version {
		_, err := fmt.Fprintln(stdout, "idemgen", version.String())
		return err
	}
	var read readLog
	doc, err := openapi.Load(c.document, read.open)
	if err != nil {
		if c.code && !c.list {
			err = errors.Join(err, c.options.Validate())
		}
		return err
	}
	warn(stderr, doc.Warnings)
	var undecidedErr error
	if c.exhaustive {
		undecidedErr = undecided(doc)
	}
	if c.list {
		return errors.Join(list(stdout, doc), undecidedErr)
	}

	outputs, err := c.outputs(doc, stderr)
	changes, planErr := plan(outputs, c.inputs())
	if err := errors.Join(undecidedErr, err, planErr); err != nil {
		return err
	}
	if !c.check {
		if err := read.checkUnchanged(changes); err != nil {
			return err
		}
		return write(changes, os.Rename)
	}
	for _, change := range changes {
		if _, err := stdout.Write(change.diff()); err != nil {
			return err
		}
	}
	if len(changes) > 0 {
		return errStale
	}
	return c.checkProgram(outputs, stderr)
}

// outputs returns the files that the command is to write. Beside an error it
// returns those that it could make, so that their faults are reported too.
func (c *command) outputs(doc *openapi.Document, stderr io.Writer) ([]output, error) {
	var (
		published []openapi.File
		specErr   error
		spec      sync.WaitGroup
	)
	if c.spec {
		spec.Go(func() {
			if c.inPlace {
				published, specErr = doc.Rewrite()
			} else {
				published, specErr = doc.Publish(markFolder(c.specOut))
			}
		})
	}
	var (
		outputs []output
		codeErr error
	)
	if c.code {
		var result *generator.Result
		if result, codeErr = generator.Generate(doc, c.options); codeErr == nil {
			warn(stderr, result.Warnings)
			if result.Notice != "" {
				fmt.Fprintln(stderr, "idemgen: notice:", result.Notice)
			} else if c.inPlace && c.options.OapiConfig == "" && c.options.Router == "" {
				fmt.Fprintln(stderr, "idemgen: notice:", inPlaceNotice)
			}
			for _, f := range result.Files {
				outputs = append(outputs, output{path: f.Path, content: f.Data, isGo: true})
			}
		}
	}
	spec.Wait()
	for _, f := range published {
		outputs = append(outputs, output{path: f.Path, content: f.Data})
	}
	return outputs, errors.Join(specErr, codeErr)
}

// markFolder ends path with a slash if it is a folder, so that a document of
// one file is published inside it.
func markFolder(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return path + "/"
	}
	return path
}

// inputs returns the files named on the command line that must stay as they are.
func (c *command) inputs() []string {
	var paths []string
	if !c.inPlace {
		paths = append(paths, c.document)
	}
	if c.options.OapiConfig != "" {
		paths = append(paths, c.options.OapiConfig)
	}
	return paths
}

func warn(w io.Writer, warnings []openapi.Diagnostic) {
	for _, d := range warnings {
		fmt.Fprintf(w, "%s: warning: %s\n", d.Position, d.Message)
	}
}

// undecided returns an error for each POST and PATCH that no annotation covers.
// The other unsafe methods are idempotent by their definition, unless they ask for a key.
func undecided(doc *openapi.Document) error {
	var errs []error
	for _, op := range doc.Operations {
		if !op.Annotated && (op.Method == http.MethodPost || op.Method == http.MethodPatch || op.UnguardedHeader != "") {
			errs = append(errs, diagnostic.Error(op.Position, "%s %s has no annotation, and -exhaustive asks for a decision; write %s: true to guard it, or %[3]s: false", op.Method, op.Path, keyword.Annotation))
		}
	}
	return diagnostic.Join(errs...)
}

// list prints one line for each unsafe operation: its route, id and policy.
func list(w io.Writer, doc *openapi.Document) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, op := range doc.Operations {
		policy := "not guarded"
		if op.Policy != nil {
			policy = cell(op.Policy.String())
		} else if op.Annotated {
			policy += " (" + keyword.Annotation + ": false)"
		}
		fmt.Fprintf(table, "%s %s\t%s\t%s\n", cell(op.Method), cell(op.Path), cell(cmp.Or(op.ID, "-")), policy)
	}
	return table.Flush()
}

// cell quotes text that would break a line of the list or act on a terminal.
func cell(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
