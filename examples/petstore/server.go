package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/idemgen/idemgen/examples/petstore/api"
	"github.com/idemgen/idemgen/examples/petstore/bank"
	idempotency "github.com/idemgen/idemgen/runtime"
)

const (
	maxPhotoBytes = 8 << 20

	// Every pet has this price, in cents, and starts with this stock.
	price, fullStock = 250, 1000
)

var errNotFound = errors.New("not found")

// A responder renders the response to a change.
type responder = func(http.ResponseWriter) error

// storage holds the petstore's data. Storage that also has the keys commits each
// change together with its step's result, or with the response that comes with it.
type storage interface {
	// reserve takes pets from the stock, and free puts them back.
	reserve(ctx context.Context, petID string, quantity int) (reservation, error)
	free(ctx context.Context, petID string, quantity int) error
	book(ctx context.Context, customer string, order api.Order) error
	orders(ctx context.Context, customer string) ([]api.Order, error)
	addPet(ctx context.Context, pet api.Pet, respond responder) error
	pets(ctx context.Context) ([]api.Pet, error)
	deletePet(ctx context.Context, id string) error
	addPhoto(ctx context.Context, photo api.Photo, image []byte, respond responder) error
	image(ctx context.Context, photoID string) ([]byte, error)
}

// server has the API's handlers. None of them reads a key or looks for a
// duplicate: the guard calls a handler only for a request without a stored response.
type server struct {
	guard     *idempotency.Guard
	data      storage
	bank      bank.Client
	orderTime time.Duration
}

var _ api.StrictServerInterface = (*server)(nil)

func (s *server) ListOrders(ctx context.Context, _ api.ListOrdersRequestObject) (api.ListOrdersResponseObject, error) {
	orders, err := s.data.orders(ctx, customer(ctx))
	return api.ListOrders200JSONResponse(orders), err
}

func (s *server) CreatePet(ctx context.Context, request api.CreatePetRequestObject) (api.CreatePetResponseObject, error) {
	if name := request.Body.Name; name == "" || strings.ContainsFunc(name, unicode.IsControl) {
		const status = http.StatusBadRequest
		return api.CreatePetdefaultApplicationProblemPlusJSONResponse{StatusCode: status, Body: problem(status, "A pet needs a name, without control characters.")}, nil
	}
	pet := api.Pet{ID: newID("pet"), Name: request.Body.Name, Stock: fullStock}
	response := api.CreatePet201JSONResponse(pet)
	if err := s.data.addPet(ctx, pet, response.VisitCreatePetResponse); err != nil {
		return nil, err
	}
	return response, nil
}

func (s *server) ListPets(ctx context.Context, _ api.ListPetsRequestObject) (api.ListPetsResponseObject, error) {
	pets, err := s.data.pets(ctx)
	return api.ListPets200JSONResponse(pets), err
}

func (s *server) DeletePet(ctx context.Context, request api.DeletePetRequestObject) (api.DeletePetResponseObject, error) {
	return api.DeletePet204Response{}, s.data.deletePet(ctx, request.PetID)
}

func (s *server) UploadPhoto(ctx context.Context, request api.UploadPhotoRequestObject) (api.UploadPhotoResponseObject, error) {
	refuse := func(status int, detail string) (api.UploadPhotoResponseObject, error) {
		return api.UploadPhotodefaultApplicationProblemPlusJSONResponse{StatusCode: status, Body: problem(status, detail)}, nil
	}
	image, err := readPart(request.Body, "photo", maxPhotoBytes+1)
	switch {
	case err != nil:
		return refuse(http.StatusBadRequest, "The form needs a complete part named photo.")
	case len(image) > maxPhotoBytes:
		return refuse(http.StatusRequestEntityTooLarge, "A photo can have at most 8 MiB.")
	}

	photo := api.Photo{ID: newID("photo"), PetID: request.PetID, Size: len(image)}
	response := api.UploadPhoto201JSONResponse(photo)
	switch err := s.data.addPhoto(ctx, photo, image, response.VisitUploadPhotoResponse); {
	case errors.Is(err, errNotFound):
		return refuse(http.StatusNotFound, "There is no such pet.")
	case err != nil:
		return nil, err
	}
	return response, nil
}

func (s *server) GetPhoto(ctx context.Context, request api.GetPhotoRequestObject) (api.GetPhotoResponseObject, error) {
	image, err := s.data.image(ctx, request.PhotoID)
	if errors.Is(err, errNotFound) {
		const status = http.StatusNotFound
		return api.GetPhotodefaultApplicationProblemPlusJSONResponse{StatusCode: status, Body: problem(status, "There is no such photo.")}, nil
	}
	return api.GetPhoto200ApplicationOctetStreamResponse{Body: bytes.NewReader(image), ContentLength: int64(len(image))}, err
}

// readPart returns the start of a form's part, up to limit bytes.
func readPart(form *multipart.Reader, name string, limit int64) ([]byte, error) {
	for {
		part, err := form.NextPart()
		if err != nil {
			return nil, err
		}
		if part.FormName() == name {
			return io.ReadAll(io.LimitReader(part, limit))
		}
	}
}

func newID(kind string) string { return kind + "_" + strings.ToLower(rand.Text()[:16]) }
