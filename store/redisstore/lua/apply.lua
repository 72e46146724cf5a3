-- Applies a batch of calls, and returns a reply for each.
--
-- KEYS are the buckets. If calls have cargo, a key that no value has comes next, and then
-- the keys of each one's result and mark.
-- ARGV[1] has the number of buckets in one byte, and for each bucket the number of its calls
-- in one byte, a byte that is 1 if it may be made, and then the calls. For each bucket, the
-- rest of ARGV has '#' and the field of each call's name.
-- After the replies come the keys of the buckets that were needed and absent.

local rule, save_queues
local sweeps_left = 4

-- apply takes and frees an uncontended name by itself, and renews a hold, each
-- with one field.
local function apply(field, op, id, duration, terms)
  local value = values[field]
  if open and open[field] then
    return rule(field, op, id, duration, terms)
  elseif not value and op <= TRY then
    claims = claims + 1
    put(field, pack(CLAIM, HOLDING, now + duration, id, 0, next_token(), now, '', '') .. terms)
    return token
  elseif not value then
    return (op == RELEASE or op == REVOKE) and MISSING or GONE
  elseif op == RELEASE and duration == 0 then
    local state, expires, holder = unpack_struct('>Bdc32', value)
    if state == HOLDING and holder == id then
      claims = claims - 1
      put(field, false)
      return expires > now and DONE or MISSING
    end
  elseif op == RENEW_HELD then
    local own = value:byte() == QUEUE and 'c' .. id .. field or field
    local claim = get(own)
    if claim then
      local state, expires, holder, released, ticket = unpack_struct('>Bdc32Bd', claim)
      if state == HOLDING and holder == id and released == 0 and expires > now then
        put(own, pack('>Bd', HOLDING, now + duration) .. claim:sub(10))
        return ticket
      end
    end
  end
  if not rule then rule, save_queues = queue_rule() end
  return rule(field, op, id, duration, terms)
end

-- sweep removes the lapsed claims among the next few fields, since their names
-- may never be used again. It returns the next cursor, and whether it found any.
local function sweep(cursor)
  local page = call('HSCAN', key, cursor, 'COUNT', SWEEP_FIELDS)
  local found, before = page[2], claims
  for i = 1, #found, 2 do
    local field = found[i]
    if values[field] == nil then values[field] = found[i + 1] end
    local value = values[field]
    if value and field ~= '#' and value:byte() ~= QUEUE then
      local _, expires, id = unpack_struct('>Bdc32', value)
      if expires <= now then
        if field:sub(1, 1) == 'c' then field = field:sub(34) end
        get(field)
        apply(field, RELEASE, id, 0)
      end
    end
  end
  if open then save_queues() end
  return page[1], claims < before
end

local replies, replied, absent = {}, 0, nil
local calls, read, at = ARGV[1], 2, 2
local buckets = calls:byte()
local full, cargo_at = #KEYS > buckets and no_room(KEYS[buckets + 1]), buckets + 2
for k = 1, buckets do
  local n, may_make = calls:byte(read, read + 1)
  key, read = KEYS[k], read + 2
  local found = lone or redis.pcall('HMGET', key, unpack(ARGV, at, at + n))
  local failure = found.err and unreadable(key, found) or refusal(key, found[1])

  local _, keep, swept, sweep_at, cursor = nil, 0, 0, now + SWEEP_EVERY, '0'
  values, dirty, token, claims = {}, {}, 0, 0
  if found[1] and not failure then _, token, keep, claims, swept, sweep_at, cursor = unpack_struct(HEADER, found[1]) end
  local idle = claims == 0
  for i = 1, n do values[ARGV[at + i]] = found[i + 1] end
  local barred = full or not found[1] and may_make == 0 and NO_BUCKET -- the reply to a new claim
  local needed = n -- by so many calls; a replay neither writes the bucket nor misses it
  for i = 1, n do
    local op, id, duration, terms, rest = unpack_struct(CALL, calls, read)
    local field, reply = ARGV[at + i], failure
    if op < MARK then
      reply = reply or op <= TRY and barred or apply(field, op, id, duration, terms)
    else
      local result_key, mark_key, value, life, mark = KEYS[cargo_at], KEYS[cargo_at + 1]
      value, life, rest = unpack_struct(CARGO, calls, rest)
      cargo_at = cargo_at + 2
      if not failure and op == MARK then
        reply, mark = look(result_key, mark_key)
        if reply then needed = needed - 1 else reply = barred or apply(field, TRY, id, duration, terms) end
        if type(reply) == 'number' and reply > 0 then
          if mark and mark ~= value then reply = {MARKED, reply, mark} else call('SET', mark_key, value, 'PX', life) end
        end
      elseif not failure then
        unload(op, result_key, mark_key, value, life)
        reply = apply(field, RELEASE, id, 0)
      end
    end
    replies[replied + i], read = reply, rest
  end
  at, replied = at + 1 + n, replied + n
  if open then save_queues() end

  local used = needed > 0 and not failure
  if used and not found[1] then
    absent = absent or {}
    absent[#absent + 1] = key
  end

  -- A bucket is made only for a claim, so that all who miss theirs see why.
  if used and (found[1] or token > 0) then
    -- Sweeping keeps pace with growth, and goes on while it finds something.
    if not idle and sweeps_left > 0 and (now >= sweep_at or claims >= swept + SWEEP_GROWTH) then
      local fruitful
      cursor, fruitful = sweep(cursor)
      sweeps_left, swept, sweep_at = sweeps_left - 1, claims, fruitful and now or now + SWEEP_EVERY
    elseif claims < swept then
      swept = claims
    end

    -- A TTL would let a full server evict the bucket. A stored one may have one if keep is set.
    flush(pack(HEADER, VERSION, token, 0, claims, swept, sweep_at, cursor))
    if keep > 0 then call('PERSIST', key) end
  end
end
for i = 1, absent and #absent or 0 do replies[replied + i] = absent[i] end

if wakes then
  local channels = KEYS[1]:match('^(.*baton:){') .. 'wake:' -- with the keys' prefix
  -- A user with no channel rights is refused here. The waiters then find out by asking.
  for client, message in pairs(wakes) do redis.pcall('PUBLISH', channels .. client, message) end
end
return replies
