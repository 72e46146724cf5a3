-- Keeps ARGV[1] under KEYS[1] for ARGV[2] milliseconds, unless a value is there.

if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then
  -- A repeat must write too, or WAIT would have nothing to wait for.
  local left = redis.call('PTTL', KEYS[1])
  if left > 0 then redis.call('PEXPIRE', KEYS[1], left) end
end
return 1
