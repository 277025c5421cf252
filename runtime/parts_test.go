package idempotency_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

type keyParts = []idempotency.KeyPart

// mixedParts has a part in each kind of place.
var mixedParts = keyParts{{Header: "hook-id"}, {Query: "q"}, {Body: "/items/0/ok"}, {Body: "/id"}}

const mixedBody = `{"items":[{"ok":true}],"id":17}`

func mixed(hook, query, media, body string) *http.Request {
	r, _ := http.NewRequest(http.MethodPost, "http://shop.test/charges?"+query, strings.NewReader(body))
	r.Header.Set("Content-Type", media)
	for value := range strings.FieldsSeq(hook) {
		r.Header.Add("Hook-Id", value)
	}
	return r
}

// inQuery returns the places of a key's parts, and a request that has them there.
func inQuery(texts ...string) (parts keyParts, r *http.Request) {
	query := url.Values{}
	for i, text := range texts {
		parts = append(parts, idempotency.KeyPart{Query: "p" + strconv.Itoa(i)})
		query.Set(parts[i].Query, text)
	}
	return parts, httptest.NewRequest(http.MethodPost, "/charges?"+query.Encode(), nil)
}

func echoKey(w http.ResponseWriter, r *http.Request) {
	key, _ := idempotency.Key(r.Context())
	size, _ := io.Copy(io.Discard, r.Body)
	_, _ = fmt.Fprint(w, key, " ", size)
}

func TestKeysOfSeveralPartsKeepTheirStoredFormat(t *testing.T) {
	var vectors []struct {
		Name, Prefix, Subject, Scope, Text, StoreKey, ID string
		Parts                                            []string
	}
	data, _ := os.ReadFile("testdata/parts-v1/vectors.json")
	if err := json.Unmarshal(data, &vectors); err != nil || len(vectors) == 0 {
		t.Fatalf("read %d vectors: %v", len(vectors), err)
	}
	for _, v := range vectors {
		store := newFaultyStore(t)
		guard := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created).guard
		parts, r := inQuery(v.Parts...)
		policy := idempotency.Policy{Operation: "POST /charges", KeyParts: parts}
		if v.Scope != "" {
			policy.Scope = idempotency.ScopeOperation
		}
		w := httptest.NewRecorder()
		guard.Middleware(policy, func(*http.Request) string { return v.Subject })(http.HandlerFunc(echoKey)).ServeHTTP(w, r)
		stored, _, _ := store.Lookup(t.Context(), v.StoreKey)
		info, err := guard.Inspect(t.Context(), v.Subject, v.Text, "")
		if w.Body.String() != v.Text+" 0" || idempotency.JoinKey(v.Parts...) != v.Text || stored == nil || info.ID != v.ID {
			t.Errorf("%s: the handler saw %s, the store has %x, and Inspect gave %+v, %v", v.Name, w.Body, stored, info, err)
		}
	}
}

