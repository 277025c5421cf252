package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// maxRun bounds a guarded handler, so that a hung one frees its key.
const maxRun = 20 * time.Second

// newGuard returns a guard that is set up for production.
func newGuard(store idempotency.Store, o options) (*idempotency.Guard, error) {
	config := idempotency.Config{
		Prefix:          "petstore",
		Store:           store,
		Lease:           o.lease,
		StoreTimeout:    o.storeTimeout,
		MaxRun:          maxRun,
		MaxSubjectBytes: 16 << 20, // so that no customer fills the store for all
		DocsURL:         "/openapi.yaml",
		Observe: func(ctx context.Context, e idempotency.Event) {
			slog.InfoContext(ctx, "guarded", "operation", e.Operation, "outcome", e.Outcome)
		},
	}
	// A variable that is set but empty is a missing secret, which New refuses.
	if text, set := os.LookupEnv("PETSTORE_ENCRYPTION_KEY"); set {
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("PETSTORE_ENCRYPTION_KEY needs 32 bytes in base64: %w", err)
		}
		config.EncryptionKey = key
	}
	for text := range strings.FieldsSeq(os.Getenv("PETSTORE_DECRYPTION_KEYS")) {
		key, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil, fmt.Errorf("PETSTORE_DECRYPTION_KEYS needs keys in base64, with spaces between them: %w", err)
		}
		config.DecryptionKeys = append(config.DecryptionKeys, key)
	}
	return idempotency.New(config)
}
