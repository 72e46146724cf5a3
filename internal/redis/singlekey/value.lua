-- Both scripts begin with this file.

-- holderIn returns what stands for the holder in a hash of the Redisson layout:
-- baton's record, or Redisson's field '<client>:<thread>', which counts re-entries.
-- Any other hash is somebody's data, and gives false. So is one of Redisson's form that
-- has no TTL, such as a cart with the one field 'sku:7'.
local function holderIn(key)
  if redis.call('HLEN', key) ~= 1 then return false end
  local field, value = unpack(redis.call('HGETALL', key))
  if field == 'baton' then return value:find('^baton/%d+ ') and value or false end
  return field:find(':%-?%d+$') and value:find('^%d+$') and redis.call('PTTL', key) >= 0 and field or false
end

