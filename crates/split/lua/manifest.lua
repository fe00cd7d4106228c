-- Continues stub.lua. ARGV: id, action, the version at which the caller closed the key, more.
local action, version = ARGV[2], redis.call('HGET', manifest, 'version')

local function state()
  local fields =
    redis.call('HMGET', manifest, 'format', 'version', 'page', 'layout', 'target', 'owner')
  return { is_split and 1 or 0, is_closed and 1 or 0, redis.call('PTTL', key), fields }
end

local function keep_closed() redis.call('HSET', manifest, 'closed', now + 3000) end

if action == 'read' then return state() end
if action == 'close' then
  if version and not is_closed then
    redis.call('HINCRBY', manifest, 'version', 1)
    keep_closed()
  end
  return state()
end

if not is_closed or version ~= ARGV[3] then return 0 end
if action == 'extend' then
  keep_closed()
  return 1
end

local expires_at, is_done = redis.call('PEXPIRETIME', key), is_split
if action == 'adopt' then
  is_done = redis.call('TYPE', key).ok == redis.call('HGET', manifest, 'kind')
  if is_done then
    redis.call('RENAME', key, KEYS[3])
    redis.call('PERSIST', KEYS[3])
    redis.call('XADD', key, '0-1', 'cotenant-split', ARGV[1])
  end
end
local at = 4
while is_done and ARGV[at] do
  redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
  at = at + ARGV[at] + 1
end
if is_done and action == 'adopt' and redis.call('TYPE', KEYS[3]).ok == 'list' then
  redis.call('HSET', manifest, 'length', redis.call('LLEN', KEYS[3]), 'middle', 0, 'chunks', '')
end
if is_done and action ~= 'commit' and expires_at > 0 then
  redis.call('PEXPIREAT', key, expires_at)
end
redis.call('HDEL', manifest, 'closed')
redis.call('HINCRBY', manifest, 'version', 1)
return is_done and 1 or -1
