-- The error for a command that would show or change the bytes of a compressed value, if it would.
-- `stored` gives a key's stored name. The mark is that of cotenant_compression.
local name, request, count, stored = ...
local mark, first, last = '\137CTZ\r\n\26', 2, 2
for at = 3, count do
  if string.sub(request[at], 1, #mark) == mark then
    return "ERR '" .. name .. "' cannot store a value that looks compressed: use a plain SET"
  end
end
if name == 'mget' or name == 'bitop' then
  first, last = name == 'mget' and 2 or 4, count
elseif name == 'lcs' then
  last = 3
elseif name ~= 'setbit' and name ~= 'setrange' and string.find(name, '^[mp]?set') then
  -- These replace a value, and only an option of SET looks at the old one.
  last = 1
  for at = 4, name == 'set' and count or 0 do
    local option = string.lower(string.sub(request[at], 1, 3))
    if option == 'get' or string.sub(option, 1, 2) == 'if' then last = 2 end
  end
end
for at = first, last do
  if redis.pcall('getrange', stored(request[at]), 0, #mark - 1) == mark then
    return "ERR the value is stored compressed, so '" .. name .. "' cannot be served on it here"
  end
end
