module github.com/baton/baton/contrib/gocronbaton

go 1.26.0

require (
	github.com/go-co-op/gocron/v2 v2.23.2
	github.com/google/uuid v1.6.0
	github.com/jonboulle/clockwork v0.5.0
	github.com/baton/baton v0.0.0-20261231203649-ebc2de3ea9e7
)

require github.com/robfig/cron/v3 v3.0.1 // indirect

// For work in this checkout. Users get the commit that is required above, or a later one.
replace github.com/baton/baton => ../..
