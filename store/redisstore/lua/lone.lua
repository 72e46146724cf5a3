-- What a call looks like, and a short cut for a batch of one that takes or frees
-- an uncontended name. It comes first, since making the functions that follow
-- costs the server more than the call itself.

local CALL = '>Bc32dHc0' -- kind, the claim's ID, its TTL or the delay of a release, TERMS if it is new
local ENQUEUE, TRY, RENEW, RELEASE, RENEW_HELD, REVOKE = 1, 2, 3, 4, 5, 6
local MARK, STORE = 7, 8 -- a try with cargo, and a release with a result; 9 is one with only its mark
local CARGO = '>I4c0s' -- follows those: the mark or the result, and its life in milliseconds
local DONE, GONE, AGAIN = 0, 0, -1 -- replies; a token means that the claim holds
local MISSING, UNFINISHED = -2, -3 -- of a release: its claim was not live; it was, and AGAIN
local NO_BUCKET = -4 -- of a new claim: its bucket is absent, and may not be made yet
local RESULT, MARKED = -5, -6 -- begin a list: the size and the result; the token and another mark
local SWEEP_EVERY, SWEEP_GROWTH, SWEEP_FIELDS = 1e6, 16, 64

local lone = #ARGV == 3 and redis.pcall('HMGET', KEYS[1], '#', ARGV[3])
if lone and lone[1] and lone[1]:byte() == VERSION then
  local key, field, value = KEYS[1], ARGV[3], lone[2]
  local op, id, duration, terms, rest = unpack_struct(CALL, ARGV[1], 4)
  local _, token, keep, claims, swept, sweep_at, cursor = unpack_struct(HEADER, lone[1])
  local tidy = keep == 0 and (claims == 0 or now < sweep_at and claims + 1 < swept + SWEEP_GROWTH)
  if op == MARK and tidy and not value and call('EXISTS', KEYS[3], KEYS[4]) == 0 then
    local mark, life = unpack_struct(CARGO, ARGV[1], rest)
    call('SET', KEYS[4], mark, 'PX', life) -- the first write, which a full server refuses
    op = TRY
  elseif op == STORE then
    local result, life = unpack_struct(CARGO, ARGV[1], rest)
    local stored = redis.pcall('SET', KEYS[3], result, 'NX', 'PX', life)
    if stored and stored.ok then
      call('PEXPIRE', KEYS[4], 0)
      op = RELEASE
    end
  end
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
