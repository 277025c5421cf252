package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// A keyReport is what list and show print under -json.
type keyReport struct {
	ID        string                     `json:"id"`
	State     string                     `json:"state"`
	Status    int                        `json:"status,omitzero"`
	Operation string                     `json:"operation,omitzero"`
	Attempts  int                        `json:"attempts,omitzero"`
	Began     time.Time                  `json:"began,omitzero"`
	Expires   time.Time                  `json:"expires"`
	Steps     []string                   `json:"steps,omitempty"`
	InDoubt   []string                   `json:"inDoubt,omitempty"`
	Results   map[string]json.RawMessage `json:"results,omitempty"`
}

// A changeReport is what erase and forget print under -json.
type changeReport struct {
	ID    string `json:"id"`
	Was   string `json:"was"`
	State string `json:"state"`
}

// A checkReport is what check prints under -json.
type checkReport struct {
	OK bool `json:"ok"`
}

func newKeyReport(info idempotency.KeyInfo) keyReport {
	return keyReport{
		ID: info.ID, State: info.State.String(), Status: info.Status, Operation: info.Operation, Attempts: info.Attempts,
		Began: info.Began.UTC(), Expires: time.Now().Add(info.Expires).UTC().Truncate(time.Second),
		Steps: info.Steps, InDoubt: info.InDoubt, Results: info.Results,
	}
}

// print writes text or, under -json, report.
func (c *command) print(text string, report any) error {
	if c.json {
		line, err := json.Marshal(report)
		if err != nil {
			return err
		}
		text = printable(string(line)) + "\n"
	}
	_, err := io.WriteString(c.stdout, text)
	return err
}

// The columns have fixed widths, since a row is printed before the next is known.
const rowFormat = "%-32s  %-10s  %-8v  %-20s  %-10v  %-24s  %s\n"

var heading = fmt.Sprintf(rowFormat, "ID", "STATE", "ATTEMPTS", "BEGAN", "EXPIRES IN", "OPERATION", "IN DOUBT")

func row(info idempotency.KeyInfo) string {
	return fmt.Sprintf(rowFormat, info.ID, info.State, info.Attempts, timestamp(info.Began), seconds(info.Expires),
		printable(cmp.Or(info.Operation, "-")), names(info.InDoubt))
}

var meanings = map[idempotency.KeyState]string{
	idempotency.KeyInFlight:   "an attempt holds it, and a retry is told to wait",
	idempotency.KeyStored:     "it has finished, and a retry gets the replay",
	idempotency.KeySpent:      "it may have had its effect, and a retry neither runs nor gets a replay",
	idempotency.KeyUnfinished: "an attempt failed or died, and a retry resumes it",
}

// story returns all that is known of a key.
func story(info idempotency.KeyInfo) string {
	var b strings.Builder
	line := func(name, value string) { fmt.Fprintf(&b, "%-10s  %s\n", name, printable(value)) }
	line("id", info.ID)
	line("state", info.State.String()+": "+meanings[info.State])
	if info.Status != 0 {
		line("status", strconv.Itoa(info.Status))
	}
	if info.Attempts > 0 {
		line("operation", cmp.Or(info.Operation, "-"))
		line("attempts", strconv.Itoa(info.Attempts))
		line("began", fmt.Sprintf("%s (%v ago)", timestamp(info.Began), seconds(time.Since(info.Began))))
	}
	end, doubt := "expires", "in doubt: it was started and left no result, so its effect may have happened"
	if info.State == idempotency.KeyInFlight {
		end, doubt = "lease ends", "in doubt: it was started and has no result yet"
	}
	line(end, fmt.Sprintf("%s (in %v)", timestamp(time.Now().Add(info.Expires)), seconds(info.Expires)))
	if len(info.Steps)+len(info.InDoubt) > 0 {
		table := tabwriter.NewWriter(&b, 12, 0, 2, ' ', 0)
		rows := "\nSTEP\tRESULT\n"
		for _, step := range info.Steps {
			rows += printable(step) + "\t" + printable(string(info.Results[step])) + "\n"
		}
		for _, step := range info.InDoubt {
			rows += printable(step) + "\t" + doubt + "\n"
		}
		_, _ = io.WriteString(table, rows)
		_ = table.Flush()
	}
	return b.String()
}

// consequences says what would run again if a key were forgotten.
func consequences(info idempotency.KeyInfo) string {
	text := fmt.Sprintf("%s is %v: %s.\nOnce it is forgotten, its next use runs %s again from the start.\n",
		info.ID, info.State, meanings[info.State], printable(cmp.Or(info.Operation, "the request or job")))
	if len(info.Steps) > 0 {
		text += "These steps have had their effect, and would run again: " + names(info.Steps) + "\n"
	}
	if len(info.InDoubt) > 0 {
		text += "These steps may have had their effect, and would run again: " + names(info.InDoubt) + "\n"
	}
	return text + "For an erasure request use erase, after which nothing runs again.\n"
}

func names(steps []string) string { return cmp.Or(printable(strings.Join(steps, ", ")), "-") }

func seconds(d time.Duration) time.Duration { return d.Round(time.Second) }

func timestamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

// printable escapes each character that could steer a terminal or hide text, as JSON does.
// So compact JSON keeps its value.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

var (
	userInfo       = regexp.MustCompile(`://\S*@`)
	passwordOption = regexp.MustCompile(`(?i)(password=)([^&\s]+)`)
)

// hidePasswords removes from message the passwords of the store's address, and of any URL.
func hidePasswords(message, address string) string {
	passwords := []string{os.Getenv("PGPASSWORD")}
	if u, err := url.Parse(address); err == nil {
		password, _ := u.User.Password()
		passwords = append(passwords, password)
	}
	for _, match := range passwordOption.FindAllStringSubmatch(address, -1) {
		decoded, _ := url.QueryUnescape(match[2])
		passwords = append(passwords, match[2], decoded)
	}
	slices.SortFunc(passwords, func(a, b string) int { return len(b) - len(a) })
	for _, password := range passwords {
		if password != "" {
			message = strings.ReplaceAll(message, password, "xxxxx")
		}
	}
	message = userInfo.ReplaceAllStringFunc(message, func(found string) string {
		if found == "://USER:PASSWORD@" { // the form that an error recommends
			return found
		}
		return "://xxxxx@"
	})
	return passwordOption.ReplaceAllString(message, "${1}xxxxx")
}
