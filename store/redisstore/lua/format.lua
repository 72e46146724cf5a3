-- The stored format, which record.go mirrors. Every script begins with this file.
--
-- A bucket is one hash, so that it migrates, expires and is replicated whole:
--
--   #               the header
--   n<name>         the name's claim if it has just one, and otherwise its queue
--   c<id>n<name>    a claim of that queue, linked to its neighbours by ID
--
-- Times are microseconds on the server's clock. They and the tokens are kept as
-- doubles, which are exact below 2^53.

local VERSION = 1
local WAITING, HOLDING, QUEUE = 0, 1, 2 -- the first byte of a claim or a queue

local HEADER = '>Bddddds'   -- version, token, keep, claims, swept, sweep_at, cursor
local CLAIM = '>Bdc32Bddss' -- state, expires, id, released, token, since, prev, next; then TERMS
local TERMS = '>dBI4c16'    -- ttl, mode, limit, client; then the owner
local LINKS = '>Bsssdddd'   -- QUEUE, head, tail, front, lead, widest, due, oldest; then FLAGS

-- A queue that was stored without flags has them all set.
local STALE, RAGGED = 1, 2 -- widest may be too high; a claim behind front may hold
local function flags_at(links, at)
  local flags = links:byte(at) or STALE + RAGGED
  return flags % 2 == STALE, flags >= RAGGED
end

local call, pack, unpack_struct = redis.call, struct.pack, struct.unpack
local time = call('TIME')
local now = time[1] * 1e6 + time[2]

-- refusal returns an error reply unless key is a bucket in this format, or absent.
local function refusal(key, header)
  if header and header:byte() ~= VERSION or not header and call('EXISTS', key) == 1 then
    return {err = 'REFUSED key ' .. key .. ' is not in format ' .. VERSION .. '; upgrade baton, or move what else uses that key'}
  end
end

local function unreadable(key, reply)
  if reply.err:find('WRONGTYPE', 1, true) then
    return {err = 'REFUSED key ' .. key .. ' has the wrong type: something other than baton wrote it'}
  end
  return {err = reply.err}
end
