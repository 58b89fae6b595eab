module bench/peers/rein

go 1.26.0

require (
	bench v0.0.0
	github.com/rein/rein v0.0.0
)

require (
	github.com/bmatcuk/doublestar/v4 v4.10.9 // indirect
	github.com/go-json-experiment/json v1.27.2 // indirect
	github.com/google/jsonschema-go v0.4.3 // indirect
	golang.org/x/image v0.49.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

replace bench => ../..

replace github.com/rein/rein => ../../..
