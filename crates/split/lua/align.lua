#!lua flags=allow-oom
-- Puts a bucket where a version of the manifest has it. ARGV: version, probe, sentinel, shelve.
local door = redis.pcall('GET', KEYS[1])
door = type(door) == 'string' and tonumber(door)
local found = redis.pcall(ARGV[2], door and KEYS[2] or KEYS[1], ARGV[3])
if door and door > ARGV[1] + 0 then return 1 end
if found ~= 1 and found ~= '-inf' then return 0 end
if ARGV[4] ~= '' then
  if not door then redis.call('RENAME', KEYS[1], KEYS[2]) end
  redis.call('SET', KEYS[1], ARGV[1])
elseif door then
  redis.call('RENAME', KEYS[2], KEYS[1])
  redis.call('UNLINK', KEYS[3])
end
return 1
