local verb = ARGV[5]
if ARGV[4] ~= '' then redis.call('HINCRBY', KEYS[3], ARGV[ARGV[4] + 6], 1) end
if verb == 'ZREMIF' then
  return redis.call('ZSCORE', bucket, ARGV[6]) == ARGV[7] and redis.call('ZREM', bucket, ARGV[6]) or 0
end
local reply = redis.pcall(verb, bucket, unpack(ARGV, 6))
-- Lua's numbers have only 53 bits.
if verb == 'HINCRBY' and type(reply) == 'number' then return redis.call('HGET', bucket, ARGV[6]) end
return reply
