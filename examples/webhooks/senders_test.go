package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"
)

// The deliveries here are unsigned, and have a time in their bodies.

func post(sender, contentType, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/webhooks/"+sender, strings.NewReader(body))
	r.Header.Set("Content-Type", contentType)
	return r
}

func github(id, hook string) *http.Request {
	r := post("github", "application/json", fmt.Sprintf(
		`{"ref":"refs/heads/main","repository":{"id":7,"full_name":"acme/shop","pushed_at":%d},"installation":{"id":9%s}}`, time.Now().Unix(), hook))
	r.Header.Set("X-GitHub-Event", "push")
	r.Header.Set("X-GitHub-Delivery", id)
	r.Header.Set("X-GitHub-Hook-ID", hook)
	return r
}

func adyen(reference, event string, success bool) *http.Request {
	return post("adyen", "application/json", fmt.Sprintf(`{
  "live": "false",
  "notificationItems": [{"NotificationRequestItem": {
    "additionalData": {"cardSummary": "1142"},
    "amount": {"currency": "EUR", "value": 2450},
    "eventCode": %q,
    "eventDate": %q,
    "merchantAccountCode": "AcmeShop",
    "merchantReference": "order-17",
    "pspReference": %q,
    "success": "%t"
  }}]
}`, event, time.Now().Format(time.RFC3339), reference, success))
}

func twilio(sid, status string) *http.Request {
	return post("twilio", "application/x-www-form-urlencoded; charset=utf-8", url.Values{
		"ApiVersion": {"2010-04-01"}, "From": {"+12025550117"}, "To": {"+12025550141"}, "RawDlrDoneDate": {time.Now().Format("0601021504")},
		"MessageSid": {sid}, "SmsSid": {sid}, "MessageStatus": {status}, "SmsStatus": {status},
	}.Encode())
}

func sns(id string) *http.Request {
	return post("sns", "text/plain; charset=UTF-8", fmt.Sprintf(`{
  "Type" : "Notification",
  "Message" : "{\"MessageId\":\"of the publisher\",\"order\":17}",
  "MessageId" : %q,
  "TopicArn" : "arn:aws:sns:eu-west-1:123456789012:orders",
  "Timestamp" : %q
}`, id, time.Now().Format(time.RFC3339)))
}

func TestEventsThatShareAnIDAreEachHandledOnce(t *testing.T) {
	for name, events := range map[string]func() []*http.Request{
		"two GitHub hooks": func() []*http.Request { return []*http.Request{github("d1", "41"), github("d1", "42")} },
		"an Adyen payment and its chargeback": func() []*http.Request {
			const reference = "K7MX2Q9ZTB4N8W35"
			return []*http.Request{adyen(reference, "AUTHORISATION", false), adyen(reference, "AUTHORISATION", true), adyen(reference, "CHARGEBACK", true)}
		},
		"the statuses of a Twilio message": func() []*http.Request { return []*http.Request{twilio("SM1", "sent"), twilio("SM1", "delivered")} },
	} {
		t.Run(name, func(t *testing.T) {
			s := newCountingReceiver(t)
			for i, event := range events() {
				s.expect(t, sign(event, secret), http.StatusNoContent, i+1)
			}
			for _, event := range events() {
				s.expect(t, sign(event, secret), http.StatusNoContent, len(events()))
			}
		})
	}
}

func TestADeliveryWithoutAPartOfItsKeyIsRefused(t *testing.T) {
	s, withoutHook := newCountingReceiver(t), github("d1", "41")
	withoutHook.Header.Del("X-GitHub-Hook-ID")
	for _, r := range []*http.Request{withoutHook, twilio("SM1", ""), post("adyen", "application/json", `{"notificationItems":[]}`)} {
		s.expect(t, sign(r, secret), http.StatusBadRequest, 0)
	}
}

func TestASenderIsAskedForItsPassword(t *testing.T) {
	w := httptest.NewRecorder()
	newCountingReceiver(t).ServeHTTP(w, twilio("SM1", "sent"))
	if got := w.Header().Get("WWW-Authenticate"); w.Code != http.StatusUnauthorized || !strings.HasPrefix(got, "Basic realm=") {
		t.Errorf("got %d with %q", w.Code, got)
	}
}
