-- Reads one lock at one moment. KEYS are those of claim.lua. ARGV has the last byte
-- of the value to return, and the type of a lock's key. The reply is {type, value,
-- PTTL, side key}.
local kind, value = redis.call('TYPE', KEYS[1]).ok, ''
if kind == ARGV[2] then
  value = kind == 'string' and redis.call('GETRANGE', KEYS[1], 0, ARGV[1]) or (holderIn(KEYS[1]) or ''):sub(1, ARGV[1] + 1)
end
local side = KEYS[3] and redis.call('GET', KEYS[3])
return {kind, value, string.format('%d', redis.call('PTTL', KEYS[1])), side or ''}
