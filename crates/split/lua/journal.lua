-- Continues door.lua. Strikes off each member that has not been written since its count was read.
for at = 5, #ARGV, 2 do
  if redis.call('HGET', KEYS[3], ARGV[at]) == ARGV[at + 1] then
    redis.call('HDEL', KEYS[3], ARGV[at])
  end
end
return { redis.call('HLEN', KEYS[3]), redis.call('HRANDFIELD', KEYS[3], ARGV[4], 'WITHVALUES') }
