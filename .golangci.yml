version: "2"
run:
  tests: true
  allow-parallel-runners: true
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, revive, unconvert, usestdlibvars]
  settings:
    misspell:
      mode: restricted
    errcheck:
      # Printing to a terminal, and closing what was only read, have no useful failure.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(.*\)'
formatters:
  enable: [gofmt]
