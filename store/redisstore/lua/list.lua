-- Reads one page of a bucket, and returns the time, where to go on, and the page.
--
--   names PATTERN CURSOR   name fields and their values; the cursor ends at '0'
--   claims FIELD ID        a name's claims from that one, or else from its head; ends at ''

local PAGE = 500
local key = KEYS[1]
local header = redis.pcall('HGET', key, '#')
local failure = type(header) == 'table' and unreadable(key, header) or refusal(key, header)
if failure then return failure end

if ARGV[1] == 'names' then
  local page = call('HSCAN', key, ARGV[3], 'MATCH', ARGV[2], 'COUNT', PAGE)
  return {now, page[1], page[2]}
end

local field, id = ARGV[2], ARGV[3]
local value = call('HGET', key, field)
if not value or value:byte() ~= QUEUE then return {now, '', {value or nil}} end
if call('HEXISTS', key, 'c' .. id .. field) == 0 then id = select(2, unpack_struct(LINKS, value)) end
local page = {}
while id ~= '' and #page < PAGE do
  page[#page + 1] = call('HGET', key, 'c' .. id .. field)
  id = select(8, unpack_struct(CLAIM, page[#page]))
end
return {now, id, page}