func TestNoTwoSequencesOfPartsShareAKey(t *testing.T) {
	store := newFaultyStore(t)
	for _, texts := range [][]string{
		{"a"}, {`["a","bc"]`}, {"a", "bc"}, {"ab", "c"}, {"bc", "a"}, {"a", "b", "c"}, {`a","b`, "c"}, {"a", `b","c`},
		{`a\`, "b"}, {`a\\`, "b"}, {"\n", "b"}, {`\u000a`, "b"},
	} {
		parts, r := inQuery(texts...)
		policy := idempotency.Policy{KeyParts: parts}
		if len(parts) == 1 {
			policy = idempotency.Policy{KeyQuery: parts[0].Query}
		}
		s := newService(t, idempotency.Config{Store: store}, policy, created)
		s.do(r)
		s.do(r)
		s.expect(1, "stored", "replayed")
	}
}

func TestPartsComeFromEveryPlaceAndKindOfBody(t *testing.T) {
	const multipart = "--b\r\nContent-Disposition: form-data; name=\"items[0][ok]\"\r\n\r\ntrue\r\n--b\r\nContent-Disposition: form-data; name=\"id\"\r\n\r\n17\r\n--b--\r\n"
	for _, c := range [][2]string{
		{"application/json", mixedBody},
		{"text/plain; charset=UTF-8", `{"id":"17","items":[{"ok":"true"}]}`},
		{"application/json", `{"pad":"` + strings.Repeat("x", 2<<20) + `",` + mixedBody[1:]},
		{"application/x-www-form-urlencoded", "id=17&items[0][ok]=true"},
		{"multipart/form-data; boundary=b", multipart},
	} {
		for _, mode := range []idempotency.Fingerprint{idempotency.FingerprintContent, idempotency.FingerprintNone} {
			s := newService(t, idempotency.Config{}, idempotency.Policy{KeyParts: mixedParts, Fingerprint: mode}, echoKey)
			for _, hook := range []string{"h", `"h"`} {
				r := mixed(hook, "q=x", c[0], c[1])
				r.GetBody = nil // so the body can be read only once
				if got, want := s.do(r).Body.String(), `["h","x","true","17"] `+strconv.Itoa(len(c[1])); got != want {
					t.Errorf("%s: got %s, want %s", c[0], got, want)
				}
			}
			s.expect(1, "stored", "replayed")
		}
	}
}

func TestARefusalNamesThePartThatIsMissingOrBad(t *testing.T) {
	const form = "application/x-www-form-urlencoded"
	for _, c := range []struct{ hook, query, media, body, required, optional, place string }{
		{"", "q=x", "", mixedBody, "key_missing", "unguarded", "the Hook-Id header"},
		{"h", "", "", mixedBody, "key_missing", "unguarded", "the q query parameter"},
		{"h", "", form, "id=1&items[0][ok]=true", "key_missing", "unguarded", "the q query parameter"},
		{"h", "q=x", "", `{"items":[],"id":17}`, "key_missing", "unguarded", "items.0.ok field"},
		{"h", "q=x", "", `{"items":[{"ok":false}],"id":null}`, "key_missing", "unguarded", "body's id field"},
		{"h h", "q=x", "", mixedBody, "key_invalid", "key_invalid", "the Hook-Id header"},
		{"h", "q=x&q=y", "", mixedBody, "key_invalid", "key_invalid", "the q query parameter"},
		{"h", "q=x", "", `{"items":[{"ok":1.5}],"id":17}`, "key_invalid", "key_invalid", "items.0.ok field"},
		{"h", "q=x", "", `{"items":[{"ok":true}],"id":1,"ID":2}`, "key_invalid", "key_invalid", "body's id field"},
		{"h", "q=x&id=2", form, "id=1&items[0][ok]=true", "key_invalid", "key_invalid", "body's id field"},
		{"h", "", form, "q=x&id=1&items[0][ok]=true", "key_missing", "key_invalid", "the q query parameter"},
	} {
		for required, outcome := range map[bool]string{true: c.required, false: c.optional} {
			s := newService(t, idempotency.Config{}, idempotency.Policy{KeyParts: mixedParts, Required: required}, echoKey)
			want, runs := c.place, int32(0)
			if outcome == "unguarded" {
				want, runs = " "+strconv.Itoa(len(c.body)), 1
			}
			if got := s.do(mixed(c.hook, c.query, c.media, c.body)).Body.String(); !strings.Contains(got, want) {
				t.Errorf("%+v: got %s", c, got)
			}
			s.expect(runs, outcome)
		}
	}
}

func TestSupportFindsErasesAndForgetsAKeyOfSeveralParts(t *testing.T) {
	store := newFaultyStore(t)
	s := newService(t, idempotency.Config{Store: store}, idempotency.Policy{KeyParts: mixedParts}, created)
	desk := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, created).guard
	post := func() { s.do(mixed("h", "q=x", "", mixedBody)) }
	post()
	ctx, key := t.Context(), idempotency.JoinKey("h", "x", "true", "17")
	if info, err := desk.Inspect(ctx, idempotency.Anonymous, `["h", "x", true, 17]`, "POST /another/guards"); info.State != idempotency.KeyStored {
		t.Errorf("got %+v, %v", info, err)
	}
	if err := s.guard.Forget(ctx, idempotency.Anonymous, "h", ""); err == nil || !strings.Contains(err.Error(), "JoinKey") {
		t.Errorf("one part alone gave %v", err)
	}
	if found, err := s.guard.Erase(ctx, idempotency.Anonymous, key, ""); !found || err != nil {
		t.Errorf("Erase gave %v, %v", found, err)
	}
	post()
	if err := s.guard.Forget(ctx, idempotency.Anonymous, key, ""); err != nil {
		t.Error(err)
	}
	post()
	s.expect(2, "stored", "response_unavailable", "stored")
}

func TestAPolicyWithUnusablePartsPanics(t *testing.T) {
	for want, policy := range map[string]idempotency.Policy{
		"has one part":    {KeyParts: mixedParts[:1]},
		"beside KeyParts": {KeyParts: mixedParts, Header: "Key"},
		"KeyParts[1]":     {KeyParts: keyParts{{Query: "a"}, {}}},
		"KeyParts[0]":     {KeyParts: keyParts{{Query: "a", Body: "/a"}, {Query: "b"}}},
		"twice":           {KeyParts: keyParts{{Header: "a"}, {Header: "A"}}},
		"JSON Pointer":    {KeyParts: keyParts{{Header: "a"}, {Body: "id"}}},
		"header's name":   {KeyParts: keyParts{{Header: "a"}, {Header: "a b"}}},
		"ignores its own": {KeyParts: mixedParts, IgnoreBody: []string{"/items"}},
		"its own key":     {KeyParts: mixedParts, IgnoreQuery: []string{"q"}},
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %s", got)
				}
			}()
			newService(t, idempotency.Config{}, policy, created)
		})
	}
}

// unavailable answers 503, and keeps each request.
type unavailable struct{ requests []*http.Request }

func (u *unavailable) Do(r *http.Request) (*http.Response, error) {
	u.requests = append(u.requests, r)
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
}

func TestAClientRetriesOnlyWithEveryPartAndMakesUpNone(t *testing.T) {
	for _, c := range []struct {
		hook, query, body, given string
		attempts                 int
		failure                  string
	}{
		{"h", "q=x", mixedBody, "", 2, ""},
		{"h", "q=x", mixedBody, "k", 2, ""},
		{"", "q=x", mixedBody, "", 1, ""},
		{"h", "", mixedBody, "", 1, ""},
		{"h", "q=x", `{"id":17}`, "", 1, ""},
		{"h", "q=x", `{"id":17}`, "k", 0, "set the field items.0.ok"},
		{"00000000-0000-0000-0000-000000000000", "q=x", mixedBody, "", 0, "set the header hook-id"},
	} {
		server := &unavailable{}
		doer, err := idempotency.Retry{MaxAttempts: 2, FirstDelay: 1}.Wrap(server, "http://shop.test", []idempotency.Policy{{Operation: "POST /charges", KeyParts: mixedParts}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		r := mixed(c.hook, c.query, "application/json", c.body)
		response, err := doer.Do(r.WithContext(idempotency.WithKey(t.Context(), c.given)))
		if err == nil {
			response.Body.Close()
		}
		if len(server.requests) != c.attempts || !strings.Contains(fmt.Sprint(err), c.failure) {
			t.Errorf("%+v: got %d attempts and %v", c, len(server.requests), err)
		}
		for _, sent := range server.requests {
			if fmt.Sprint(sent.Header) != fmt.Sprint(r.Header) || sent.URL.RawQuery != c.query {
				t.Errorf("%+v: sent %v and %v", c, sent.URL, sent.Header)
			}
		}
	}
}

// complaints keeps what Verify finds.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestVerifyVariesOnlyWhatItMayAndMissesNoPart(t *testing.T) {
	policy := idempotency.Policy{Operation: "POST /charges", Required: true, KeyParts: keyParts{{Body: "/items/0/ok"}, {Header: "Hook-Id"}, {Query: "q"}}}
	picky := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, err := strconv.Atoi(r.Header.Get("Hook-Id")); err != nil || !strings.Contains(string(body), `"ok":true`) {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}
	s := newService(t, idempotency.Config{}, policy, picky)
	policies := []idempotency.Policy{policy}
	for range 2 {
		idemtest.Verify(t, s, policies, mixed("41", "q=x", "", mixedBody), mixed("41", "", "", mixedBody))
	}

	policy.KeyParts = policy.KeyParts[:2]
	found := &complaints{TB: t}
	idemtest.Verify(found, newService(t, idempotency.Config{}, policy, picky), policies, mixed("41", "q=x", "", mixedBody))
	if !strings.Contains(found.text, "supplies the query parameter q") {
		t.Errorf("of a guard that lacks a part, Verify said %q", found.text)
	}
}
