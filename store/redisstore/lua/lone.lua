-- What a call looks like, and a short cut for a batch of one that takes or frees
-- an uncontended name. It comes first, since making the functions that follow
-- costs the server more than the call itself.

local CALL = '>Bc32dHc0' -- kind, the claim's ID, its TTL or the delay of a release, TERMS if it is new
local ENQUEUE, TRY, RENEW, RELEASE, RENEW_HELD = 1, 2, 3, 4, 5
local DONE, GONE, AGAIN = 0, 0, -1 -- replies; a token means that the claim holds
local MISSING, UNFINISHED = -2, -3 -- of a release: its claim was not live; it was, and AGAIN
local SWEEP_EVERY, SWEEP_GROWTH, SWEEP_FIELDS = 1e6, 16, 64
local FOREVER = 2 ^ 53

local lone = #ARGV == 3 and redis.pcall('HMGET', KEYS[1], '#', ARGV[3])
if lone and lone[1] and lone[1]:byte() == VERSION then
  local key, field, value = KEYS[1], ARGV[3], lone[2]
  local op, id, duration, terms = unpack_struct(CALL, ARGV[1], 18)
  local _, token, keep, claims, swept, sweep_at, cursor = unpack_struct(HEADER, lone[1])
  local tidy = keep == FOREVER and (claims == 0 or now < sweep_at and claims + 1 < swept + SWEEP_GROWTH)
  if tidy and not value and op <= TRY then
    token = token < now and now or token + 1
    call('HSET', key, '#', pack(HEADER, VERSION, token, keep, claims + 1, swept, sweep_at, cursor),
      field, pack(CLAIM, HOLDING, now + duration, id, 0, token, now, '', '') .. terms)
    return {token}
  elseif tidy and value and op == RELEASE and duration == 0 then
    local state, expires, holder = unpack_struct('>Bdc32', value)
    if state == HOLDING and holder == id then
      call('HDEL', key, field)
      call('HSET', key, '#', pack(HEADER, VERSION, token, keep, claims - 1, math.min(swept, claims - 1), sweep_at, cursor))
      return {expires > now and DONE or MISSING}
    end
  end
end
