package sqlstore

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/baton/baton/driver"
)

// CutPoll takes the parameter "poll" out of a URL. The pause is zero without it.
func CutPoll(u *url.URL) (rest *url.URL, poll time.Duration, err error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, 0, fmt.Errorf("%w store URL: write its parameters as name=value&name=value, percent-encoded", driver.ErrInvalid)
	}
	for key, values := range query {
		if !strings.EqualFold(strings.TrimSpace(key), "poll") {
			continue
		}
		delete(query, key)
		text := strings.ToLower(strings.ReplaceAll(values[len(values)-1], " ", ""))
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		if poll, err = time.ParseDuration(text); err != nil || poll <= 0 {
			return nil, 0, fmt.Errorf("%w store URL: poll=%q is not a duration above zero, such as 50ms", driver.ErrInvalid, text)
		}
	}
	cut := *u
	cut.RawQuery = query.Encode()
	return &cut, poll, nil
}
