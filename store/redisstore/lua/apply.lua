-- Applies a batch of calls, and returns a reply for each.
--
-- KEYS are buckets. ARGV[1] has the client's name, and for each bucket the number
-- of its calls in one byte and then the calls. For each bucket, the rest of ARGV
-- has '#' and the field of each call's name.
-- After the replies come the keys of the buckets that were absent.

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
    return op == RELEASE and MISSING or GONE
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
local calls, read, at = ARGV[1], #caller + 1, 2
for k = 1, #KEYS do
  local n = calls:byte(read)
  key, read = KEYS[k], read + 1
  local found = lone or redis.pcall('HMGET', key, unpack(ARGV, at, at + n))
  local failure = found.err and unreadable(key, found) or refusal(key, found[1])

  local _, keep, swept, sweep_at, cursor = nil, 0, 0, now + SWEEP_EVERY, '0'
  values, dirty, token, claims = {}, {}, 0, 0
  if found[1] and not failure then _, token, keep, claims, swept, sweep_at, cursor = unpack_struct(HEADER, found[1]) end
  local idle = claims == 0
  for i = 1, n do values[ARGV[at + i]] = found[i + 1] end
  for i = 1, n do
    local op, id, duration, terms, rest = unpack_struct(CALL, calls, read)
    replies[replied + i], read = failure or apply(ARGV[at + i], op, id, duration, terms), rest
  end
  at, replied = at + 1 + n, replied + n
  if open then save_queues() end

  if not found[1] and not failure then
    absent = absent or {}
    absent[#absent + 1] = key
  end

  -- A bucket is made only for a claim, so that all who miss theirs see why.
  if not failure and (found[1] or token > 0) then
    -- Sweeping keeps pace with growth, and goes on while it finds something.
    if not idle and sweeps_left > 0 and (now >= sweep_at or claims >= swept + SWEEP_GROWTH) then
      local fruitful
      cursor, fruitful = sweep(cursor)
      sweeps_left, swept, sweep_at = sweeps_left - 1, claims, fruitful and now or now + SWEEP_EVERY
    elseif claims < swept then
      swept = claims
    end

    -- A bucket has no TTL, which would let a full server evict it. Older clients
    -- set one when a lease outlasts keep, and none does.
    flush(pack(HEADER, VERSION, token, FOREVER, claims, swept, sweep_at, cursor))
    if keep > 0 and keep < FOREVER then call('PERSIST', key) end
  end
end
for i = 1, absent and #absent or 0 do replies[replied + i] = absent[i] end

if wakes then
  local channels = KEYS[1]:match('^(.*baton:){') .. 'wake:' -- with the keys' prefix
  -- A user with no channel rights is refused here. The waiters then find out by asking.
  for client, message in pairs(wakes) do redis.pcall('PUBLISH', channels .. client, message) end
end
return replies
