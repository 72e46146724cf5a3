-- The queue rule, on a doubly linked list. No step walks the waiters, so a
-- hand-off costs the same however many there are.
--
-- A queue has, besides its head and tail:
--
--   front    the first claim that waits; '' if none
--   lead     how many claims stand before front; they hold, so they have one mode
--   widest   no waiter has a higher limit, so none is granted from further back
--   due      before this time no lapse can let a waiter in; 0 after a removal
--   oldest   none of the claims before front expires before this time

local NOTICE = '>c32d' -- a claim's ID and its token

local wakes -- by client, the message to publish
local open  -- by field, the queues that are loaded and not yet saved

-- Most calls never need this part, so its closures are made on demand.
local function queue_rule()
  local EXCLUSIVE, COUNTED = 0, 2
  local OWNER_AT, LONG_WALK = 30, 16
  local min, max, NEVER = math.min, math.max, 2 ^ 53
  open = {}

  -- A script does a few milliseconds of work at most. What is left over is
  -- answered AGAIN, and the client asks again. Only changes can cut a call
  -- short, so that each attempt makes progress.
  local reads_left, changes_left = 1000, 250
  local function spend()
    changes_left = changes_left - 1
    return changes_left >= 0
  end

  -- Each table is made with all its fields, since growing one is slow.
  local function decode(value, apart)
    local state, expires, id, released, ticket, since, prev, next, at = unpack_struct(CLAIM, value)
    local ttl, mode, limit, client = unpack_struct(TERMS, value, at)
    reads_left = reads_left - 1
    return {
      state = state, expires = expires, id = id, released = released, token = ticket, since = since, prev = prev, next = next,
      ttl = ttl, mode = mode, limit = limit, client = client, terms = value:sub(at), apart = apart, changed = false,
    }
  end

  local function encode(c)
    return pack(CLAIM, c.state, c.expires, c.id, c.released, c.token, c.since, c.prev, c.next) .. c.terms
  end

  local function load(field)
    local q = {
      field = field, seen = {}, head = '', tail = '', front = '', lead = 0, widest = 0, due = 0, oldest = 0,
      stale = false, ragged = false, linked = false, caller = false,
    }
    local value = get(field)
    if value and value:byte() == QUEUE then
      local _, at
      _, q.head, q.tail, q.front, q.lead, q.widest, q.due, q.oldest, at = unpack_struct(LINKS, value)
      q.linked, q.stale, q.ragged = true, flags_at(value, at)
    elseif value then
      local c = decode(value, false)
      q.seen[c.id], q.head, q.tail, q.lead, q.widest = c, c.id, c.id, 1, c.limit
    end
    return q
  end

  local function claim(q, id)
    if q.seen[id] == nil and id ~= '' and q.linked then
      local value = get('c' .. id .. q.field)
      q.seen[id] = value and decode(value, true)
    end
    return q.seen[id]
  end

  local function save(q)
    local lone = q.head == q.tail and q.front == '' and claim(q, q.head)
    for id, c in pairs(q.seen) do
      if c and c ~= lone and (c.changed or not c.apart) then put('c' .. id .. q.field, encode(c)) end
    end
    if lone then
      if lone.apart then put('c' .. lone.id .. q.field, false) end
      put(q.field, encode(lone))
    else
      local flags = (q.stale and STALE or 0) + (q.ragged and q.front ~= '' and RAGGED or 0)
      put(q.field, q.head ~= '' and pack(LINKS .. 'B', QUEUE, q.head, q.tail, q.front, q.lead, q.widest, q.due, q.oldest, flags))
    end
  end

  local function append(q, id, duration, terms)
    local last = claim(q, q.tail)
    if last and last.token > token then token = last.token end -- whatever became of the counter
    local _, mode, limit, client = unpack_struct(TERMS, terms)
    local c = {
      state = WAITING, expires = now + duration, id = id, released = 0, token = next_token(), since = now, prev = q.tail, next = '',
      ttl = duration, mode = mode, limit = limit, client = client, terms = terms, apart = false, changed = true,
    }
    if last then last.next, last.changed = id, true else q.head = id end
    -- Behind a waiter, only a counted claim can hold.
    if q.front == '' or c.mode == COUNTED then q.due = 0 end
    if q.front == '' then q.front = id end
    q.seen[id], q.tail, q.widest, claims = c, id, max(q.widest, c.limit), claims + 1
    return c
  end

  local function unlink(q, c)
    if c.id == q.front then
      q.front = c.next
    elseif c.state == HOLDING and (q.front == '' or c.token < claim(q, q.front).token) then
      q.lead = q.lead - 1
    end
    local before, after = claim(q, c.prev), claim(q, c.next)
    if before then before.next, before.changed = c.next, true else q.head = c.next end
    if after then after.prev, after.changed = c.prev, true else q.tail = c.prev end
    if c.apart then put('c' .. c.id .. q.field, false) end
    q.seen[c.id], q.due, claims = false, 0, claims - 1
    q.stale = q.stale or c.limit == q.widest
  end

  -- wake sends a claim its token as a grant, or 0 as a hint to ask again.
  local function wake(c, ticket)
    wakes = wakes or {}
    wakes[c.client] = (wakes[c.client] or '') .. pack(NOTICE, c.id, ticket)
  end

  -- narrow lowers widest to the highest limit among the waiters.
  local function narrow(q)
    local c, widest = claim(q, q.front), 0
    while c and widest < q.widest do
      if c.state == WAITING then widest = max(widest, c.limit) end
      c = claim(q, c.next)
    end
    q.widest, q.stale = widest, false
  end

  -- Any counted holder's lapse frees a place, not only the first one's.
  local function prune_holders(q)
    local c, oldest = claim(q, q.head), NEVER
    while c.id ~= q.front do
      if c.expires > now then oldest = min(oldest, c.expires)
      elseif spend() then unlink(q, c)
      else return false end
      c = claim(q, c.next)
    end
    q.oldest = oldest
    return true
  end

  -- promote grants from the front on, and returns the earliest expiry it saw.
  local function promote(q, mode)
    local id, ahead, due = q.front, q.lead, NEVER
    while id ~= '' and (ahead == 0 or mode ~= EXCLUSIVE) do
      local c = claim(q, id)
      if c.expires <= now then
        if not spend() then return end
        unlink(q, c)
      else
        due = min(due, c.expires)
        if c.mode ~= mode or mode == COUNTED and ahead >= q.widest and c.state == WAITING then break end
        if c.state == WAITING and (mode ~= COUNTED or ahead < c.limit) then
          if id ~= q.caller then
            if not spend() then return end
            wake(c, c.token)
          end
          c.state, c.since, c.changed = HOLDING, now, true
          q.stale, q.ragged = q.stale or c.limit == q.widest, q.ragged or id ~= q.front
        end
        if c.state == HOLDING and id == q.front then
          q.front, q.lead, q.oldest = c.next, q.lead + 1, min(q.oldest, c.expires)
        end
        ahead = ahead + 1
      end
      id = c.next
    end
    if q.stale and ahead - q.lead > LONG_WALK then narrow(q) end
    return due
  end

  -- settle drops the lapsed claims that stand in the way and grants what they
  -- blocked. It leaves q.due exact if that is before horizon, and returns
  -- false if the script has no time left.
  local function settle(q, horizon)
    if q.due > horizon then return true end
    q.due = 0
    local head = claim(q, q.head)
    while head and head.expires <= now do
      if not spend() then return false end
      unlink(q, head)
      head = claim(q, q.head)
    end
    if not head then return true end
    local contested = head.mode == COUNTED and q.front ~= ''
    if contested and q.oldest <= horizon and not prune_holders(q) then return false end
    local due = promote(q, head.mode)
    if not due then return false end
    q.due = min(due, head.expires, contested and q.oldest or NEVER)
    return true
  end

  local function holder(q)
    return claim(q, q.head).terms:sub(OWNER_AT)
  end

  -- A waiter watches the claim just before it, so a lapse stirs one waiter and
  -- not all. That is enough for an exclusive one, which cannot hold before
  -- that claim has gone. The others also watch the holders.
  local function report(q, c)
    while c.state == WAITING and c.prev ~= '' and claim(q, c.prev).expires <= now do
      if not spend() then return AGAIN end
      unlink(q, claim(q, c.prev))
    end
    local watchful = c.state == WAITING and c.mode ~= EXCLUSIVE
    if not settle(q, watchful and now + c.ttl / 3 or now) then return AGAIN end
    if c.state == HOLDING then return c.token end
    local recheck = min(claim(q, c.prev).expires, watchful and q.due or NEVER)
    return {c.token, recheck - now, holder(q), c.prev}
  end

  local function ask(q, op, id, duration, terms)
    local c = claim(q, id)
    if c and c.expires <= now then
      unlink(q, c)
      c = nil
    end
    if c and c.released == 0 then
      c.expires, c.changed = now + duration, true
      if op == RENEW_HELD and c.state == HOLDING then return c.token end
      return report(q, c)
    elseif c or op > TRY then
      return settle(q, now) and GONE or AGAIN
    end
    c = append(q, id, duration, terms)
    local reply = report(q, c)
    if op == TRY and c.state == WAITING then
      unlink(q, c)
      return reply == AGAIN and AGAIN or {0, 0, reply[3], ''}
    end
    return reply
  end

  local function release(q, id, after)
    local c = claim(q, id)
    local live = c and c.expires > now
    local stays = live and after > 0
    if stays then
      c.released, c.expires, c.changed = 1, now + after, true
      q.due, q.oldest = 0, min(q.oldest, c.expires)
    elseif c then
      unlink(q, c)
    end
    local settled = settle(q, now)
    -- Tell those whose watch is now set too late.
    local follower = c and claim(q, c.next)
    if follower and follower.state == WAITING then
      local watched = claim(q, follower.prev)
      if stays or watched and watched.expires < follower.expires - follower.ttl * 2 / 3 then wake(follower, 0) end
    end
    if stays and q.front ~= '' and q.front ~= c.next then wake(claim(q, q.front), 0) end
    if live then return settled and DONE or UNFINISHED end
    return settled and MISSING or AGAIN
  end

  -- A released claim with more than limit to go stays only for its MinHold.
  local function revoke(q, id, limit)
    local c = claim(q, id)
    local left = c and c.expires - now or 0
    if left <= 0 or c.released == 0 then return release(q, id, min(limit, left)) end
    return left > limit and release(q, id, 0) or DONE
  end

  -- duration is the delay of a release, or the TTL.
  local function apply(field, op, id, duration, terms)
    if reads_left <= 0 or changes_left <= 0 then return AGAIN end
    open[field] = open[field] or load(field)
    local q = open[field]
    q.caller = id
    if op == RELEASE then return release(q, id, duration) end
    if op == REVOKE then return revoke(q, id, duration) end
    return ask(q, op, id, duration, terms)
  end

  local function save_all()
    for field, q in pairs(open) do
      save(q)
      open[field] = nil
    end
  end

  return apply, save_all
end
