module github.com/baton/baton/contrib/grpcbaton

go 1.26.0

require (
	github.com/baton/baton v0.0.0-20261231203649-ebc2de3ea9e7
	google.golang.org/grpc v1.83.2
	google.golang.org/protobuf v1.36.12
)

require (
	golang.org/x/net v0.62.0 // indirect
	golang.org/x/sync v0.24.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.43.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260803160001-6ac0973c030d // indirect
)

// For work in this checkout. Users get the commit that is required above, or a later one.
replace github.com/baton/baton => ../..
