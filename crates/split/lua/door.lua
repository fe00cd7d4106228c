local bucket, sentinel = KEYS[1], ARGV[3]
if ARGV[1] ~= '' then
  if redis.pcall('GET', bucket) ~= ARGV[1] then return { err = 'WRONGTYPE' } end
  bucket = KEYS[2]
end
if sentinel ~= '' then
  local found = redis.pcall(ARGV[2], bucket, sentinel)
  if found ~= 1 and found ~= '-inf' then return { err = 'WRONGTYPE' } end
end
