-- Reads one lock at one moment. KEYS are those of claim.lua, and ARGV[1] is the
-- last byte of the value to return. The reply is {type, value, PTTL, side key}.
local kind = redis.call('TYPE', KEYS[1]).ok
local value = kind == 'string' and redis.call('GETRANGE', KEYS[1], 0, ARGV[1])
local side = KEYS[3] and redis.call('GET', KEYS[3])
return {kind, value or '', string.format('%d', redis.call('PTTL', KEYS[1])), side or ''}
