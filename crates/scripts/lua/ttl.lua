-- The TTL rules for one command. A script is atomic, so its keys can be looked at before and after,
-- and no argument needs changing. The figures are those of cotenant_commands::policy.
local rules, seed, command, traits = ...
local effect, targets = string.match(traits, '(.)(.)')

local function byte_of(digits) return string.char(tonumber(digits, 16)) end

-- A default or a maximum of 0 is none.
local function rule_of(name)
  for pattern, default, max, jitter in string.gmatch(rules, '([%x*]*):(%d+):(%d+):(%d+)/') do
    if pattern == '*' or GLOB(string.gsub(pattern, '..', byte_of) .. '', name) then
      return default + 0, max == '0' and 1 / 0 or max + 0, jitter / 10000
    end
  end
end

-- math.random would change the numbers that the tenant's code draws.
local function jittered(key, ttl, was_asked, max, jitter)
  local base = math.min(ttl, max)
  local longest = math.min(base + base * jitter, max)
  local shortest = was_asked and ttl <= max and base or math.max(longest - base * jitter, base / 2)
  local chance = tonumber(string.sub(redis.sha1hex(seed .. key), 1, 6), 16) / 2 ^ 24
  return math.floor(shortest + (longest - shortest) * chance)
end

local function settle(key, default, max, jitter)
  local expires_at, ttl = redis.call('pexpiretime', key.stored), redis.call('pttl', key.stored)
  local wanted = ttl
  if ttl == -1 and (effect ~= 'x' or command == 'persist' or key.expired_at ~= -1) then
    local persists = effect == 'x' or command == 'increx' and key.expired_at > 0
    local fallback = persists and max or default
    if fallback > 0 and fallback < 1 / 0 then
      wanted = jittered(key.stored, fallback, false, max, jitter)
    end
  elseif ttl > 0 and effect == 'm' then
    wanted = math.min(ttl, max)
  elseif ttl > 0 and expires_at ~= key.expired_at and math.min(ttl, max) < 2 ^ 52 then
    wanted = jittered(key.stored, ttl, true, max, jitter)
  end
  if wanted ~= ttl then redis.call('pexpire', key.stored, string.format('%d', wanted)) end
end

local keys, seen = {}, 0
return {
  -- To be told each of the command's keys, in order, before it runs.
  note = function(name, stored)
    seen = seen + 1
    if targets == 'a' or (targets == 'f') == (seen == 1) then
      local expired_at = redis.call('pexpiretime', stored)
      keys[#keys + 1] = { name = name, stored = stored, expired_at = expired_at }
    end
  end,
  settle = function()
    for _, key in ipairs(keys) do
      if (command == 'setnx' or command == 'msetnx') and key.expired_at ~= -2 then return end
    end
    for _, key in ipairs(keys) do
      local default, max, jitter = rule_of(key.name)
      if default then settle(key, default, max, jitter) end
    end
  end,
}
