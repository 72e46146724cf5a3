-- Reads one page of a bucket, and returns the time, where to go on, and the page.
-- ARGV[4] is its size. A fourth result says among how many claims a queue's
-- counted holders all stand, or is -1.
--
--   names PATTERN CURSOR   name fields and their values; the cursor ends at '0'
--   claims FIELD ID        a name's claims from that one, or else from its head; ends at ''

local key = KEYS[1]
local header = redis.pcall('HGET', key, '#')
local failure = type(header) == 'table' and unreadable(key, header) or refusal(key, header)
if failure then return failure end

if ARGV[1] == 'names' then
  local page = call('HSCAN', key, ARGV[3], 'MATCH', ARGV[2], 'COUNT', ARGV[4])
  return {now, page[1], page[2], -1}
end

local field, id, size = ARGV[2], ARGV[3], tonumber(ARGV[4])
local value = call('HGET', key, field)
if not value or value:byte() ~= QUEUE then return {now, '', {value or nil}, -1} end
local _, head, _, _, lead, widest, _, _, at = unpack_struct(LINKS, value)
local _, ragged = flags_at(value, at)
if call('HEXISTS', key, 'c' .. id .. field) == 0 then id = head end
local page = {}
while id ~= '' and #page < size do
  page[#page + 1] = call('HGET', key, 'c' .. id .. field)
  id = select(8, unpack_struct(CLAIM, page[#page]))
end
return {now, id, page, ragged and -1 or math.max(lead, widest)}
