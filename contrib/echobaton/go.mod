module github.com/baton/baton/contrib/echobaton

go 1.26.0

require (
	github.com/labstack/echo/v4 v4.16.6
	github.com/baton/baton v0.0.0-20261231203649-ebc2de3ea9e7
)

require (
	github.com/labstack/gommon v0.5.0 // indirect
	github.com/mattn/go-colorable v0.1.15 // indirect
	github.com/mattn/go-isatty v0.0.24 // indirect
	github.com/valyala/bytebufferpool v1.0.0 // indirect
	github.com/valyala/fasttemplate v1.2.2 // indirect
	golang.org/x/crypto v0.58.0 // indirect
	golang.org/x/net v0.62.0 // indirect
	golang.org/x/sync v0.24.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.43.0 // indirect
)

// For work in this checkout. Users get the commit that is required above, or a later one.
replace github.com/baton/baton => ../..
