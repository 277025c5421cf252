package main

import (
	"errors"
	"fmt"
	"io"
)

// errUnguarded ends a -check that has printed its findings.
var errUnguarded = errors.New("idemgen: the program does not enforce what the document promises")

// checkProgram reads the module around the Go file, which is up to date. Of the
// Go outputs, only idemgen's own can guard anything.
func (c *command) checkProgram(outputs []output, stderr io.Writer) error {
	for _, out := range outputs {
		if !out.isGo {
			continue
		}
		report, err := c.readProgram(out.path, out.content)
		switch {
		case err != nil:
			return errors.Join(report.Unguarded, err)
		case report.Unguarded != nil:
			return errors.Join(report.Unguarded, errUnguarded)
		case report.Unread != "":
			fmt.Fprintln(stderr, "idemgen: notice: -check has not read the program, since", report.Unread)
		}
	}
	return nil
}
