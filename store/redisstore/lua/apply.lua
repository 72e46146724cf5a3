-- Applies a batch of calls, and returns a reply for each.
--
-- KEYS are buckets. For each, ARGV[1] has the number of its calls in one byte and
-- then the calls, and the rest of ARGV has '#' and the field of each call's name.

local CALL = '>Bc32dHc0' -- kind, the claim's ID, its TTL or the delay of a release, TERMS if it is new
local SWEEP_EVERY, SWEEP_GROWTH, SWEEP_FIELDS = 1e6, 16, 64
local KEEP_SLACK = 1e6

local rule
local sweeps_left = 4

-- apply takes and frees an uncontended name by itself, with one field.
local function apply(field, op, id, duration, terms)
  local value = values[field]
  if not value and op <= TRY then
    local expires = now + duration
    if expires > needed then needed = expires end
    claims = claims + 1
    put(field, pack(CLAIM, HOLDING, expires, id, 0, next_token(), now, '', '') .. terms)
    return token
  elseif not value then
    return GONE
  elseif op == RELEASE and duration == 0 then
    local state, _, holder = unpack_struct('>Bdc32', value)
    if state == HOLDING and holder == id then
      claims = claims - 1
      put(field, false)
      return DONE
    end
  end
  rule = rule or queue_rule()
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
  return page[1], claims < before
end

local replies, replied = {}, 0
local calls, read, at = ARGV[1], 1, 2
for k = 1, #KEYS do
  local n = calls:byte(read)
  key, read = KEYS[k], read + 1
  local found = redis.pcall('HMGET', key, unpack(ARGV, at, at + n))
  local failure = found.err and unreadable(key, found) or refusal(key, found[1])

  local _, keep, swept, sweep_at, cursor = nil, 0, 0, now + SWEEP_EVERY, '0'
  values, dirty, token, claims, needed = {}, {}, 0, 0, 0
  if found[1] and not failure then _, token, keep, claims, swept, sweep_at, cursor = unpack_struct(HEADER, found[1]) end
  local idle = claims == 0
  for i = 1, n do values[ARGV[at + i]] = found[i + 1] end
  for i = 1, n do
    local op, id, duration, terms, rest = unpack_struct(CALL, calls, read)
    replies[replied + i], read = failure or apply(ARGV[at + i], op, id, duration, terms), rest
  end
  at, replied = at + 1 + n, replied + n

  if not failure then
    -- Sweeping keeps pace with growth, and goes on while it finds something.
    if not idle and sweeps_left > 0 and (now >= sweep_at or claims >= swept + SWEEP_GROWTH) then
      local fruitful
      cursor, fruitful = sweep(cursor)
      sweeps_left, swept, sweep_at = sweeps_left - 1, claims, fruitful and now or now + SWEEP_EVERY
    elseif claims < swept then
      swept = claims
    end

    -- A bucket with claims expires after the last of them, in case their clients
    -- all die. An empty one stays, for the sake of its counter.
    local kept = keep
    if token > needed then needed = token end
    if claims == 0 then keep = 0 elseif needed > keep then keep = needed + KEEP_SLACK end
    flush(pack(HEADER, VERSION, token, keep, claims, swept, sweep_at, cursor))
    if keep > kept then
      call('PEXPIREAT', key, string.format('%d', keep / 1000))
    elseif keep < kept then
      call('PERSIST', key)
    end
  end
end

if wakes then
  -- A user with no channel rights is refused here. The waiters then find out by asking.
  for client, messages in pairs(wakes) do redis.pcall('PUBLISH', 'baton:wake:' .. client, table.concat(messages)) end
end
return replies
