-- The bucket in hand. Its fields are read at most once and written together.

local key
local values, dirty -- by field; a value of false is an absent field
local token         -- the last one given
local claims        -- how many it has, lapsed ones too

local function get(field)
  if values[field] == nil then values[field] = call('HGET', key, field) end
  return values[field]
end

local function put(field, value)
  values[field], dirty[field] = value, true
end

-- The clock keeps tokens rising when the counter has been lost.
local function next_token()
  token = token < now and now or token + 1
  return token
end

local function flush(header)
  local sets, n, deletes = {'#', header}, 2, nil
  for field in pairs(dirty) do
    if values[field] then
      sets[n + 1], sets[n + 2], n = field, values[field], n + 2
    else
      deletes = deletes or {}
      deletes[#deletes + 1] = field
    end
  end
  -- Deletions go first: a server that is out of memory lets a script go on
  -- writing once it has begun, so releases still work.
  if deletes then call('HDEL', key, unpack(deletes)) end
  -- The header is written even if unchanged. That gives WAIT something to
  -- wait for, and makes a deposed primary refuse.
  call('HSET', key, unpack(sets))
end
