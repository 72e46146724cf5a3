-- Returns the value under KEYS[1]. It is a script, since a client may cache a GET.

local value = redis.call('GET', KEYS[1])
-- This changes nothing, but a full server refuses it, before work begins whose
-- result it would have no room for.
if not value then redis.call('SET', KEYS[1], '', 'XX') end
return value
