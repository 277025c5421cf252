package main

import (
	"context"
	_ "embed" // for the schema
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/examples/petstore/api"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

//go:embed schema/postgres.sql
var postgresSchema string

// postgres is storage in the database that also has the guard's keys.
type postgres struct {
	pool *pgxpool.Pool
	keys *pgstore.Store
	// keys has a pool of its own. If handlers' transactions could take all its
	// connections, it could neither claim a key nor renew a lease.
	keysPool *pgxpool.Pool
}

func openPostgres(ctx context.Context, url string) (*postgres, error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	keysPool, err := pgxpool.New(ctx, url)
	if err != nil {
		pool.Close()
		return nil, err
	}
	p := &postgres{pool: pool, keys: pgstore.New(keysPool), keysPool: keysPool}
	if err := p.migrate(ctx); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *postgres) migrate(ctx context.Context) error {
	if err := p.keys.Migrate(ctx); err != nil {
		return err
	}
	return pgx.BeginTxFunc(ctx, p.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, postgresSchema)
		return err
	})
}

func (p *postgres) close() {
	p.pool.Close()
	p.keysPool.Close()
}

// insert adds a row and stores the response in one transaction. Whenever the
// process dies, a retry finds both or neither.
func (p *postgres) insert(ctx context.Context, respond responder, sql string, args ...any) error {
	return pgx.BeginFunc(ctx, p.pool, func(tx pgx.Tx) error {
		result, err := tx.Exec(ctx, sql, args...)
		if err != nil {
			return orNotFound(err)
		}
		if result.RowsAffected() == 0 {
			return errNotFound
		}
		return p.keys.CompleteTx(ctx, tx, respond)
	})
}

func (p *postgres) reserve(ctx context.Context, petID string, quantity int) (reservation, error) {
	const sql = `INSERT INTO reserved (pet_id, units) SELECT id, $2 FROM pets WHERE id = $1
		ON CONFLICT (pet_id) DO UPDATE SET units = reserved.units + $2 RETURNING units`
	errSoldOut := errors.New("sold out")
	reserved := reservation{Amount: quantity * price}
	err := pgx.BeginFunc(ctx, p.pool, func(tx pgx.Tx) error {
		var units int
		if err := tx.QueryRow(ctx, sql, petID, quantity).Scan(&units); err != nil {
			return orNotFound(err)
		}
		if units > fullStock {
			return errSoldOut
		}
		return p.keys.ResultTx(ctx, tx, reserved)
	})
	// A refusal has no effect to commit, so the guard stores it when the step returns.
	switch {
	case errors.Is(err, errNotFound):
		return reservation{Refusal: noSuchPet}, nil
	case errors.Is(err, errSoldOut):
		return reservation{Refusal: soldOut}, nil
	}
	return reserved, err
}

func (p *postgres) free(ctx context.Context, petID string, quantity int) error {
	return pgx.BeginFunc(ctx, p.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `UPDATE reserved SET units = units - $2 WHERE pet_id = $1`, petID, quantity); err != nil {
			return err
		}
		return p.keys.ResultTx(ctx, tx, struct{}{})
	})
}

// book commits the order, its row in the ledger and the step's result together.
func (p *postgres) book(ctx context.Context, customer string, order api.Order) error {
	return pgx.BeginFunc(ctx, p.pool, func(tx pgx.Tx) error {
		var b pgx.Batch
		b.Queue(`INSERT INTO orders (id, customer, pet_id, quantity) VALUES ($1, $2, $3, $4)`, order.ID, customer, order.PetID, order.Quantity)
		b.Queue(`INSERT INTO ledger (order_id, charge_id, amount) VALUES ($1, $2, $3)`, order.ID, order.ChargeID, order.Amount)
		if err := tx.SendBatch(ctx, &b).Close(); err != nil {
			return err
		}
		return p.keys.ResultTx(ctx, tx, order)
	})
}

func (p *postgres) orders(ctx context.Context, customer string) ([]api.Order, error) {
	const sql = `SELECT id, pet_id, quantity, coalesce(amount, 0) AS amount, coalesce(charge_id, '') AS charge_id
		FROM orders LEFT JOIN ledger ON order_id = id WHERE customer = $1 ORDER BY created_at`
	rows, _ := p.pool.Query(ctx, sql, customer)
	return pgx.CollectRows(rows, pgx.RowToStructByName[api.Order])
}

func (p *postgres) addPet(ctx context.Context, pet api.Pet, respond responder) error {
	return p.insert(ctx, respond, `INSERT INTO pets (id, name) VALUES ($1, $2)`, pet.ID, pet.Name)
}

func (p *postgres) pets(ctx context.Context) ([]api.Pet, error) {
	const sql = `SELECT id, name, $1 - coalesce(units, 0) AS stock FROM pets LEFT JOIN reserved ON pet_id = id ORDER BY created_at`
	rows, _ := p.pool.Query(ctx, sql, fullStock)
	return pgx.CollectRows(rows, pgx.RowToStructByName[api.Pet])
}

func (p *postgres) deletePet(ctx context.Context, id string) error {
	_, err := p.pool.Exec(ctx, `DELETE FROM pets WHERE id = $1`, id)
	if errors.Is(orNotFound(err), errNotFound) {
		return nil
	}
	return err
}

func (p *postgres) addPhoto(ctx context.Context, photo api.Photo, image []byte, respond responder) error {
	const sql = `INSERT INTO photos (id, pet_id, image) SELECT $1, id, $3 FROM pets WHERE id = $2`
	return p.insert(ctx, respond, sql, photo.ID, photo.PetID, image)
}

func (p *postgres) image(ctx context.Context, photoID string) (image []byte, err error) {
	err = p.pool.QueryRow(ctx, `SELECT image FROM photos WHERE id = $1`, photoID).Scan(&image)
	return image, orNotFound(err)
}

// orNotFound recognizes an id that no row has, or that no row can have because
// it is not valid text.
func orNotFound(err error) error {
	const invalidText = "22021"
	var pgErr *pgconn.PgError
	if errors.Is(err, pgx.ErrNoRows) || errors.As(err, &pgErr) && pgErr.Code == invalidText {
		return errNotFound
	}
	return err
}
