package main

import (
	"context"
	"database/sql"
	_ "embed" // for the schemas
	"errors"
	"net/url"
	"strings"

	_ "github.com/go-sql-driver/mysql" // the driver "mysql"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/idemgen/idemgen/examples/petstore/api"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

var (
	//go:embed schema/sqlite.sql
	sqliteSchema string
	//go:embed schema/mysql.sql
	mysqlSchema string
)

// database is storage in SQLite or MySQL.
type database struct {
	db *sql.DB
	// keys is nil if the guard's keys are elsewhere. The guard then stores each
	// response or result after the commit, and a crash in between repeats the change.
	keys *sqlstore.Store
	// keys has a pool of its own. If handlers' transactions could take all its
	// connections, it could neither claim a key nor renew a lease.
	keysDB *sql.DB
}

func sqliteDSN(file string) string {
	return "file:" + url.PathEscape(file) + "?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=foreign_keys(on)"
}

// openDatabase keeps keys beside the data, in the store that newStore returns. With
// a nil newStore it keeps only data.
func openDatabase(ctx context.Context, driver, dsn, schema string, newStore func(*sql.DB) *sqlstore.Store) (*database, error) {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return nil, err
	}
	keysDB, err := sql.Open(driver, dsn)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	for _, pool := range []*sql.DB{db, keysDB} {
		pool.SetMaxOpenConns(8)
		pool.SetMaxIdleConns(8)
	}
	d := &database{db: db, keysDB: keysDB}
	if newStore != nil {
		d.keys = newStore(keysDB)
	}
	if err := d.migrate(ctx, schema); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *database) migrate(ctx context.Context, schema string) error {
	for statement := range strings.SplitSeq(strings.TrimSpace(schema), ";\n") {
		if _, err := d.db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if d.keys == nil {
		return nil
	}
	return d.keys.Migrate(ctx)
}

func (d *database) close() {
	d.db.Close()
	d.keysDB.Close()
}

var errNoChange = errors.New("no row has changed")

// change runs a statement, and then record, in one transaction. Whenever the process
// dies, a retry finds what both have written or neither.
func (d *database) change(ctx context.Context, record func(*sql.Tx) error, statement string, args ...any) error {
	tx, err := d.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	switch rows, err := result.RowsAffected(); {
	case err != nil:
		return err
	case rows == 0:
		return errNoChange
	}
	if d.keys != nil {
		if err := record(tx); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// response records a request's response, for change.
func (d *database) response(ctx context.Context, respond responder) func(*sql.Tx) error {
	return func(tx *sql.Tx) error { return d.keys.CompleteTx(ctx, tx, respond) }
}

// result records a step's result, for change.
func (d *database) result(ctx context.Context, result any) func(*sql.Tx) error {
	return func(tx *sql.Tx) error { return d.keys.ResultTx(ctx, tx, result) }
}

func (d *database) reserve(ctx context.Context, petID string, quantity int) (reservation, error) {
	reserved := reservation{Amount: quantity * price}
	err := d.change(ctx, d.result(ctx, reserved), `UPDATE pets SET stock = stock - ? WHERE id = ? AND stock >= ?`, quantity, petID, quantity)
	if !errors.Is(err, errNoChange) {
		return reserved, err
	}
	// A refusal has no effect to commit, so the guard stores it when the step returns.
	var exists bool
	err = d.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM pets WHERE id = ?)`, petID).Scan(&exists)
	if exists {
		return reservation{Refusal: soldOut}, err
	}
	return reservation{Refusal: noSuchPet}, err
}

func (d *database) free(ctx context.Context, petID string, quantity int) error {
	err := d.change(ctx, d.result(ctx, struct{}{}), `UPDATE pets SET stock = stock + ? WHERE id = ?`, quantity, petID)
	if errors.Is(err, errNoChange) { // the pet has been deleted
		return nil
	}
	return err
}

func (d *database) book(ctx context.Context, customer string, order api.Order) error {
	const insert = `INSERT INTO orders (id, customer, pet_id, quantity, amount, charge_id) VALUES (?, ?, ?, ?, ?, ?)`
	return d.change(ctx, d.result(ctx, order), insert, order.ID, customer, order.PetID, order.Quantity, order.Amount, order.ChargeID)
}

func (d *database) orders(ctx context.Context, customer string) ([]api.Order, error) {
	rows, err := d.db.QueryContext(ctx, `SELECT id, pet_id, quantity, amount, charge_id FROM orders WHERE customer = ? ORDER BY seq`, customer)
	if err != nil {
		return nil, err
	}
	return collect(rows, func(o *api.Order) error { return rows.Scan(&o.ID, &o.PetID, &o.Quantity, &o.Amount, &o.ChargeID) })
}

func (d *database) addPet(ctx context.Context, pet api.Pet, respond responder) error {
	return d.change(ctx, d.response(ctx, respond), `INSERT INTO pets (id, name, stock) VALUES (?, ?, ?)`, pet.ID, pet.Name, pet.Stock)
}

func (d *database) pets(ctx context.Context) ([]api.Pet, error) {
	rows, err := d.db.QueryContext(ctx, `SELECT id, name, stock FROM pets ORDER BY seq`)
	if err != nil {
		return nil, err
	}
	return collect(rows, func(p *api.Pet) error { return rows.Scan(&p.ID, &p.Name, &p.Stock) })
}

func (d *database) deletePet(ctx context.Context, id string) error {
	_, err := d.db.ExecContext(ctx, `DELETE FROM pets WHERE id = ?`, id)
	return err
}

func (d *database) addPhoto(ctx context.Context, photo api.Photo, image []byte, respond responder) error {
	const insert = `INSERT INTO photos (id, pet_id, image) SELECT ?, id, ? FROM pets WHERE id = ?`
	err := d.change(ctx, d.response(ctx, respond), insert, photo.ID, image, photo.PetID)
	if errors.Is(err, errNoChange) {
		return errNotFound
	}
	return err
}

func (d *database) image(ctx context.Context, photoID string) (image []byte, err error) {
	err = d.db.QueryRowContext(ctx, `SELECT image FROM photos WHERE id = ?`, photoID).Scan(&image)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, errNotFound
	}
	return image, err
}

// collect calls scan for each row, and closes rows.
func collect[T any](rows *sql.Rows, scan func(*T) error) ([]T, error) {
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var row T
		if err := scan(&row); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
