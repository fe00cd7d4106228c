-- Commands that reach past their arguments, confined to the tenant. Arity is already checked.
local scope, tools = ...
local fail, send, text, keyword = tools.fail, tools.send, tools.text, tools.keyword
local store, show = tools.store, tools.show

local scoped = {}

-- The prefix shows how the tenant is placed on a cluster, if it is on one.
local stem, rest = string.match(scope.channels, '^(tenant:[^:]*):(.*)')
local is_spread = stem and rest ~= ''
local shard_channels = stem and (is_spread or string.find(stem, '{', 1, true)) and stem .. '@shard:'

-- The pattern for the server, and what turns its matches into the tenant's names.
local function confine(pattern, under)
  pattern = text(pattern)
  local exact = string.sub(pattern, 1, #scope.visible) == scope.visible
    and not string.find(pattern, '^%*%*+$')
  return exact and store(pattern, under) or under .. '*', function(matched, names)
    for _, stored in ipairs(matched) do
      local name = show(stored, under)
      if name and (exact or GLOB(pattern, name)) then names[#names + 1] = name end
    end
    return names
  end
end

local function stored_keys(under) return redis.call('keys', under .. '*') end

function scoped.keys(request)
  local pattern, collect = confine(request[2], scope.stored)
  return collect(redis.call('keys', pattern), {})
end

function scoped.dbsize() return #stored_keys(scope.stored) end

function scoped.randomkey()
  local keys = stored_keys(scope.stored)
  -- Reading a key that is absent gives the null of the protocol in use.
  if #keys == 0 then return redis.call('get', scope.stored) end
  return show(keys[math.random(#keys)])
end

function scoped.scan(request)
  local wanted, count, last = '*', 10, request.n
  for at = 3, last - 1, 2 do
    local option = keyword(request[at])
    if option == 'match' then wanted = request[at + 1] end
    if option == 'count' then count = tools.integer(request[at + 1]) or count end
  end
  if last % 2 == 1 then fail('ERR syntax error') end
  local pattern, collect = confine(wanted, scope.stored)
  -- The last of each option counts. Most keys are neighbours', so more of them are looked at.
  request[last + 1], request[last + 2] = 'match', pattern
  request[last + 3], request[last + 4], request.n = 'count', math.max(count, 1000), last + 4
  local names = {}
  for _ = 1, 10 do
    local page = send(request)
    request[2] = page[1]
    if #collect(page[2], names) >= count or page[1] == '0' then break end
  end
  return { request[2], names }
end

local function flush(request, prefixes)
  local mode = keyword(request[2])
  if request.n > 2 or request.n == 2 and mode ~= 'sync' and mode ~= 'async' then
    fail('ERR syntax error')
  end
  for under in string.gmatch(prefixes, '%S+') do
    -- A write even where there are no keys, which a read-only script is refused.
    redis.call('unlink', under)
    local keys = stored_keys(under)
    for at = 1, #keys, 1000 do redis.call('unlink', unpack(keys, at, math.min(at + 999, #keys))) end
  end
  return { ok = 'OK' }
end

function scoped.flushdb(request) return flush(request, scope.stored) end

function scoped.flushall(request) return flush(request, scope.databases) end

local function database(value)
  local number = tools.integer(value) or fail('ERR value is not an integer or out of range')
  for under in string.gmatch(scope.databases, '%S+') do
    if number == 0 then return under end
    number = number - 1
  end
  fail('ERR DB index is out of range')
end

function scoped.select(request)
  scope.stored = database(request[2])
  tools.on_select(scope.visible == '' and scope.stored or nil)
  return { ok = 'OK' }
end

function scoped.move(request)
  local from, to = store(request[2]), store(request[2], database(request[3]))
  if from == to then fail('ERR source and destination objects are the same') end
  local moved = redis.pcall('renamenx', from, to)
  if type(moved) == 'table' and moved.err ~= 'ERR no such key' then error(moved) end
  return moved == 1 and 1 or 0
end

function scoped.copy(request)
  local target, replace, at = scope.stored, {}, 4
  while at <= request.n do
    local option = keyword(request[at])
    if option == 'db' and at < request.n then
      target, at = database(request[at + 1]), at + 1
    elseif option == 'replace' then
      replace = { 'replace' }
    else
      fail('ERR syntax error')
    end
    at = at + 1
  end
  return redis.call('copy', store(request[2]), store(request[3], target), unpack(replace))
end

function scoped.sort(request) return SORT(request, tools) end
scoped.sort_ro = scoped.sort

-- A worker subscribes once for all its clients, and spells out how many more there are in
-- binary, by subscribing to one marker channel for each bit.
local function listeners(counted, channel, numsub)
  if counted == 0 then return 0 end
  local markers = {}
  for bit = 0, 15 do markers[bit + 1] = 'cotenant:listeners:' .. bit .. ':' .. channel end
  local counts = redis.call('pubsub', numsub, unpack(markers))
  for bit = 0, 15 do counted = counted + 2 ^ bit * counts[2 * bit + 2] end
  return counted
end

for publish, shard in pairs({ publish = '', spublish = 'shard' }) do
  local under, sent = scope.channels, shard
  if shard ~= '' and shard_channels then under, sent = shard_channels, '' end
  local numsub = sent .. 'numsub'
  scoped[publish] = function(request)
    local channel = store(request[2], under)
    local counted = redis.call(sent == '' and 'publish' or publish, channel, request[3])
    return listeners(counted, channel, numsub)
  end
  scoped['pubsub|' .. shard .. 'numsub'] = function(request)
    local reply = {}
    for at = 3, request.n do
      local channel = store(request[at], under)
      reply[#reply + 1] = text(request[at])
      reply[#reply + 1] = listeners(redis.call('pubsub', numsub, channel)[2], channel, numsub)
    end
    return reply
  end
  scoped['pubsub|' .. shard .. 'channels'] = function(request)
    local pattern, collect = confine(request[3] or '*', under)
    request[2], request[3], request.n = sent .. 'channels', pattern, math.max(request.n, 3)
    return collect(send(request), {})
  end
end

local SERVER_FIELDS = ' redis_version valkey_version server_name os arch_bits process_id '
  .. 'server_time_usec uptime_in_seconds uptime_in_days role maxmemory_policy loading '

function scoped.info(request)
  local reply, lines = send(request), {}
  local verbatim = type(reply) == 'table' and reply.verbatim_string
  for line in string.gmatch(verbatim and verbatim.string or reply, '[^\r\n]+') do
    local field = string.match(line, '^([%w_]+):')
    if field == 'redis_mode' or field == 'server_mode' then
      lines[#lines + 1] = field .. ':standalone\r\n'
    elseif field == 'run_id' then
      lines[#lines + 1] = 'run_id:' .. redis.sha1hex(string.sub(line, 8)) .. '\r\n'
    elseif string.find(line, '^# %a+$') then
      lines[#lines + 1] = (#lines > 0 and '\r\n' or '') .. line .. '\r\n'
    elseif field and string.find(SERVER_FIELDS, ' ' .. field .. ' ', 1, true) then
      lines[#lines + 1] = line .. '\r\n'
    end
  end
  if not verbatim then return table.concat(lines) end
  verbatim.string = table.concat(lines)
  return reply
end

local refused = is_spread and 'keys dbsize randomkey scan flushdb flushall' or ''
for name in string.gmatch(refused, '%a+') do
  scoped[name] = function()
    fail("CROSSSLOT Keys in request don't hash to the same slot: '" .. name
      .. "' covers every slot")
  end
end

return scoped
