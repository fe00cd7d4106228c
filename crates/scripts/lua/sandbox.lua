-- Stand-ins for the globals that lead out of the wrapper, or whose effects outlive a script.
-- The tenant's code reads the real one first, so the server reports those that do not exist.
local is_allowed = ...

local LONGEST_REPETITION = 64 * 1024 * 1024
local guard
local guarded, views = {}, {}

local function refuse_change() error('Attempt to modify a readonly table', 2) end

-- A table that cannot be changed, whose fields come from `index`.
local function view(index)
  local proxy, meta = {}, { __index = index, __newindex = refuse_change }
  views[proxy], meta.__metatable = true, setmetatable({}, { __newindex = refuse_change })
  return setmetatable(proxy, meta)
end

local function library(name, real)
  return view(function(_, field)
    local value = real[field]
    if value == nil or not guarded[name .. '.' .. field] then return value end
    return guard(name .. '.' .. field, value)
  end)
end

local function constant(value) return function() return value end end

-- Code made at run time would be neither counted nor confined.
guarded.load = constant(function() return nil, 'code cannot be loaded in a shared pool' end)
guarded.loadstring = guarded.load

function guarded._G(real)
  return view(function(_, name)
    if IS_FREE_GLOBAL(name) then return real[name] end
    return guard(name, real[name])
  end)
end

function guarded.redis(real) return library('redis', real) end
guarded.server = guarded.redis
guarded['redis.call'] = constant(cotenant_call)
guarded['redis.pcall'] = constant(cotenant_pcall)
guarded['redis.acl_check_cmd'] = constant(is_allowed)

-- The server's log is the operator's. Only a call that it refuses gets through.
guarded['redis.log'] = function(real)
  return function(...)
    local level = tonumber((...))
    if select('#', ...) < 2 then real() end
    if not (level and level >= 0 and level <= 3) then real(level and -1 or false, '') end
  end
end

function guarded.string(real) return library('string', real) end

-- Refuses a huge repetition, and spots an empty one, which the server would still count out.
local function is_empty_repetition(piece, times)
  times = tonumber(times or false)
  if not times or type(piece) ~= 'string' and type(piece) ~= 'number' then return false end
  if piece == '' or times < 1 then return true end
  local size = string.len(piece) * times
  if size > LONGEST_REPETITION then error('string.rep: the result is over 64 MiB', 3) end
  if size > 65536 then cotenant_check() end
end

guarded['string.rep'] = function(rep)
  return function(...) return is_empty_repetition(...) and '' or rep(...) end
end

-- Takes the place of `x` in `x:rep(n)`.
guarded[':rep'] = constant(function(piece)
  if type(piece) ~= 'string' then return piece end
  local function rep(_, ...) return is_empty_repetition(piece, ...) and '' or piece:rep(...) end
  return { rep = rep }
end)

-- All scripts share one cjson configuration, one collector and one random sequence.
function guarded.cjson(real) return view(real.new()) end

guarded.collectgarbage = function(real)
  return function(option) return option == 'count' and real(option) or 0 end
end

function guarded.math(real)
  local low, high
  local function seed(value)
    value = math.modf(tonumber(value) or real.floor(value)) % 2 ^ 32
    low, high = value % 256 * 65536 + 0x330E, math.floor(value / 256)
  end
  -- The 48-bit generator of rand48, which the server uses, in two halves.
  local function random(...)
    local checked = real.random(...)
    if not low then return checked end
    local product = low * 0xECE66D + 11
    high = (high * 0xECE66D + low * 0x5DE + math.floor(product / 2 ^ 24)) % 2 ^ 24
    low = product % 2 ^ 24
    local fraction = (high * 128 + math.floor(low / 2 ^ 17)) % (2 ^ 31 - 1) / (2 ^ 31 - 1)
    local first, last = ...
    if not first then return fraction end
    first, last = last and math.modf(first) or 1, math.modf(last or first)
    return math.floor(fraction * (last - first + 1)) + first
  end
  return view(setmetatable({ randomseed = seed, random = random }, { __index = real }))
end

-- The metatable of strings is shared, and on Redis 7.0 it can be written to.
function guarded.getmetatable(real)
  return function(...)
    if type((...)) ~= 'string' then return real(...) end
    return view({ __index = guard('string', string) })
  end
end

for _, name in ipairs({ 'setmetatable', 'rawset' }) do
  guarded[name] = function(real)
    return function(...)
      if views[(...) or false] then error('Attempt to modify a readonly table', 0) end
      return real(...)
    end
  end
end

local made = {}
function guard(name, real)
  if real == nil and name ~= ':rep' then return nil end
  if not guarded[name] then
    error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
  end
  made[name] = made[name] or guarded[name](real)
  return made[name]
end

return guard
