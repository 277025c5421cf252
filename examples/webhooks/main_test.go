package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

const secret = "a secret for tests"

var environment = map[string]string{
	"STANDARD_SECRET": "whsec_" + base64.StdEncoding.EncodeToString([]byte(secret)),
	"GITHUB_SECRET":   secret,
	"STRIPE_SECRET":   secret,
	"ADYEN_SECRET":    secret,
	"TWILIO_SECRET":   secret,
	"SNS_SECRET":      secret,
}

// lastRetry is how long after an event each sender may still deliver it.
var lastRetry = map[string]time.Duration{
	"standard": 76 * time.Hour, "github": 3 * 24 * time.Hour, "stripe": 30 * 24 * time.Hour,
	"adyen": 30 * 24 * time.Hour, "twilio": 15 * time.Second, "sns": time.Hour,
}

// A countingReceiver is the receiver, with a count of the events that it has handled.
type countingReceiver struct {
	http.Handler
	handled int
	failure error
}

func newCountingReceiver(t *testing.T) *countingReceiver {
	checks, err := newChecks(func(name string) string { return environment[name] })
	if err != nil {
		t.Fatal(err)
	}
	guard, err := idempotency.New(idempotency.Config{Prefix: "webhooks", Store: idempotency.NewMemoryStore(64 << 20)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { guard.Close() })
	s := &countingReceiver{}
	s.Handler = newHandler(receiver{handle: func(context.Context, string) error {
		if s.failure == nil {
			s.handled++
		}
		return s.failure
	}}, guard, checks)
	return s
}

func (s *countingReceiver) expect(t *testing.T, r *http.Request, status, handled int) {
	t.Helper()
	w := httptest.NewRecorder()
	if s.ServeHTTP(w, r); w.Code != status || s.handled != handled {
		t.Fatalf("got %d %q with %d events handled, want %d with %d", w.Code, w.Body, s.handled, status, handled)
	}
}

// delivery returns an unsigned delivery, with its id where the sender has it. Its
// body differs from one second to the next.
func delivery(sender, id string) *http.Request {
	header, body := http.Header{"Content-Type": {"application/json"}}, fmt.Sprintf(`"type":"paid","sent":%d`, time.Now().Unix())
	switch sender {
	case "standard":
		header.Set("Webhook-Id", id)
	case "github":
		return github(id, "41")
	case "adyen":
		return adyen(id, "AUTHORISATION", true)
	case "twilio":
		return twilio(id, "delivered")
	case "sns":
		return sns(id)
	case "stripe":
		body += `,"data":{"object":{"id":"ch_1"}},"id":"` + id + `"`
	}
	r := httptest.NewRequest(http.MethodPost, "/webhooks/"+sender, strings.NewReader("{"+body+"}"))
	r.Header = header
	return r
}

// sign signs r as each of the senders would, after a signature from an older secret.
func sign(r *http.Request, secret string) *http.Request {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	key, now := []byte(secret), strconv.FormatInt(time.Now().Unix(), 10)
	r.SetBasicAuth(path.Base(r.URL.Path), secret)
	r.Header.Set("Webhook-Timestamp", now)
	r.Header.Set("Webhook-Signature", "v1,b2xk v1,"+base64.StdEncoding.EncodeToString(mac(key, r.Header.Get("Webhook-Id")+"."+now+".", body)))
	r.Header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac(key, "", body)))
	r.Header.Set("Stripe-Signature", fmt.Sprintf("t=%s,v1=00,v1=%x", now, mac(key, now+".", body)))
	return r
}

// eachSender runs test for each sender, on a clock of its own.
func eachSender(t *testing.T, test func(t *testing.T, s *countingReceiver, sender string)) {
	for sender := range lastRetry {
		t.Run(sender, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newCountingReceiver(t), sender) })
		})
	}
}

func TestEveryOperationIsGuarded(t *testing.T) {
	handler := newCountingReceiver(t)
	signer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, sign(r, secret))
	})
	idemtest.Verify(t, signer, IdempotentPolicies(),
		delivery("standard", "msg_1"), delivery("github", "1"), delivery("stripe", "evt_1"),
		delivery("adyen", "K7MX2Q9ZTB4N8W35"), delivery("twilio", "SM1"), delivery("sns", "m1"))
}

