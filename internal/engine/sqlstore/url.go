package sqlstore

import (
	"fmt"
	"math"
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
	grace, err := params.Duration("failover_grace", storekit.DefaultGrace)
	if err != nil || grace < 0 || grace > math.MaxInt64/2 {
		return 0, fmt.Errorf("%w store URL: failover_grace=%q is not a duration such as 30s", driver.ErrInvalid, params["failover_grace"])
	}
	return grace, nil
}
