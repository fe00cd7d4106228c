-- Runs one command unless a check finds a problem. The arguments are the protocol that the reply
-- needs, the check's limit, the command's name in lower case, and its stored arguments.
local protocol, limit = table.remove(ARGV, 1), table.remove(ARGV, 1)
local problem = CHECK(ARGV[1], ARGV, #ARGV, tostring, limit + 0)
if problem then return { err = problem } end
redis.setresp(protocol + 0)
local reply = redis.pcall(unpack(ARGV))
-- Lua's numbers have only 53 bits.
if ARGV[1] == 'hincrby' and type(reply) == 'number' then
  return { ok = redis.call('hget', ARGV[2], ARGV[3]) }
end
return reply
