-- The results and marks that travel with claims, as driver.Cargo describes them.
-- A TTL of 0 deletes a key, which needs no right to DEL.

local MAX_CARGO = 16384
local bytes_left = 16 * MAX_CARGO -- of results to read; renewals wait for this reply too

-- no_room returns an error reply if the server is full. It must come before any write,
-- since a full server lets a script go on once it has begun to write. It then begins
-- to, so that running work can finish. No value ever has the key nothing.
local function no_room(nothing)
  local refused = redis.pcall('SET', nothing, '', 'XX')
  if refused and refused.err and refused.err:find('OOM', 1, true) then
    call('PEXPIRE', nothing, 0)
    return {err = 'OOM the server has reached its maxmemory, and takes no new work'}
  end
end

-- look returns the reply to a try that must not be made, or else any mark that is there.
local function look(result_key, mark_key)
  if call('EXISTS', result_key, mark_key) == 0 then return end
  if bytes_left <= 0 then return AGAIN end
  local result = redis.pcall('GET', result_key)
  if type(result) == 'table' then return unreadable(result_key, result) end
  if result then
    bytes_left = bytes_left - #result
    return {RESULT, #result, #result <= MAX_CARGO and result or ''}
  end
  local mark = redis.pcall('GET', mark_key)
  if type(mark) == 'table' then return unreadable(mark_key, mark) end
  return nil, mark
end

-- unload does a release's part. value is its result, or the mark that it may remove.
local function unload(op, result_key, mark_key, value, life)
  if op == STORE and not call('SET', result_key, value, 'NX', 'PX', life) then
    local left = call('PTTL', result_key) -- a repeat must write too, or WAIT would have nothing to wait for
    if left > 0 then call('PEXPIRE', result_key, left) end
  end
  if op == STORE or redis.pcall('GET', mark_key) == value then call('PEXPIRE', mark_key, 0) end
end
