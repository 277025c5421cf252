package record

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
)

// The names of keys in the store are a stored format:
//
//	idem:v1:<prefix>:<SHA-256 of some frames, in unpadded base64url>
//
// A request's key of one part has three frames. Every other has four, of which
// the first tells its kind, so no two kinds can share a key.

// RequestKey returns the store key of a request.
func RequestKey(prefix, subject, scope, key string) string {
	return storeKey(prefix, subject, scope, key)
}

// JobKey returns the store key of a job.
func JobKey(prefix, name, subject, key string) string {
	return storeKey(prefix, "job", name, subject, key)
}

// StepKey returns the store key for the result of a step of r, which stands under parent.
func (r *Record) StepKey(parent, name string) string {
	if r.Steps.Listed {
		return ListedStepKey(parent, name)
	}
	return childKey(parent, "step", string(r.Fingerprint[:]), name)
}

// ListedStepKey returns the store key for the result of a step in parent's list.
func ListedStepKey(parent, name string) string { return childKey(parent, "step", "", name) }

// EntryKey returns the store key of entry n, from 0, in the list of parent's steps.
func EntryKey(parent string, n int) string { return childKey(parent, "index", "", strconv.Itoa(n)) }

// ProbeKey returns a store key that nothing else uses.
func ProbeKey(prefix string) string { return storeKey(prefix, "probe", "", "", rand.Text()) }

func childKey(parent, kind, fingerprint, name string) string {
	prefix := parent[len(keyStart):strings.LastIndexByte(parent, ':')]
	return storeKey(prefix, kind, parent, fingerprint, name)
}

const keyStart = "idem:v1:"

func storeKey(prefix string, frames ...string) string {
	var buffer [256]byte
	b := buffer[:0]
	for _, frame := range frames {
		b = AppendFrame(b, frame)
	}
	sum := sha256.Sum256(b)
	b = append(append(append(buffer[:0], keyStart...), prefix...), ':')
	return string(base64.RawURLEncoding.AppendEncode(b, sum[:]))
}

// ID returns the identifier of a store key. Handlers send it to other services
// as their own key, so it is a stored format too.
func ID(storeKey string) string {
	sum := sha256.Sum256([]byte("id:" + storeKey))
	return hex.EncodeToString(sum[:16])
}

// AppendFrame appends text behind its length as a uvarint, so that no two
// sequences of texts give the same bytes.
func AppendFrame(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}
