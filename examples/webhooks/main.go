// Webhooks receives events from six kinds of sender, and handles each event once
// however often it is delivered.
//
// It serves each sender whose secret is in the environment: STANDARD_SECRET,
// GITHUB_SECRET, STRIPE_SECRET, ADYEN_SECRET, TWILIO_SECRET or SNS_SECRET. The last three
// are passwords for Basic authentication, with the user adyen, twilio or sns.
package main

//go:generate go tool idemgen -oapi-config oapi.yaml openapi.yaml

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// A receiver passes each event to handle. If that fails, the sender gets a 500 and
// the key is released, so that the next delivery runs.
type receiver struct {
	handle func(ctx context.Context, eventType string) error
}

func (r receiver) ReceiveStandard(ctx context.Context, event ReceiveStandardRequestObject) (ReceiveStandardResponseObject, error) {
	return ReceiveStandard204Response{}, r.handle(ctx, event.Body.Type)
}

func (r receiver) ReceiveGitHub(ctx context.Context, event ReceiveGitHubRequestObject) (ReceiveGitHubResponseObject, error) {
	return ReceiveGitHub204Response{}, r.handle(ctx, event.Params.XGitHubEvent)
}

func (r receiver) ReceiveStripe(ctx context.Context, event ReceiveStripeRequestObject) (ReceiveStripeResponseObject, error) {
	return ReceiveStripe204Response{}, r.handle(ctx, event.Body.Type)
}

// ReceiveAdyen gets one item: in JSON, Adyen sends no more, and the guard refuses fewer.
func (r receiver) ReceiveAdyen(ctx context.Context, event ReceiveAdyenRequestObject) (ReceiveAdyenResponseObject, error) {
	return ReceiveAdyen204Response{}, r.handle(ctx, event.Body.NotificationItems[0].NotificationRequestItem.EventCode)
}

func (r receiver) ReceiveTwilio(ctx context.Context, event ReceiveTwilioRequestObject) (ReceiveTwilioResponseObject, error) {
	return ReceiveTwilio204Response{}, r.handle(ctx, event.Body.MessageStatus)
}

func (r receiver) ReceiveSNS(ctx context.Context, event ReceiveSNSRequestObject) (ReceiveSNSResponseObject, error) {
	var message struct{ Type string }
	if err := json.Unmarshal([]byte(*event.Body), &message); err != nil {
		return nil, err
	}
	return ReceiveSNS204Response{}, r.handle(ctx, message.Type)
}

// newHandler serves each sender's path, with its signature check in front of the guard.
func newHandler(r receiver, guard *idempotency.Guard, checks map[string]check) http.Handler {
	guarded := Handler(NewIdempotentStrictHandler(r, nil, guard, senderOf))
	mux := http.NewServeMux()
	for sender, check := range checks {
		mux.Handle("/webhooks/"+sender, signed(sender, check, guarded))
	}
	return mux
}

// newChecks returns the check of each sender that has a secret.
func newChecks(getenv func(string) string) (checks map[string]check, err error) {
	checks = map[string]check{}
	if secret := getenv("STANDARD_SECRET"); secret != "" {
		if checks["standard"], err = standardCheck(secret); err != nil {
			return nil, err
		}
	}
	if secret := getenv("GITHUB_SECRET"); secret != "" {
		checks["github"] = githubCheck(secret)
	}
	if secret := getenv("STRIPE_SECRET"); secret != "" {
		checks["stripe"] = stripeCheck(secret)
	}
	for _, sender := range passwordSenders {
		if secret := getenv(strings.ToUpper(sender) + "_SECRET"); secret != "" {
			checks[sender] = passwordCheck(sender, secret)
		}
	}
	if len(checks) == 0 {
		return nil, errors.New("no sender has a secret; set STANDARD_SECRET, GITHUB_SECRET, STRIPE_SECRET, ADYEN_SECRET, TWILIO_SECRET or SNS_SECRET")
	}
	return checks, nil
}

func main() {
	addr := flag.String("addr", "localhost:8080", "the address to listen on")
	flag.Parse()
	checks, err := newChecks(os.Getenv)
	if err != nil {
		log.Fatal(err)
	}
	// Senders retry for days, so a real receiver sets a Store that outlives the process.
	guard, err := idempotency.New(idempotency.Config{Prefix: "webhooks", Store: idempotency.NewMemoryStore(64 << 20)})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()

	r := receiver{handle: func(ctx context.Context, eventType string) error {
		log.Printf("handled %q from %s", eventType, senderOf(ctx))
		return nil
	}}
	server := &http.Server{Addr: *addr, Handler: newHandler(r, guard, checks), ReadTimeout: 30 * time.Second}
	log.Print(server.ListenAndServe())
}
