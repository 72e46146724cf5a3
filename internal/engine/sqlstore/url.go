package sqlstore

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/address"
)

// ReadPoll reads the parameter "poll". The pause is zero without it.
func ReadPoll(params address.Params) (time.Duration, error) {
	if !params.Has("poll") {
		return 0, nil
	}
	text := strings.ToLower(strings.ReplaceAll(params["poll"], " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	poll, err := time.ParseDuration(text)
	if err != nil || poll <= 0 {
		return 0, fmt.Errorf("%w store URL: poll=%q is not a duration above zero, such as 50ms", driver.ErrInvalid, text)
	}
	return poll, nil
}
