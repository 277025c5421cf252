package api

//go:generate go tool idemgen openapi.yaml
