package sqlstore

import (
	"fmt"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
)

// ReadPoll reads the parameter "poll". The pause is zero without it.
func ReadPoll(params address.Params) (time.Duration, error) {
	poll, err := params.Duration("poll", 0)
	if err != nil || poll <= 0 && params.Has("poll") {
		return 0, fmt.Errorf("%w store URL: poll=%q is not a duration above zero, such as 50ms", driver.ErrInvalid, params["poll"])
	}
	return poll, nil
}

// ReadGrace reads the parameter "failover_grace".
func ReadGrace(params address.Params) (time.Duration, error) {
	grace, err := params.Grace("failover_grace", storekit.DefaultGrace)
	if err != nil {
		return 0, fmt.Errorf("%w store URL: %w", driver.ErrInvalid, err)
	}
	return grace, nil
}
