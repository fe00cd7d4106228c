-- SORT. A confined user may not give the server BY or GET patterns, so they are followed here.
local request, tools = ...
local text, keyword, store = tools.text, tools.keyword, tools.store

local command, source = string.lower(request[1]), store(request[2])
local options, gets = {}, {}
local by, unsorted, alpha, descending, destination, offset, limit

-- What reads a pattern's value for an element. Only a star before any NUL byte names a key.
local function reader(pattern)
  local visible = string.match(pattern, '^%Z*')
  if visible == '#' then return function(element) return element end end
  if not string.find(visible, '*', 1, true) then return nil end
  pattern = store(pattern)
  local star = string.find(pattern, '*', 1, true)
  local arrow = string.find(string.match(pattern, '^%Z*'), '%->.', star)
  local head = string.sub(pattern, 1, star - 1)
  local tail = string.sub(pattern, star + 1, (arrow or 0) - 1)
  return function(element)
    cotenant_ticks = cotenant_ticks - 8
    if cotenant_ticks < 0 then cotenant_check() end
    local key, wanted = head .. element .. tail, arrow and 'hash' or 'string'
    if redis.call('type', key).ok ~= wanted then return nil end
    if arrow then return redis.call('hget', key, string.sub(pattern, arrow + 2)) end
    if tools.policy then tools.policy.admit_read(key) end
    return redis.call('get', key)
  end
end

local function pass(first, last)
  for index = first, last do options[#options + 1] = request[index] end
end

local at = 3
while at <= request.n do
  local option, left = keyword(request[at]), request.n - at
  if option == 'limit' and left >= 2 then
    offset, limit = tools.integer(request[at + 1]), tools.integer(request[at + 2])
    if not (offset and limit) then tools.fail('ERR value is not an integer or out of range') end
    pass(at, at + 2)
    at = at + 2
  elseif option == 'store' and left >= 1 and command == 'sort' then
    destination, at = store(request[at + 1]), at + 1
  elseif option == 'by' and left >= 1 then
    local pattern = text(request[at + 1])
    by, at = string.find(pattern, '^%Z-%*') and reader(pattern), at + 1
    unsorted = unsorted or not by
  elseif option == 'get' and left >= 1 then
    gets[#gets + 1], at = reader(text(request[at + 1])) or function() end, at + 1
  elseif option == 'asc' or option == 'desc' or option == 'alpha' then
    alpha = alpha or option == 'alpha'
    if option ~= 'alpha' then descending = option == 'desc' end
    pass(at, at)
  else
    tools.fail('ERR syntax error')
  end
  at = at + 1
end

local function bytes_before(a, b)
  local index = 1
  while index <= #a and string.byte(a, index) == string.byte(b, index) do index = index + 1 end
  return (string.byte(a, index) or -1) < (string.byte(b, index) or -1)
end

local function sorted_by_pattern()
  local rows = {}
  for index, element in ipairs(redis.call(command, source, 'by', 'nosort')) do
    local weight = by(element) or nil
    if not alpha then
      weight = (weight == nil or weight == '') and 0 or tonumber(weight)
      if not weight or weight ~= weight then
        tools.fail("ERR One or more scores can't be converted into double")
      end
    end
    rows[index] = { element = element, weight = weight, index = index }
  end
  table.sort(rows, function(first, second)
    local a, b = first, second
    if descending then a, b = b, a end
    if a.weight == b.weight then
      if alpha then return first.index < second.index end
      return bytes_before(a.element, b.element)
    end
    if not (a.weight and b.weight) then return not a.weight end
    if alpha and destination then return bytes_before(a.weight, b.weight) end
    return a.weight < b.weight
  end)
  local elements, skipped = {}, math.max(offset or 0, 0)
  for index = skipped + 1, math.min(#rows, limit and limit >= 0 and skipped + limit or #rows) do
    elements[#elements + 1] = rows[index].element
  end
  return elements
end

local elements
if by and not unsorted then
  elements = sorted_by_pattern()
else
  if unsorted then options[#options + 1], options[#options + 2] = 'by', 'nosort' end
  if destination and #gets == 0 then
    return redis.call(command, source, 'store', destination, unpack(options))
  end
  elements = redis.call(command, source, unpack(options))
end

-- A missing value is false in RESP2 and nil in RESP3, as this reply of the server's is.
local missing = redis.call('command', 'info', 'no such command')[1] and false
local values, count = elements, #elements
if #gets > 0 then
  values, count = {}, 0
  for _, element in ipairs(elements) do
    for _, get in ipairs(gets) do
      count = count + 1
      values[count] = get(element) or destination and '' or missing
    end
  end
end
if not destination then return values end
redis.call('del', destination)
for first = 1, count, 1000 do
  redis.call('rpush', destination, unpack(values, first, math.min(first + 999, count)))
end
return count