func TestARedeliveredEventIsHandledOnce(t *testing.T) {
	eachSender(t, func(t *testing.T, s *countingReceiver, sender string) {
		s.expect(t, sign(delivery(sender, "1"), secret), http.StatusNoContent, 1)
		time.Sleep(time.Hour)
		s.expect(t, sign(delivery(sender, "1"), secret), http.StatusNoContent, 1)
		s.expect(t, sign(delivery(sender, "2"), secret), http.StatusNoContent, 2)
	})
}

func TestEachTTLOutlastsItsSendersRetries(t *testing.T) {
	for _, policy := range IdempotentPolicies() {
		if last, known := lastRetry[path.Base(policy.Operation)]; !known || policy.TTL <= last {
			t.Errorf("%s has a ttl of %v, and its last retry comes after %v", policy.Operation, policy.TTL, last)
		}
	}
}

func TestAFailedEventRunsWhenItIsRedelivered(t *testing.T) {
	eachSender(t, func(t *testing.T, s *countingReceiver, sender string) {
		s.failure = errors.New("no database")
		s.expect(t, sign(delivery(sender, "1"), secret), http.StatusInternalServerError, 0)
		s.failure = nil
		s.expect(t, sign(delivery(sender, "1"), secret), http.StatusNoContent, 1)
	})
}

func TestAWronglySignedDeliveryNeitherTakesAKeyNorGetsAReplay(t *testing.T) {
	eachSender(t, func(t *testing.T, s *countingReceiver, sender string) {
		s.expect(t, delivery(sender, "1"), http.StatusUnauthorized, 0)
		s.expect(t, sign(delivery(sender, "1"), "another secret"), http.StatusUnauthorized, 0)
		s.expect(t, sign(delivery(sender, "1"), secret), http.StatusNoContent, 1)
		s.expect(t, sign(delivery(sender, "1"), "another secret"), http.StatusUnauthorized, 1)
	})
}

func TestAnOldSignatureIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, standard, stripe := newCountingReceiver(t), sign(delivery("standard", "1"), secret), sign(delivery("stripe", "1"), secret)
		time.Sleep(tolerance + time.Second)
		s.expect(t, standard, http.StatusUnauthorized, 0)
		s.expect(t, stripe, http.StatusUnauthorized, 0)
	})
}

func TestSendersHaveTheirOwnIDs(t *testing.T) {
	s := newCountingReceiver(t)
	for i, sender := range []string{"standard", "github", "stripe"} {
		s.expect(t, sign(delivery(sender, "1"), secret), http.StatusNoContent, i+1)
	}
}

// The values are from GitHub's "Validating webhook deliveries".
func TestGitHubsOwnExamplePasses(t *testing.T) {
	header := http.Header{"X-Hub-Signature-256": {"sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}}
	if !githubCheck("It's a Secret to Everybody")(header, []byte("Hello, World!")) {
		t.Error("the signature was refused")
	}
}

// The values are the test vector that libraries for Standard Webhooks share.
func TestTheStandardsVectorPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Unix(1614265330, 0)))
		valid, err := standardCheck("whsec_" + "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
		if err != nil || !valid(http.Header{
			"Webhook-Id":        {"msg_p5jXN8AQM9LWM0D4loKWxJek"},
			"Webhook-Timestamp": {"1614265330"},
			"Webhook-Signature": {"v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="},
		}, []byte(`{"test": 2432232314}`)) {
			t.Errorf("the signature was refused: %v", err)
		}
	})
}

func TestTheReceiverDoesNotStartWithoutAUsableSecret(t *testing.T) {
	for _, value := range []string{"", "whsec_", "whsec_not base64"} {
		getenv := func(name string) string { return map[string]string{"STANDARD_SECRET": value}[name] }
		if _, err := newChecks(getenv); err == nil || !strings.Contains(err.Error(), "STANDARD_SECRET") {
			t.Errorf("the secret %q gave %v", value, err)
		}
	}
}
