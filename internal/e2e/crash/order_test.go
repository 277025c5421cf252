package crash

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/idemgen/idemgen/examples/petstore/bank"
)

const price = 250 // the petstore's, in cents

// An order is what two clients asked for under one key, and all that came of it.
type order struct {
	quantities [2]int
	received   [2]string // an order's id, or "" after a 422
	misled     bool      // a client got a 422 although the stock was reserved for it

	reserved int
	charges  []bank.Charge
	ledger   []entry
}

type entry struct {
	OrderID, ChargeID string
	Quantity, Amount  int
}

// whole reports whether one request was carried out, once and in all its parts,
// and each client got what its own request deserves.
func (o *order) whole() bool {
	if len(o.charges) != 1 || len(o.ledger) != 1 || o.misled {
		return false
	}
	charge, row := o.charges[0], o.ledger[0]
	for i, quantity := range o.quantities {
		if quantity == row.Quantity && o.received[i] != row.OrderID || quantity != row.Quantity && o.received[i] != "" {
			return false
		}
	}
	return row.ChargeID == charge.ID && row.Amount == charge.Amount && row.Amount == row.Quantity*price && o.reserved == row.Quantity
}

func (o *order) duplicated() bool {
	return len(o.charges) > 1 || len(o.ledger) > 1 || len(o.ledger) == 1 && o.reserved > o.ledger[0].Quantity
}

func (o *order) misbooked() bool {
	for _, row := range o.ledger {
		if len(o.charges) > 0 && row.Amount != o.charges[0].Amount {
			return true
		}
	}
	return false
}

type orders map[string]*order

func count[T any](all map[string]T, is func(T) bool) (n int) {
	for _, o := range all {
		if is(o) {
			n++
		}
	}
	return n
}

// stock creates a pet whose id is key. Each key orders a pet of its own, which is
// how rows and charges are traced to keys without the guard's help.
func (s *shop) stock(key string) error {
	_, err := s.db.Exec(s.t.Context(), `INSERT INTO pets (id, name) VALUES ($1, 'Guppy')`, key)
	return err
}

func orderCall(key string, quantity int) call {
	return call{"/orders", key, fmt.Sprintf(`{"petId":%q,"quantity":%d}`, key, quantity)}
}

func orderWhileKilling(s *shop) orders {
	all := orders(whileKilling(s, orderKillers, s.orderTwice))
	s.audit(all)
	s.t.Logf("%d orders, %d of them also sent with a changed body; %d charged twice, %d booked twice, %d reserved or booked twice, %d booked with another amount than was charged; %d refused with a 422 after their stock was reserved",
		len(all), count(all, func(o *order) bool { return o.quantities[0] != o.quantities[1] }),
		count(all, func(o *order) bool { return len(o.charges) > 1 }), count(all, func(o *order) bool { return len(o.ledger) > 1 }),
		count(all, (*order).duplicated), count(all, (*order).misbooked), count(all, func(o *order) bool { return o.misled }))
	return all
}

// orderTwice has two clients order under one key, for every third key in different
// quantities. A client that gets a 422 goes on until the other has its order, so a
// changed body meets each state in which a crash can leave the key.
func (s *shop) orderTwice(addr string, n int) (o *order, err error) {
	ctx, key := s.t.Context(), strconv.Itoa(n)
	o = &order{quantities: [2]int{2, 2}}
	if n%3 == 0 {
		o.quantities[1] = 37
	}
	if err := s.stock(key); err != nil {
		return o, err
	}
	var ended, misled atomic.Bool
	deadline := time.Now().Add(patience)
	o.received, err = twice(func(i int) (string, error) {
		defer ended.Store(true)
		for begun := false; ; time.Sleep(retryPause) {
			last := ended.Load()
			id, err := orderCall(key, o.quantities[i]).send(ctx, addr)
			switch {
			case !errors.Is(err, errKeyReused) || time.Now().After(deadline):
				return id, err
			case last:
				return "", nil
			case begun:
				misled.Store(true)
			}
			const sql = `SELECT EXISTS (SELECT FROM reserved WHERE pet_id = $1 AND units = $2)`
			if err := s.db.QueryRow(ctx, sql, key, o.quantities[i]).Scan(&begun); err != nil {
				return "", err
			}
		}
	})
	o.misled = misled.Load()
	return o, err
}

// audit fills in what the database and the bank have for each order.
func (s *shop) audit(all orders) {
	of := func(key string) *order {
		if all[key] == nil { // nobody asked for it, so it is not whole
			all[key] = &order{}
		}
		return all[key]
	}
	for key, units := range byKey[int](s, `SELECT pet_id, units FROM reserved`) {
		of(key).reserved = units[0]
	}
	const sql = `SELECT pet_id, json_build_object('OrderID', id, 'ChargeID', charge_id, 'Quantity', quantity, 'Amount', amount)
		FROM orders LEFT JOIN ledger ON order_id = id`
	for key, rows := range byKey[entry](s, sql) {
		of(key).ledger = rows
	}
	charges, err := s.bank.Charges(s.t.Context())
	must(s.t, err)
	for _, charge := range charges {
		o := of(charge.Description)
		o.charges = append(o.charges, charge)
	}
}
