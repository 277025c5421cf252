package attempt

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// Erase leaves key spent for the rest of its life, and then removes its inputs and its steps'
// results. The spent key still leads to those, so an erasure that breaks off can be repeated.
// job is the name of the job at key, or "" if there is none or it is not known.
func (k *Keeper) Erase(ctx context.Context, key, job string) (known bool, err error) {
	var l list
	var inputs []string
	found, err := k.spendIf(ctx, key, func(found *storage.Found) (_ bool, err error) {
		if known = false; found.Unreadable != nil {
			return false, found.Unreadable
		}
		if stateOf(found) == InFlight {
			known = true
			return false, storage.ErrInFlight
		}
		if l, err = k.readList(ctx, key); err != nil {
			return false, err
		}
		switch inputs = nil; {
		case found.Attempt.Resumable():
			inputs, err = k.inputs(ctx, found.Attempt.Operation, key)
		case found.Value != nil:
		case l.entries != nil:
			found.Fingerprint, found.Left = l.fingerprint, l.entries[0].left
		case job != "":
			inputs, err = k.unclaimedInputs(ctx, job, key, found)
		}
		known = found.Value != nil || l.entries != nil || inputs != nil
		return known, err
	})
	if err != nil || !known {
		return known, err
	}
	return true, k.eraseParts(ctx, key, &found, &l, inputs)
}

// inputs returns the store keys of all inputs of the job at key. Beside the one that its claim
// names, there is one for each claim that has failed or is on its way. They may be deleted
// only once the key is spent, which no claim can follow.
func (k *Keeper) inputs(ctx context.Context, job, key string) (keys []string, err error) {
	if k.Store.CanScan() != nil {
		return nil, nil
	}
	for inputKey, err := range k.Store.Scan(ctx, record.InputGroup(k.Store.Prefix, job), true) {
		if err != nil {
			return nil, err
		}
		if record.JobOfInput(k.Store.Prefix, inputKey) == key {
			keys = append(keys, inputKey)
		}
	}
	return keys, nil
}

// unclaimedInputs is [Keeper.inputs] for an absent key. It has absent describe the job of the
// input that lives longest.
func (k *Keeper) unclaimedInputs(ctx context.Context, job, key string, absent *storage.Found) ([]string, error) {
	keys, err := k.inputs(ctx, job, key)
	if err != nil {
		return nil, err
	}
	var live []string
	for _, inputKey := range keys {
		input, err := k.Store.Lookup(ctx, storage.Finish, inputKey)
		if err != nil {
			return nil, err
		}
		if input.Value != nil {
			live = append(live, inputKey)
		}
		if input.Left > absent.Left {
			absent.Fingerprint, absent.Left = input.Fingerprint, input.Left
		}
	}
	absent.Attempt = record.Attempt{Operation: job, Began: record.Now()}
	rand.Read(absent.Attempt.Input[:]) // any token has a repeated erasure look for inputs
	return live, nil
}

// spendIf leaves key spent if wanted says so of what it holds, and returns that. wanted may
// change what the spent key is made from, and is asked again if the key's value moves.
func (k *Keeper) spendIf(ctx context.Context, key string, wanted func(*storage.Found) (bool, error)) (storage.Found, error) {
	for range storage.MaxSwaps {
		found, err := k.Store.Lookup(ctx, storage.Finish, key)
		if err != nil {
			return found, err
		}
		if ok, err := wanted(&found); !ok || err != nil {
			return found, err
		}
		if spent, err := k.spend(ctx, key, found); spent || err != nil {
			return found, err
		}
	}
	return storage.Found{}, storage.ErrContended
}

// spend reports whether it has left key spent in place of found.
func (k *Keeper) spend(ctx context.Context, key string, found storage.Found) (bool, error) {
	spent := record.Record{Kind: record.Spent, Fingerprint: found.Fingerprint, Steps: found.Steps, Attempt: found.Attempt}
	if found.Kind != record.Spent { // or else its steps may be spent too, which finishes none
		if _, err := k.noteFinished(ctx, key, &spent); err != nil {
			return false, err
		}
	}
	if found.Value == nil {
		found.Value = []byte(key) // which no value equals
	}
	return k.Store.Replace(ctx, key, found.Value, k.Store.Codec.Encode(key, &spent), max(found.Left, time.Millisecond))
}

// eraseParts leaves each step spent too, since an attempt that has lost its lease may yet
// store a result where there is none.
func (k *Keeper) eraseParts(ctx context.Context, key string, found *storage.Found, l *list, inputs []string) error {
	if err := k.drop(ctx, append(inputs, l.resultKeys(key)...)); err != nil {
		return err
	}
	if err := k.dropInput(ctx, key, &found.Attempt); err != nil { // which a store without Scan does not list
		return err
	}
	for _, step := range found.Steps.Started {
		_, err := k.spendIf(ctx, found.StepKey(key, step.Name), func(result *storage.Found) (bool, error) {
			result.Record, result.Left = record.Record{Fingerprint: found.Fingerprint}, found.Left
			return true, nil
		})
		if err != nil {
			return err
		}
	}
	return k.dropList(ctx, key, l)
}

// dropParts deletes the input and the results that r or l names.
func (k *Keeper) dropParts(ctx context.Context, key string, r *record.Record, l *list) error {
	if err := k.dropInput(ctx, key, &r.Attempt); err != nil {
		return err
	}
	var keys []string
	for _, step := range r.Steps.Started {
		keys = append(keys, r.StepKey(key, step.Name))
	}
	return k.drop(ctx, append(keys, l.resultKeys(key)...))
}

func (k *Keeper) drop(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := k.Store.Delete(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// dropList deletes l from its end, so that what is left is still a list.
func (k *Keeper) dropList(ctx context.Context, key string, l *list) error {
	for n := range slices.Backward(l.entries) {
		if err := k.Store.Delete(ctx, record.EntryKey(key, n)); err != nil {
			return err
		}
	}
	return nil
}

// Forget deletes key and its steps. What names a step goes after that step's result, so
// that a call which breaks off can be repeated.
func (k *Keeper) Forget(ctx context.Context, key string) error {
	found, err := k.freeze(ctx, key)
	if err != nil {
		return err
	}
	l, unread := k.readList(ctx, key)
	if record.MayHaveSteps(found.Value) {
		unread = cmp.Or(unread, found.Unreadable)
	}
	if err := k.dropParts(ctx, key, &found.Record, &l); err != nil {
		return err
	}
	if err := k.Store.Delete(ctx, key); err != nil {
		return err
	}
	if unread != nil {
		return fmt.Errorf("the key is deleted, but not all of its steps: %w", unread)
	}
	return k.dropList(ctx, key, &l)
}

// freeze returns what key holds, and leaves it spent if it is unfinished. Otherwise a retry
// could take it while its results are being deleted.
func (k *Keeper) freeze(ctx context.Context, key string) (storage.Found, error) {
	return k.spendIf(ctx, key, func(found *storage.Found) (bool, error) {
		return found.Kind == record.Claim && found.Steps.Started != nil && stateOf(found) != InFlight, nil
	})
}
