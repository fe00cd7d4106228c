-- Keeps a command clear of two flaws of Valkey 9, each of which would strike all tenants.
-- It changes the request, whose key is a stored one, or returns the error that the command is due.
local name, request = ...
if math.floor((rawget(redis, 'VALKEY_VERSION_NUM') or 0) / 0x10000) ~= 9 then return nil end
local key = request[2]
local size = redis.pcall('hlen', key)

-- On a key of another type, 9.0 begins an array and never ends it.
if name == 'hpersist' then return type(size) == 'table' and size.err or nil end

-- For up to a third of the fields, HRANDFIELD draws until it has enough. But the size includes
-- fields that have expired, which it never draws. With a count of the whole size it draws nothing.
local wanted = tonumber(string.match(tostring(request[3]), '^[1-9]%d*$') or 0)
if type(size) ~= 'number' or wanted < 2 or wanted * 3 > size then return nil end
local seen, live = {}, 0
for _, field in ipairs(redis.call('hrandfield', key, -2 * wanted - 8)) do
  if not seen[field] then seen[field], live = true, live + 1 end
end
if live < wanted and #redis.call('hkeys', key) < wanted then request[3] = size end
