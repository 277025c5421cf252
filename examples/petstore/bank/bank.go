// Package bank stands in for a payment provider: a server that keeps its own
// count of charges, and a client for it.
package bank

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
)

// DeclinedCard is the one card that the bank declines.
const DeclinedCard = "card_declined"

// A Charge is money that the bank has taken, unless it is declined.
type Charge struct {
	ID          string `json:"id"`
	Amount      int    `json:"amount"` // in cents
	Description string `json:"description"`
	Card        string `json:"card,omitempty"`
	Declined    bool   `json:"declined,omitempty"`
}

// NewServer returns a bank that keeps its charges in memory.
//
//	POST /charges  makes or declines one charge for each Idempotency-Key
//	GET  /charges  lists those that it has made
//	POST /hiccup   has the next charge decided, but answered with a 502
//	POST /stall    has the next charge decided, but never answered
//
// Like some real providers, it answers a known key with the first charge, and
// does not compare the amounts.
func NewServer() http.Handler {
	var (
		mu      sync.Mutex
		charges = []Charge{}
		byKey   = map[string]Charge{}
		hiccup  bool
		stall   bool
	)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /charges", func(w http.ResponseWriter, r *http.Request) {
		var charge Charge
		key := r.Header.Get("Idempotency-Key")
		if err := json.NewDecoder(r.Body).Decode(&charge); err != nil || key == "" || charge.Amount <= 0 {
			http.Error(w, "a charge needs an Idempotency-Key and a positive amount", http.StatusBadRequest)
			return
		}
		mu.Lock()
		if _, known := byKey[key]; !known {
			charge.ID = "charge_" + rand.Text()[:12]
			if charge.Declined = charge.Card == DeclinedCard; !charge.Declined {
				charges = append(charges, charge)
			}
			byKey[key] = charge
		}
		charge, lost, stalled := byKey[key], hiccup, stall
		hiccup, stall = false, false
		mu.Unlock()
		switch {
		case stalled:
			<-r.Context().Done()
		case lost:
			w.WriteHeader(http.StatusBadGateway)
		default:
			_ = json.NewEncoder(w).Encode(charge)
		}
	})
	mux.HandleFunc("GET /charges", func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(w).Encode(charges)
	})
	mux.HandleFunc("POST /hiccup", func(http.ResponseWriter, *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		hiccup = true
	})
	mux.HandleFunc("POST /stall", func(http.ResponseWriter, *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		stall = true
	})
	return mux
}

// A Client calls the bank at URL.
type Client struct{ URL string }

// Charge takes an amount of cents from a card, once for each key. A declined charge
// is an answer, and no error.
func (c Client) Charge(ctx context.Context, key, card string, amount int, description string) (charge Charge, err error) {
	body, _ := json.Marshal(Charge{Amount: amount, Description: description, Card: card})
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+"/charges", bytes.NewReader(body))
	if err != nil {
		return charge, err
	}
	r.Header.Set("Idempotency-Key", key)
	return call[Charge](r)
}

// Charges returns all that the bank has made, oldest first.
func (c Client) Charges(ctx context.Context) ([]Charge, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL+"/charges", nil)
	if err != nil {
		return nil, err
	}
	return call[[]Charge](r)
}

func call[T any](r *http.Request) (answer T, err error) {
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the bank answered %s", resp.Status)
	}
	err = json.NewDecoder(resp.Body).Decode(&answer)
	return answer, err
}
