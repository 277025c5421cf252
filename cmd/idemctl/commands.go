package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// unreadableShown is how many keys that cannot be read list names.
const unreadableShown = 5

func (c *command) list(ctx context.Context) error {
	var found, shown, unreadable int
	for info, err := range c.guard.Unfinished(ctx) {
		if err != nil {
			if info.ID == "" || ctx.Err() != nil {
				return errors.Join(ctx.Err(), fmt.Errorf("the search broke off: %w", err))
			}
			if unreadable++; unreadable <= unreadableShown {
				c.say("%s: %v", info.ID, err)
			}
			continue
		}
		if found++; c.operation != "" && info.Operation != c.operation || c.olderThan > 0 && time.Since(info.Began) < c.olderThan {
			continue
		}
		text := row(info)
		if shown++; shown == 1 {
			text = heading + text
		}
		if err := c.print(text, newKeyReport(info)); err != nil {
			return err
		}
	}
	switch {
	case unreadable > 0:
		return fmt.Errorf("the list may be incomplete; keys that cannot be read: %d", unreadable)
	case found == 0:
		if unreadable, err := c.sample(ctx); err != nil || unreadable != nil {
			return cmp.Or(err, unreadable)
		}
		c.say("no key is unfinished")
	case shown == 0:
		c.say("no key matches; without -operation and -older-than the list has %d", found)
	}
	return nil
}

func (c *command) show(ctx context.Context) error {
	info, err := c.find(ctx)
	if err != nil {
		return err
	}
	return c.print(story(info), newKeyReport(info))
}

func (c *command) erase(ctx context.Context) error {
	info, err := c.findIdle(ctx)
	if err != nil {
		return fmt.Errorf("nothing was erased: %w", err)
	}
	guard := c.writerOf(ctx, info.ID)
	if err := ctx.Err(); err != nil {
		return err
	}
	// Ctrl-C does not stop a change half way.
	switch found, err := guard.EraseID(context.WithoutCancel(ctx), info.ID); {
	case errors.Is(err, idempotency.ErrInFlight):
		return errors.New("nothing was erased: a retry has just taken the key; try again when it has ended")
	case err != nil:
		return fmt.Errorf("the erasure may be incomplete, so repeat it: %w", err)
	case !found:
		return notFound("the key has just expired")
	}
	text := fmt.Sprintf("erased %s, which was %v; it stays spent for %v, and no retry runs\n", info.ID, info.State, seconds(info.Expires))
	if info.State == idempotency.KeyUnfinished {
		text += "nothing will finish it; steps done: " + names(info.Steps) + "; in doubt: " + names(info.InDoubt) + "\n"
	}
	return c.print(text, changeReport{ID: info.ID, Was: info.State.String(), State: idempotency.KeySpent.String()})
}

// writerOf returns a guard that encrypts as the key's writer did, or not at all. With any other
// encryption key, an erasure could leave a record that the service cannot read.
func (c *command) writerOf(ctx context.Context, id string) *idempotency.Guard {
	choices := append([][][]byte{nil}, slices.Collect(slices.Chunk(c.encryptionKeys, 1))...)
	for _, keys := range choices {
		if guard, err := c.newGuard(c.search, keys); err == nil {
			if _, err := guard.InspectID(ctx, id); err == nil {
				return guard
			}
		}
	}
	return c.guard // its steps span a rotation
}

func (c *command) forget(ctx context.Context) error {
	info, err := c.findIdle(ctx)
	if err == nil {
		_, err = io.WriteString(c.stderr, consequences(info))
	}
	if err == nil && !c.yes {
		err = c.confirm(ctx, info)
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return fmt.Errorf("nothing was forgotten: %w", err)
	}
	if err := c.guard.ForgetID(context.WithoutCancel(ctx), info.ID); err != nil {
		return fmt.Errorf("the key may be partly forgotten, so repeat the command: %w", err)
	}
	return c.print("forgot "+info.ID+"; its next use runs from the start\n",
		changeReport{ID: info.ID, Was: info.State.String(), State: idempotency.KeyAbsent.String()})
}

