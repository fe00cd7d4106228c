local key, manifest = KEYS[1], KEYS[2]
local stub = redis.call('TYPE', key).ok == 'stream' and redis.call('XRANGE', key, '0-1', '0-1')[1]
local is_split = stub and stub[2][2] == ARGV[1]
local now = redis.call('TIME')
now = now[1] * 1000 + math.floor(now[2] / 1000)
local is_closed = redis.call('HGET', manifest, 'closed')
if is_closed and is_closed + 0 < now then
  redis.call('HDEL', manifest, 'closed')
  redis.call('HINCRBY', manifest, 'version', 1)
  is_closed = false
end
