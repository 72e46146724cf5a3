-- Keeps ARGV[2] under KEYS[1] for ARGV[3] milliseconds, or removes the key if ARGV[2] is
-- empty. But if it has a value that is neither ARGV[1] nor ARGV[2], that is the reply.

local key, old, new = KEYS[1], ARGV[1], ARGV[2]
local found = redis.call('GET', key)
if found and (found == '' or found ~= old and found ~= new) then return {found} end

-- A full server refuses only a SET that is the first write. So it takes no new mark,
-- and still renews and removes one.
if new == '' then
  if redis.call('PEXPIRE', key, 0) == 0 then -- a repeat must write too, for WAIT
    redis.call('SET', key, '')
    redis.call('PEXPIRE', key, 0)
  end
elseif found == new then
  redis.call('PEXPIRE', key, ARGV[3])
else
  redis.call('SET', key, new, 'PX', ARGV[3])
end
return {0}
