-- Loads a library under the tenant's names. Meanwhile `redis` is the only global, so there is no
-- `type` or `pcall`, and the server's own timeout is the budget.
--
-- A trial load hands the server the tenant's arguments as they are, to be checked in its own
-- words, and then fails on purpose so that nothing stays registered.
local run = CORE()
local guard, register = cotenant_guard, redis.register_function

-- An empty name stays empty, for the server to refuse.
local function stored(name) return name == '' and name or NAME_PREFIX .. name end

local function confined(callback)
  return function(keys, args)
    return run(function() return callback(keys, args) end, keys, args)
  end
end

local api = {
  LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REDIS_VERSION = redis.REDIS_VERSION, REDIS_VERSION_NUM = redis.REDIS_VERSION_NUM,
  log = function() end,
}

function api.register_function(...)
  if IS_TRIAL then return register(...) end
  local first, callback = ...
  if callback then return register(stored(first), confined(callback)) end
  return register({
    function_name = stored(first.function_name), callback = confined(first.callback),
    description = first.description, flags = first.flags,
  })
end

local loading = { redis = api, server = api, ['redis.log'] = api.log, [':rep'] = cotenant_keep }
cotenant_ticks, cotenant_guard = 1 / 0, function(name) return loading[name] end
cotenant_body()
cotenant_guard = guard
if IS_TRIAL then return redis.cotenant_trial_passed end
