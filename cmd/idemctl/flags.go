package main

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

const usage = `usage: idemctl -store URL -prefix NAME COMMAND [flags] [KEY]

commands:
  list        print the keys that are unfinished, or that a crash has spent
  show KEY    print a key's state, attempts, times and steps
  erase KEY   remove a key's response and results; no retry runs
  forget KEY  delete a key, for repair; its next use runs again
  check       test the store, the prefix and the encryption keys

KEY, with -- before a subject or key that starts with a dash:
  SUBJECT KEY              a request
  SUBJECT PART PART...     a request whose key has several parts, in their order
  -anonymous KEY           a request whose subject is idempotency.Anonymous
  -job NAME [SUBJECT] KEY  a job
  ID                       as list prints it

flags:
  -store URL       postgres://, mysql://, sqlite:PATH, redis[s]://,
                   redis[s]+cluster:// or redis[s]+sentinel://...?master_name=NAME
                   (or $IDEMCTL_STORE)
  -prefix NAME     the service's Config.Prefix (or $IDEMCTL_PREFIX)
  -operation OP    such as 'POST /charges'; needed under scope: operation
                   list: only this operation, or the job of this name
  -older-than 15m  list: only the keys that began at least so long ago
  -yes             forget: do not ask
  -json            print one JSON object on a line for each key
  -version         print the version

Encryption keys, in hex or base64: $IDEMCTL_ENCRYPTION_KEY, $IDEMCTL_DECRYPTION_KEYS.
The manual: go doc github.com/idemgen/idemgen/cmd/idemctl
`

// The variables that hold encryption keys.
const (
	encryptionKeyVariable  = "IDEMCTL_ENCRYPTION_KEY"
	decryptionKeysVariable = "IDEMCTL_DECRYPTION_KEYS"
)

// options are what the command line asks for.
type options struct {
	command            string
	store, prefix      string
	json, yes, version bool
	olderThan          time.Duration
	operation          string

	// A key is named by id, or else by the others.
	id, job, subject, key string
	inParts               bool // key is joined from several words
}

// commandFlags has the flags that each command takes, beside those of all.
var commandFlags = map[string][]string{
	"list":   {"operation", "older-than"},
	"show":   {"operation", "job", "anonymous"},
	"erase":  {"operation", "job", "anonymous"},
	"forget": {"operation", "job", "anonymous", "yes"},
	"check":  {},
}

// parse reads a command line. Its errors quote no argument, since a misplaced one may be a URL.
func parse(args []string) (o options, err error) {
	var anonymous bool
	var olderThan string
	flags := flag.NewFlagSet("idemctl", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.store, "store", os.Getenv("IDEMCTL_STORE"), "")
	flags.StringVar(&o.prefix, "prefix", os.Getenv("IDEMCTL_PREFIX"), "")
	flags.StringVar(&o.operation, "operation", "", "")
	flags.StringVar(&o.job, "job", "", "")
	flags.StringVar(&olderThan, "older-than", "0", "")
	flags.BoolVar(&anonymous, "anonymous", false, "")
	flags.BoolVar(&o.json, "json", false, "")
	flags.BoolVar(&o.yes, "yes", false, "")
	flags.BoolVar(&o.version, "version", false, "")

	var words, literal []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, literal = args[:i], args[i+1:]
	}
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return o, fmt.Errorf("%w; put -- before a subject or key that starts with a dash", err)
		}
		if args = flags.Args(); len(args) > 0 {
			words, args = append(words, args[0]), args[1:]
		}
	}
	if words = append(words, literal...); o.version {
		return o, nil
	}
	if len(words) > 0 {
		o.command, words = words[0], words[1:]
	}
	allowed, known := commandFlags[o.command]
	if o.command == "help" {
		return o, flag.ErrHelp
	} else if !known {
		return o, errors.New("name a command: list, show, erase, forget or check")
	}
	flags.Visit(func(f *flag.Flag) {
		if !slices.Contains(append(allowed, "store", "prefix", "json"), f.Name) {
			err = fmt.Errorf("%s does not take -%s", o.command, f.Name)
		} else if f.Value.String() == "" {
			err = fmt.Errorf("-%s is empty", f.Name)
		}
	})
	age, badAge := time.ParseDuration(olderThan)
	switch o.olderThan = age; {
	case err != nil:
		return o, err
	case badAge != nil || age < 0:
		return o, errors.New("-older-than takes a duration, such as 15m or 48h")
	case o.store == "":
		return o, errors.New("name the store with -store URL, or in IDEMCTL_STORE")
	case o.prefix == "":
		return o, errors.New("give the service's Config.Prefix with -prefix NAME, or in IDEMCTL_PREFIX")
	case o.command != "list" && o.command != "check":
		err = o.nameKey(words, anonymous)
	case len(words) > 0:
		err = fmt.Errorf("%s takes no argument", o.command)
	}
	return o, err
}

var idForm = regexp.MustCompile(`^[0-9a-fA-F]{32}$`)

// nameKey reads the words that name a key.
func (o *options) nameKey(words []string, anonymous bool) error {
	if anonymous {
		words = append([]string{idempotency.Anonymous}, words...)
	}
	switch {
	case o.job != "" && o.operation != "":
		return errors.New("a job has no operation; give -job or -operation")
	case len(words) >= 2 && words[0] == "" && o.job == "":
		return errors.New("the subject is empty; give the caller's id, or -anonymous")
	case len(words) == 2:
		o.subject, o.key = words[0], words[1]
	case len(words) > 2 && o.job == "" && !slices.Contains(words, ""):
		o.subject, o.key, o.inParts = words[0], idempotency.JoinKey(words[1:]...), true
	case len(words) == 1 && o.job != "" && !anonymous:
		o.key = words[0]
	case len(words) == 1 && o.operation == "" && idForm.MatchString(words[0]):
		o.id = words[0]
	}
	if cmp.Or(o.id, o.key) == "" {
		return fmt.Errorf("%s takes SUBJECT KEY, SUBJECT PART PART..., -anonymous KEY, -job NAME [SUBJECT] KEY, or an id of 32 digits alone; quote what has spaces", o.command)
	}
	return nil
}

// encryptionKeys returns the keys of the environment, with the one that encrypts first.
func encryptionKeys() (keys [][]byte, err error) {
	for _, name := range []string{encryptionKeyVariable, decryptionKeysVariable} {
		for _, text := range strings.Fields(strings.ReplaceAll(os.Getenv(name), ",", " ")) {
			key, err := hex.DecodeString(text)
			if err != nil {
				key, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text))
			}
			if err != nil || len(key) != 32 {
				return nil, fmt.Errorf("%s has a key that is not 32 bytes in hex or base64", name)
			}
			keys = append(keys, key)
		}
	}
	return keys, nil
}
