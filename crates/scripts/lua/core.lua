-- Runs a tenant's code under a context and a budget. All of this is paid for on every call, so
-- whatever is rare lives in a part that is built when first needed.
--
-- The tenant's code comes first in the text and cannot see these locals. Nothing here calls a
-- method on a string: on Redis 7.0 any script can replace those.

-- `prefix` is what a key takes on the fast path, and is nil where anything needs checking.
local context, prefix, budget, started, checked, heap, spent, general, sandbox, failed_at
local first_time

-- In seconds. TIME stands still during a script from 7.2 on, and os.clock came after that.
local function clock()
  if redis.REDIS_VERSION_NUM < 0x070200 then
    local time = redis.call('time')
    return time[1] + time[2] / 1e6
  end
  if rawget(_G, 'os') then return os.clock() end
  local cpu = redis.call('info', 'cpu')
  cpu = type(cpu) == 'table' and cpu.verbatim_string.string or cpu
  return string.match(cpu, 'used_cpu_sys:(%S+)') + string.match(cpu, 'used_cpu_user:(%S+)')
end

-- Called when the ticks run out. A spent budget stays spent, so pcall cannot outlast it.
function cotenant_check()
  if not spent then
    local now, kilobytes = clock(), gcinfo()
    heap = heap or kilobytes
    local elapsed = now - started
    if elapsed > 0.1 then
      -- A server short of CPU turns BUSY before the clock says so. From then on TIME moves again.
      local time = redis.call('time')
      time = time[1] + time[2] / 1e6
      first_time = first_time or time
      elapsed = math.max(elapsed, time - first_time)
    end
    if elapsed * 1000 > budget then
      spent = 'ran over its budget of ' .. budget .. ' ms'
    elseif kilobytes - heap > 1048576 then
      spent = 'took over 1 GiB of Lua memory'
    else
      -- Slow steps are looked at more often.
      cotenant_ticks, checked = now - checked > 0.01 and 8 or 400, now
      return
    end
  end
  cotenant_ticks = -1
  error({ err = 'ERR Script stopped: it ' .. spent .. '. Its earlier writes are kept.' })
end

local function call_any(raises, ...)
  general = general or COMMANDS(context, function(selected) prefix = prefix and selected end)
  return general(raises, ...)
end

local function caller(method)
  return function(...)
    cotenant_ticks = cotenant_ticks - 8
    if cotenant_ticks < 0 then cotenant_check() end
    local name, key, second = ...
    if prefix and type(key) == 'string' then
      local all_keys = IS_ANY_KEYS(name)
      if all_keys and select('#', ...) == 2 or IS_ONE_KEY(name) then
        return redis[method](name, prefix .. key, select(3, ...))
      elseif IS_TWO_KEYS(name) and type(second) == 'string' then
        return redis[method](name, prefix .. key, prefix .. second, select(4, ...))
      elseif all_keys then
        local request, at = { ... }, 2
        while type(request[at]) == 'string' do request[at], at = prefix .. request[at], at + 1 end
        if at > select('#', ...) then return redis[method](unpack(request)) end
      end
    end
    return call_any(method == 'call', ...)
  end
end
cotenant_call = caller('call')
if USES_PCALL then cotenant_pcall = caller('pcall') end

-- Stands between a tail call and `return`, so that an error still finds the caller's line.
function cotenant_keep(...) return ... end

if USES_GUARD then
  function cotenant_guard(name, real)
    if name == 'redis.call' then return cotenant_call end
    sandbox = sandbox or SANDBOX(function(...) return call_any(nil, ...) end)
    return sandbox(name, real)
  end
end

-- Finds the innermost line of the tenant's own. The whole runtime is on one line.
local function locate(problem)
  local _, runtime = pcall(error, '', 2)
  for level = 3, 24 do
    local _, position = pcall(error, '', level)
    if position ~= '' and position ~= runtime then
      failed_at = position
      break
    end
  end
  return problem
end

-- An error, and a result that took long, are marked for src/reply.rs.
local function run(body, keys, args)
  local count = #args
  context, args[count] = args[count], nil
  local room, latest, outside, visible, stored, policy
  room, budget, latest, outside, visible, stored, policy =
    string.match(context, '^1 (%S*) (%d+) (%d+) (%S*) (%S*) (%S*) %S* %S* (%S?)')
  if latest ~= '0' then
    local time = redis.call('time')
    if time[1] * 1000 + time[2] / 1000 > latest + 0 then
      return { err = 'BUSY The script did not run: it waited too long behind slow commands' }
    end
  end
  -- EXISTS is allowed by a pattern for reading as well as by one for writing.
  if outside ~= '' and redis.acl_check_cmd('exists', outside) then
    return { err = "NOPERM Scripts are refused: the backend user can reach others' keys" }
  end
  -- On a cluster, the last key is the gateway's own.
  if #keys > 0 and string.sub(keys[#keys], 1, #stored) ~= stored then keys[#keys] = nil end
  for index = 1, #keys do keys[index] = visible .. string.sub(keys[index], #stored + 1) end
  prefix = visible == '' and policy == '' and room == '' and stored or nil
  if string.sub(context, -1) == ',' then prefix = nil end
  budget, cotenant_ticks, started = budget + 0, 400, clock()
  checked, heap, spent, general, sandbox, failed_at = started, nil, nil, nil, nil, nil
  first_time = nil

  local ended, result = xpcall(body, locate)
  local elapsed = (clock() - started) * 1000
  if ended and spent then ended, result = xpcall(cotenant_check, locate) end
  if not ended then
    -- Servers write a raised error to the wire as it is, and 7.0 crashes on one without text.
    local text = type(result) == 'table' and rawget(result, 'err')
    if type(result) ~= 'table' then
      text = 'ERR ' .. tostring(result)
    elseif type(text) ~= 'string' and type(text) ~= 'number' then
      text = 'ERR unknown error'
    end
    local _, runtime = pcall(error, '', 2)
    text = string.gsub(string.gsub(text, '[\r\n]', ' '), runtime, failed_at or runtime, 1)
    local line = string.match(failed_at or ':1:', ':(%d+):')
    error({ err = 'COTENANT ' .. math.floor(elapsed) .. ' ' .. line .. ' ' .. text })
  end
  if USES_METATABLES and type(result) == 'table' then
    -- The server reads these fields of an error through __index, outside any protected call.
    local queue, seen = { result }, { [result] = true }
    for _, item in ipairs(queue) do
      if rawget(item, 'err') then
        for _, field in ipairs({ 'source', 'line', 'ignore_error_stats_update' }) do
          rawset(item, field, false)
        end
      end
      for key, value in next, item do
        if type(key) == 'table' and not seen[key] then queue[#queue + 1], seen[key] = key, true end
        if type(value) == 'table' and not seen[value] then
          queue[#queue + 1], seen[value] = value, true
        end
      end
    end
  end
  -- A returned error is marked too, so that it cannot pass for the server's own NOSCRIPT.
  if elapsed > 100 or type(result) == 'table' and rawget(result, 'err') then
    return { { ok = 'COTENANT ' .. math.floor(elapsed) }, result }
  end
  return result
end

return run
