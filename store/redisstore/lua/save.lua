-- Keeps ARGV[1] under KEYS[1] for ARGV[2] milliseconds, unless a value is there.

-- For a repeat, PEXPIRE gives WAIT a write to wait for. For a new key it changes
-- nothing, but a full server lets a script go on once it has begun to write, and
-- the work whose result this is has been done.
local left = redis.call('PTTL', KEYS[1])
if left ~= -1 then redis.call('PEXPIRE', KEYS[1], left == -2 and ARGV[2] or math.max(left, 1)) end
redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
return 1
