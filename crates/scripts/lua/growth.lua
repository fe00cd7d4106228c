-- The error for a command that would take a collection past `most` elements, if it would.
-- `stored` gives a key's stored name. A malformed command is left for the server to refuse.
local name, request, count, stored, most = ...
local kind, first, step, has = string.sub(name, 1, 1), 3, 1, nil
-- The server compares an option only up to a NUL byte.
local function word(at)
  return string.lower(string.match(string.sub(request[at] or '', 1, 8), '^%Z*'))
end
local key = stored(request[2])
local lengths = { h = 'hlen', s = 'scard', z = 'zcard', g = 'zcard', x = 'xlen' }
local room = redis.pcall(lengths[kind] or 'llen', key)
if type(room) ~= 'number' or room + count <= most then return nil end
local exists = room > 0
room = math.max(most - room, 0)

if kind == 'h' then
  has, step = 'hexists', 2
  if name == 'hsetex' then
    local all_new
    while first < count and word(first) ~= 'fields' do
      if word(first) == 'fxx' or word(first) == (exists and 'nx' or 'xx') then return nil end
      all_new, first = all_new or word(first) == 'fnx', first + 1
    end
    first = first + 2
    for at = first, all_new and count or 0, step do
      if redis.call(has, key, request[at]) == 1 then return nil end
    end
  end
elseif kind == 's' then
  has = 'sismember'
elseif kind == 'z' or kind == 'g' then
  has, step = 'zscore', kind == 'z' and 2 or 3
  while string.find(' nx xx gt lt ch incr ', ' ' .. word(first) .. ' ', 1, true) do
    if word(first) == 'xx' then return nil end
    first = first + 1
  end
  first = first + step - 1
elseif kind == 'x' then
  -- Options come before the id, and a stream that is trimmed to fit may go on.
  while first < count and not string.find(word(first), '^[%d*]') do
    local limit = request[first + (string.find(word(first + 1), '^[=~]') and 2 or 1)] or ''
    if word(first) == 'maxlen' and (tonumber(limit) or 1 / 0) <= most then return nil end
    if word(first) == 'minid' and redis.pcall('xrange', key, '-', '(' .. limit, 'count', 1)[1] then
      return nil
    end
    first = first + 1
  end
  step = count
elseif name == 'linsert' then
  step = count
end

local seen = {}
for at = first, count, step do
  local member = tostring(request[at])
  local found = has and (seen[member] or redis.call(has, key, request[at]))
  if not found or found == 0 then room = room - 1 end
  if room < 0 then return 'ERR tenant quota exceeded: max_collection is ' .. most end
  seen[member] = true
end
