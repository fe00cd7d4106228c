-- redis.call for any command, by the specifications that src/specs.rs writes from the table.
-- A request is a list with its length in `n`. Errors are raised as the server's own are.
local context, on_select = ...

local room, visible, stored, channels, restores, epoch, rules, databases =
  string.match(context, '^1 (%S*) %d+ %d+ %S* (%S*) (%S*) (%S*) (%a*)(%d*) (%S*) (.*)')
local split_keys = string.sub(databases, -1) == ',' and string.match(databases, ' (,%S*)$')
if split_keys then databases = string.sub(databases, 1, -#split_keys - 2) end
local scope = { visible = visible, stored = stored, channels = channels, databases = databases }

local function fail(text) error({ err = text }) end

local function send(request) return redis.call(unpack(request, 1, request.n)) end

-- Servers differ in how they write a number, so the server is asked.
local function text(value)
  return type(value) == 'number' and redis.call('echo', value) or value
end

-- As the server compares options: in any case, and only up to a NUL byte.
local function keyword(value)
  return type(value) == 'string' and string.lower(string.match(string.sub(value, 1, 16), '^%Z*'))
end

local function integer(value)
  value = text(value)
  return value and (value == '0' or string.find(value, '^%-?[1-9]%d*$')) and #value < 21
    and tonumber(value)
end

-- Set while a command runs whose keys come under TTL rules.
local ttls

local function store(name, under)
  name = text(name)
  if string.sub(name, 1, #visible) ~= visible then
    fail("NOPERM this tenant's names must start with '" .. visible .. "'")
  end
  local key = (under or scope.stored) .. string.sub(name, #visible + 1)
  if split_keys and not under and string.find(split_keys, redis.sha1hex(key), 1, true) then
    fail('SPLITKEY A script cannot be used on a split key')
  end
  if ttls then ttls.note(name, key) end
  return key
end

local function show(name, under)
  under = under or scope.stored
  return string.sub(name, 1, #under) == under and visible .. string.sub(name, #under + 1) or nil
end

local function store_range(request, first, last, step)
  for index = first, math.min(last, request.n), step do request[index] = store(request[index]) end
end

-- The forms of `Keys`. Positions are the table's, which counts the command's name as 0.
local function store_keys(request, form, a, b, c)
  local count = request.n
  if form == 'r' then
    store_range(request, a + 1, b < 0 and count + b + 1 or b + 1, c)
  elseif form == 'c' then
    store_range(request, 2, 1 + a, 1)
    -- The command refuses a count such as `01`, but first the ACL check reads it as a number.
    local keys = string.match(text(request[b + 1] or ''), '^%s*%+?(%d+)') or 0
    store_range(request, b + 2, b + 1 + keys * c, c)
  elseif form == 'x' then
    local at = 2
    while at <= count and keyword(request[at]) ~= 'streams' do
      at = at + (keyword(request[at]) == 'group' and 3 or 1)
    end
    store_range(request, at + 1, at + math.floor((count - at) / 2), 1)
  elseif form == 'g' then
    store_range(request, 2, 2, 1)
    local at = a + 1
    while at < count do
      local option = keyword(request[at])
      if option == 'store' or option == 'storedist' then
        at = at + 1
        request[at] = store(request[at])
      end
      at = at + 1
    end
  end
end

-- The two forms are `NOGROUP No such key 'K' or ...` and `NOGROUP ... for key name 'K'`.
local function show_group_error(message)
  local before = "NOGROUP No such key '"
  if string.sub(message, 1, #before) ~= before then before = "' for key name '" end
  local at, last = string.find(message, before .. scope.stored, 1, true)
  if not at or string.sub(message, 1, 8) ~= 'NOGROUP ' then return message end
  return string.sub(message, 1, at + #before - 1) .. visible .. string.sub(message, last + 1)
end

local function send_with_names(request, names)
  local reply = redis.pcall(unpack(request, 1, request.n))
  if type(reply) ~= 'table' then return reply end
  if reply.err then
    reply.err = show_group_error(reply.err)
    error(reply)
  elseif names == 'first' then
    reply[1] = show(reply[1])
  elseif names == 'streams' and reply.map then
    local streams = {}
    for name, entries in pairs(reply.map) do streams[show(name)] = entries end
    reply.map = streams
  elseif names == 'streams' then
    for _, stream in ipairs(reply) do stream[1] = show(stream[1]) end
  end
  return reply
end

local specs = SPECS
local function specification(name)
  local _, last = string.find(specs, ',' .. name .. '=', 1, true)
  if not last then return nil end
  return string.match(specs, '^(%a+) ?(%-?%d*) ?(%a?) ?(%d*) ?(%-?%d*) ?(%d*)/(%w*)', last + 1)
end

local function word(value)
  return type(value) == 'string' and string.match(string.lower(value), '^[%w._-]+$') or '?'
end

local function resolve(request)
  -- The server itself words the refusal of a bad argument.
  if request.n == 0 then redis.call() end
  for index = 1, request.n do
    local kind = type(request[index])
    if kind ~= 'string' and kind ~= 'number' then redis.call('echo', false) end
  end
  local name = word(request[1])
  if request.n > 1 and string.find(CONTAINERS, ',' .. name .. ',', 1, true) then
    name = name .. '|' .. word(request[2])
  end
  return name, specification(name)
end

local policy = rules ~= '' and POLICY(rules, {
  fail = fail, keyword = keyword, integer = integer,
  stored = function(name)
    ttls = nil
    return store(name)
  end,
})

local scoped
local function perform(request, name, action, form, a, b, c)
  if split_keys and (name == 'flushdb' or name == 'flushall') then
    fail('SPLITKEY A flush in a script cannot be used on a split key')
  elseif action == 'scoped' then
    scoped = scoped or SCOPED(scope, {
      fail = fail, send = send, text = text, keyword = keyword, integer = integer, store = store,
      show = show, on_select = on_select, policy = policy,
    })
    return scoped[name](request)
  end
  store_keys(request, form, tonumber(a), tonumber(b), tonumber(c))
  local problem = string.find(FLAWED, ',' .. name .. ',', 1, true) and MEND(name, request)
  if problem then fail(problem) end
  if action == 'plain' or action == 'restore' then return send(request) end
  return send_with_names(request, action)
end

-- A cursor from before a move would skip elements, so it starts the scan again. Later ones are
-- told by a tag, which keeps them within the 14 digits that tostring gives.
local function scan_after_move(request, name, ...)
  local span, tag, at = 2 ^ 40, epoch % 89 + 1, name == 'scan' and 2 or 3
  local given = tonumber(string.match(text(request[at]), '^%d+$') or '')
  if given then
    request[at] = string.format('%.0f', math.floor(given / span) == tag and given % span or 0)
  end
  local page = perform(request, name, ...)
  if page[1] ~= '0' then page[1] = string.format('%.0f', tag * span + page[1] % span) end
  return page
end

-- As on a full server, a script that has begun to write is not stopped. See `Room`.
local function check_room(name)
  local growing, listed = GROWING, ',' .. name .. ','
  if not string.find(WRITING, listed, 1, true) then return end
  if string.find(growing, listed, 1, true) or room ~= 'full' and growing ~= ','
    or room == 'swamped' and CREEPING ~= ',' then
    fail('OOM tenant quota exceeded: command not allowed when the tenant is full.')
  end
  room = ''
end

local function dispatch(request)
  local name, action, arity, form, a, b, c, traits = resolve(request)
  -- Stand-ins that draw the server's own words: unknown, not for scripts, wrong arity.
  if not action then return redis.call('cotenant-unknown') end
  arity = arity + 0
  if request.n ~= arity and (arity > 0 or request.n < -arity) then return redis.call('get') end
  if action == 'refused' or action == 'restore' and restores ~= 'restores' then
    return redis.call('multi')
  end
  if room ~= '' then check_room(name) end
  ttls = policy and policy.admit(name, request, arity, traits)
  local is_tagged = epoch ~= '' and string.find(name, '^[hsz]?scan$')
  local reply = (is_tagged and scan_after_move or perform)(request, name, action, form, a, b, c)
  if ttls then ttls.settle() end
  return reply
end

-- `raises` is true for redis.call, false for redis.pcall, and nil for redis.acl_check_cmd.
return function(raises, ...)
  local request = { n = select('#', ...), ... }
  if raises == nil then
    local name, action = resolve(request)
    if not action then redis.acl_check_cmd('cotenant-unknown') end
    return action ~= 'refused' and not (policy and policy.denies(name))
  elseif raises then
    return dispatch(request)
  end
  local ended, reply = xpcall(function() return dispatch(request) end, function(e) return e end)
  if not ended and type(reply) ~= 'table' then error(reply, 0) end
  if cotenant_ticks < 0 then cotenant_check() end
  return reply
end
