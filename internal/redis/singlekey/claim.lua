-- Takes, renews or releases a batch of claims.
--
-- For each call, KEYS has the lock key, the token counter and, in the timestamp
-- layout only, the side key. ARGV has the other six arguments of apply, and the
-- reply has {state, token, text}, all strings.

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- tostring would keep only 14 digits.
local function digits(n) return string.format('%d', n) end

local function reply(state, n, text) return {state, digits(n or 0), text or ''} end

-- The counter goes only once this server's clock is a day past it, so from then
-- on the clock alone gives a greater token. Redisson would start again from 1, so
-- a counter that it shares must last.
local function raiseCounter(counter, to, lasting)
  if to > (tonumber(redis.call('GET', counter)) or 0) then
    redis.call('SET', counter, digits(to))
    if not lasting then redis.call('PEXPIREAT', counter, digits(math.floor(to / 1000) + 86400000)) end
  end
end

local function nextToken(counter)
  return math.max((tonumber(redis.call('GET', counter)) or 0) + 1, micros)
end

-- Only 13 digits pass for an expiry, so that a counter or a time in seconds is
-- not mistaken for a lock that has run out.
local function expiryIn(value)
  local whole = value:match('^(%d+)$') or value:match('^(%d+)%.%d+$')
  return whole and #whole == 13 and tonumber(whole) or nil
end

-- lease is in ms, and for a release or a revocation the delay. token is 0 unless the client has chosen it.
-- channel is empty except in the Redisson layout.
local function apply(op, id, lease, token, owner, channel, key, counter, side)
  local redisson, kind, value = channel ~= '', redis.call('TYPE', key).ok, false
  local fits = kind == (redisson and 'hash' or 'string')
  if fits and redisson then value = holderIn(key) elseif fits then value = redis.call('GET', key) end

  -- The record of baton's claim is the value itself, or else in the side key.
  -- There it counts whatever expiry the lock key has, since a foreign client that
  -- loses a race overwrites that with GETSET.
  local record = value
  if side then
    record = redis.call('GET', side)
    if record and not (value and expiryIn(value)) then
      -- The lock key was deleted or replaced. A foreign client's next SETNX must
      -- not bring the claim back.
      redis.call('DEL', side)
      record = nil
    end
  end

  local claim
  local version = record and record:match('^baton/(%d+) ')
  if version == '1' then
    local i, t, s, e, l, o = record:match('^baton/1 (%x+) (%d+) (%d+) (%d+) (%d+) (.*)$')
    claim = i and {id = i, token = tonumber(t), since = tonumber(s), expires = tonumber(e), lease = tonumber(l), owner = o}
  elseif version then
    return reply('version', 0, version)
  end
  local mine = claim and claim.id == id
  local lapsed = side and value and not claim and (expiryIn(value) or now) < now

  -- save keeps the claim for ms. A lease of 0 marks it as released with a delay.
  local function save(ms)
    claim.expires = now + ms
    local text = string.format('baton/1 %s %d %d %d %d ', id, claim.token, claim.since, claim.expires, claim.lease)
    if redisson then
      redis.call('HSET', key, 'baton', text .. claim.owner)
      redis.call('PEXPIRE', key, digits(ms))
      return
    end
    redis.call('SET', side or key, text .. claim.owner, 'PX', digits(ms))
    if side then redis.call('SET', key, digits(claim.expires)) end
  end

  -- Redisson listens in one of two ways, by its version and the server's. Neither a
  -- missing command nor a missing right may fail the release.
  local function announce()
    if not redisson then return end
    redis.pcall('PUBLISH', channel, '0')
    redis.pcall('SPUBLISH', channel, '0')
  end

  local function hold()
    if op == 'offer' then
      save(lease)
      return reply('holding', nextToken(counter))
    end
    if token == 0 then token = claim.token > 0 and claim.token or nextToken(counter) end
    if token ~= claim.token then
      raiseCounter(counter, token, redisson)
      claim.token = token
    end
    save(lease)
    return reply('holding', token)
  end

  local function release()
    if not mine then
      -- A lapsed key has no TTL, so it would stay until its name is used again.
      local foreign = value and not claim and id == 'foreign:' .. redis.sha1hex(value)
      if lapsed or foreign then
        redis.call('DEL', key)
        announce()
      end
      -- A revocation is repeated until it hears 'gone', and a foreign successor may have the same value.
      return reply(foreign and not lapsed and op == 'release' and 'holding' or 'gone')
    end
    if op == 'revoke' then
      local left = math.max(claim.expires - now, 1)
      if claim.lease > 0 then
        lease = math.min(lease, left)
      elseif left > lease then -- it stays only for its MinHold
        lease = 0
      else
        return reply('holding')
      end
    end
    -- Late in the lease, another expiry in the key may be that of a successor
    -- whose clock runs ahead, so it is left to run out.
    if op == 'release' and side and value ~= digits(claim.expires) and claim.expires - now <= claim.lease / 3 then
      redis.call('DEL', side)
    elseif lease > 0 then
      claim.lease = 0
      save(lease)
    else
      redis.call('DEL', key, side or key)
    end
    announce() -- after a delayed release, waiters learn the new TTL
    return reply('holding')
  end

  if op == 'release' or op == 'revoke' then return release() end
  if op == 'resume' and not (mine and claim.token == token) then return reply('gone') end
  if mine then return claim.lease > 0 and hold() or reply('gone', op == 'renew' and token) end
  if op == 'renew' then return reply('gone') end

  if not fits and kind ~= 'none' then return reply('wrongtype', 0, kind) end
  if redisson and fits then
    return value and reply('busy', redis.call('PTTL', key), claim and claim.owner or value:sub(1, 256)) or reply('data')
  end
  if claim then return reply('busy', 0, claim.owner) end
  if value and not lapsed then return reply('busy') end
  claim = {token = 0, since = now, lease = lease, owner = owner}
  return hold()
end

local replies, calls = {}, #ARGV / 6
local width = #KEYS / calls
for i = 0, calls - 1 do
  local op, id, lease, token, owner, channel = unpack(ARGV, 6 * i + 1, 6 * i + 6)
  replies[i + 1] = apply(op, id, tonumber(lease), tonumber(token), owner, channel, unpack(KEYS, width * i + 1, width * (i + 1)))
end
return replies
