-- Continues stub.lua. What a list's ends can do alone. ARGV: id, action, side, more.
if not is_split then return { 'gone' } end
local action, near, far = ARGV[2], KEYS[3], KEYS[4]
if is_closed and action ~= 'length' then return { 'closed' } end
local length, middle = unpack(redis.call('HMGET', manifest, 'length', 'middle'))
local outward = 'L'
if ARGV[3] == 'right' then near, far, outward = far, near, 'R' end
local at_hand, beyond = redis.call('LLEN', near), redis.call('LLEN', far)
if not length or at_hand + middle + beyond ~= length + 0 then return { 'lost' } end
length = length + 0

if action == 'length' then return { 'done', length } end
if action == 'push' then
  for at = 4, #ARGV, 4096 do
    at_hand = redis.call(outward .. 'PUSH', near, unpack(ARGV, at, math.min(at + 4095, #ARGV)))
  end
  return { 'done', redis.call('HINCRBY', manifest, 'length', #ARGV - 3), at_hand }
end
if action == 'rotate' then
  if at_hand == 0 and middle ~= '0' then return { 'deep' } end
  local to = ARGV[4] == 'left' and KEYS[3] or KEYS[4]
  local element = redis.call('LMOVE', at_hand > 0 and near or far, to, ARGV[3], ARGV[4])
  return { 'done', element, redis.call('LLEN', to) }
end
if action == 'range' then
  local first, last = ARGV[4] + 0, ARGV[5] + 0
  if first < 0 then first = math.max(0, first + length) end
  last = last < 0 and last + length or math.min(last, length - 1)
  if first > last then return { 'done', {} } end
  if last < at_hand then return { 'done', redis.call('LRANGE', near, first, last) } end
  if first < length - beyond then return { 'deep' } end
  return { 'done', redis.call('LRANGE', far, first - length, last - length) }
end

local count = math.min(ARGV[4] + 0, length)
if count > at_hand and middle ~= '0' then return { 'deep' } end
local popped = redis.call(outward .. 'POP', near, count) or {}
if #popped < count then
  for _, element in ipairs(redis.call(outward .. 'POP', far, count - #popped)) do
    popped[#popped + 1] = element
  end
end
if count > 0 and redis.call('HINCRBY', manifest, 'length', -count) == 0 then
  redis.call('UNLINK', key)
end
return { 'done', popped }
