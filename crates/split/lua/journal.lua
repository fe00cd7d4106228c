-- Continues door.lua. Strikes off each member that has not been written since its count was read.
-- While its slot moves, a script may not touch a key that it has emptied.
local left = redis.call('HLEN', KEYS[3])
for at = 5, #ARGV, 2 do
  if left > 0 and redis.call('HGET', KEYS[3], ARGV[at]) == ARGV[at + 1] then
    left = left - redis.call('HDEL', KEYS[3], ARGV[at])
  end
end
return { left, left > 0 and redis.call('HRANDFIELD', KEYS[3], ARGV[4], 'WITHVALUES') or {} }
