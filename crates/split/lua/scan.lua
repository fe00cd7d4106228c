-- Continues door.lua. A page of a scan, and then which server's order its cursor is in.
local page = redis.call(ARGV[4], bucket, unpack(ARGV, 5))
local about = redis.pcall('INFO', 'server')
page[3] = type(about) == 'string' and string.match(about, 'run_id:(%x%x%x%x%x%x%x%x)') or ''
return page
