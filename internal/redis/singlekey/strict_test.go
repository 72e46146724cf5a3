package singlekey

import "github.com/baton/baton/internal/redis/redisconn"

// strictFormat makes Redis fail on %d with a fraction, as Dragonfly's newer Lua does.
const strictFormat = `local format = string.format
local string = {format = function(text, ...)
  for _, n in ipairs({...}) do assert(type(n) ~= 'number' or n % 1 == 0, 'a number has no integer representation') end
  return format(text, ...)
end}
`

// All the tests of this package run with it.
func init() {
	claimScript = redisconn.NewClaimScript(strictFormat + valueSource + claimSource)
	lookScript = redisconn.NewScript(strictFormat + valueSource + lookSource)
}