// confirm returns nil if the user agrees, and the key is then still as they saw it.
func (c *command) confirm(ctx context.Context, seen idempotency.KeyInfo) error {
	if !isTerminal(c.stdin) {
		return errors.New("there is no terminal to ask on; pass -yes to go ahead")
	}
	_, _ = io.WriteString(c.stderr, "Forget it? [y/N] ")
	err := await(ctx, func() error {
		answer, _ := bufio.NewReader(c.stdin).ReadString('\n')
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return errors.New("the answer was not yes")
		}
		return nil
	})
	if err != nil {
		return err
	}
	now, err := c.guard.InspectID(ctx, seen.ID)
	if err == nil && (now.State != seen.State || now.Attempts != seen.Attempts || !slices.Equal(now.Steps, seen.Steps)) {
		return fmt.Errorf("the key has changed meanwhile, and is %v; look at it again", now.State)
	}
	return err
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

func (c *command) check(ctx context.Context) error {
	if err := c.guard.Check(ctx); err != nil {
		return err
	}
	unreadable, err := c.sample(ctx)
	if errors.As(err, new(notFound)) {
		return fmt.Errorf("the store works, but %w", err)
	} else if err != nil {
		return err
	} else if unreadable != nil {
		return fmt.Errorf("the store works, but a key cannot be read: %w", unreadable)
	}
	return c.print("ok: the store keeps keys, the prefix has some, and a sample of them can be read\n", checkReport{OK: true})
}

// findIdle is find for a command that changes the key.
func (c *command) findIdle(ctx context.Context) (idempotency.KeyInfo, error) {
	info, err := c.find(ctx)
	if err == nil && info.State == idempotency.KeyInFlight {
		err = fmt.Errorf("the key is in flight; try again when its attempt has ended, or in %v if its process has died", seconds(info.Expires))
	}
	return info, err
}

// find returns the one key that the command line names. Changes go by its ID, so they reach
// no other.
func (c *command) find(ctx context.Context) (info idempotency.KeyInfo, err error) {
	hint := "check the subject"
	switch {
	case c.id != "":
		info, err = c.guard.InspectID(ctx, c.id)
		hint = "check the id"
	case c.job != "":
		info, err = c.guard.InspectJob(ctx, idempotency.Job{Name: c.job, Subject: c.subject, Key: c.key})
		hint = "check the job's name and subject"
	case c.operation != "":
		info, err = c.inspectInOperation(ctx)
		hint = "check the subject, and that the operation has its path as in the document, such as 'POST /orders/{id}/pay'"
	default:
		info, err = c.inspectIn(ctx, idempotency.ScopeSubject)
		hint += ", and give -operation if it has scope: operation"
	}
	if c.inParts {
		hint += "; give a key's parts in the order of the annotation, and quote what has spaces"
	}
	if err != nil || info.State != idempotency.KeyAbsent {
		return info, err
	}
	if _, err := c.sample(ctx); err != nil {
		return info, err
	}
	return info, notFound("no such key: it never came, left nothing to remember, or has expired; " + hint)
}

// inspectInOperation looks for the operation's own key, and then for one that operations share.
func (c *command) inspectInOperation(ctx context.Context) (idempotency.KeyInfo, error) {
	info, err := c.inspectIn(ctx, idempotency.ScopeOperation)
	if err != nil || info.State != idempotency.KeyAbsent {
		return info, err
	}
	info, err = c.inspectIn(ctx, idempotency.ScopeSubject)
	if err == nil && info.Operation != "" && info.Operation != c.operation {
		return info, notFound("no such key for that operation; the subject has used it for " + info.Operation)
	}
	return info, err
}

// inspectIn looks for a request's key under one scope. Several words are never taken for a
// key of one part that has the same text.
func (c *command) inspectIn(ctx context.Context, scope idempotency.Scope) (idempotency.KeyInfo, error) {
	guard, err := c.newGuard(c.search, c.encryptionKeys)
	if err != nil {
		return idempotency.KeyInfo{}, err
	}
	policies := []idempotency.Policy{{KeyParts: []idempotency.KeyPart{{Query: "a"}, {Query: "b"}}}}
	if !c.inParts {
		policies = append(policies, idempotency.Policy{Header: "Key"}, idempotency.Policy{KeyQuery: "key"})
	}
	// A guard that has an operation looks only where that operation's policies keep keys.
	for _, policy := range policies {
		policy.Operation, policy.Scope = c.operation, scope
		guard.Middleware(policy, func(*http.Request) string { return c.subject })
	}
	return guard.Inspect(ctx, c.subject, c.key, c.operation)
}
