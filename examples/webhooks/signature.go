package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxBody   = 25 << 20
	tolerance = 5 * time.Minute // between a signature's time and ours
)

// A check reports whether a delivery has its sender's signature or password.
type check func(header http.Header, body []byte) bool

type senderKey struct{}

// senderOf is the guard's subject. Only signed sets it, so a delivery that came
// around the check gets a 401.
func senderOf(ctx context.Context) string {
	sender, _ := ctx.Value(senderKey{}).(string)
	return sender
}

// signed lets only the sender's own deliveries through to next.
func signed(sender string, valid check, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if err != nil {
			http.Error(w, "the body is too large or incomplete", http.StatusBadRequest)
			return
		}
		if !valid(r.Header, body) {
			if slices.Contains(passwordSenders, sender) { // Twilio and SNS wait to be asked
				w.Header().Set("WWW-Authenticate", `Basic realm="webhooks"`)
			}
			http.Error(w, "the signature is missing, wrong or too old", http.StatusUnauthorized)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), senderKey{}, sender))
		r.Body = io.NopCloser(bytes.NewReader(body)) // for the guard and the handler
		next.ServeHTTP(w, r)
	})
}

// standardCheck checks the symmetric signatures of Standard Webhooks.
func standardCheck(secret string) (check, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil || len(key) == 0 {
		return nil, errors.New("STANDARD_SECRET is not whsec_ and a key in base64; copy it from the sender again")
	}
	return func(header http.Header, body []byte) bool {
		id, timestamp := header.Get("Webhook-Id"), header.Get("Webhook-Timestamp")
		want := "v1," + base64.StdEncoding.EncodeToString(mac(key, id+"."+timestamp+".", body))
		return recent(timestamp) && among(want, strings.Fields(header.Get("Webhook-Signature")))
	}, nil
}

func githubCheck(secret string) check {
	return func(header http.Header, body []byte) bool {
		want := "sha256=" + hex.EncodeToString(mac([]byte(secret), "", body))
		return among(want, header.Values("X-Hub-Signature-256"))
	}
}

func stripeCheck(secret string) check {
	return func(header http.Header, body []byte) bool {
		var timestamp string
		fields := strings.Split(header.Get("Stripe-Signature"), ",")
		for _, field := range fields {
			if value, ok := strings.CutPrefix(field, "t="); ok {
				timestamp = value
			}
		}
		want := "v1=" + hex.EncodeToString(mac([]byte(secret), timestamp+".", body))
		return recent(timestamp) && among(want, fields)
	}
}

// passwordSenders can use Basic authentication. Each signs too, which its own library checks.
var passwordSenders = []string{"adyen", "twilio", "sns"}

func passwordCheck(user, password string) check {
	want := "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
	return func(header http.Header, _ []byte) bool { return among(want, header.Values("Authorization")) }
}

func mac(key []byte, prefix string, body []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(prefix))
	h.Write(body)
	return h.Sum(nil)
}

// among compares in constant time. A sender that is changing its secret sends
// several signatures.
func among(want string, signatures []string) bool {
	return slices.ContainsFunc(signatures, func(got string) bool { return hmac.Equal([]byte(got), []byte(want)) })
}

func recent(timestamp string) bool {
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	return err == nil && time.Since(time.Unix(seconds, 0)).Abs() <= tolerance
}
