package: main
output: api.gen.go
generate: {models: true, std-http-server: true}
