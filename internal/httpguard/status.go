package httpguard

import "net/http"

// Transient reports a status that says that the server could not do the work just now.
func Transient(status int) bool {
	return status >= 500 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
}

// AsksAgain reports a status after which the same request can succeed later, elsewhere,
// or with other headers or credentials. None of those is compared, so a replay would
// keep that request from ever succeeding.
func AsksAgain(status int) bool {
	switch status {
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
		http.StatusUnauthorized, http.StatusForbidden, http.StatusNotAcceptable, http.StatusProxyAuthRequired,
		http.StatusLengthRequired, http.StatusPreconditionFailed, http.StatusUnsupportedMediaType,
		http.StatusExpectationFailed, http.StatusMisdirectedRequest, http.StatusLocked, http.StatusTooEarly,
		http.StatusUpgradeRequired, http.StatusPreconditionRequired, http.StatusRequestHeaderFieldsTooLarge:
		return true
	}
	return false
}

// Final reports a status that is stored by default.
func Final(status int) bool { return !Transient(status) && !AsksAgain(status) }
