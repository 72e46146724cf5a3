-- Removes KEYS[1], with the rights that saving needs: a TTL of 0 deletes a key.

if redis.call('PEXPIRE', KEYS[1], 0) == 0 then
  -- A repeat must write too, or WAIT would have nothing to wait for.
  redis.call('SET', KEYS[1], '')
  redis.call('PEXPIRE', KEYS[1], 0)
end
return 1
