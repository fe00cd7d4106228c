-- Continues door.lua. Counts the members between two cuts, and gives some of them.
-- ARGV from 4: two cuts of four words each, direction, skip, count. Ranks leave the sentinel out.
local extra = sentinel ~= '' and 1 or 0
local hidden = extra == 1 and redis.call('ZRANK', bucket, sentinel) or math.huge
local size = redis.call('ZCARD', bucket) - extra
local function real(rank) return rank >= hidden and rank + 1 or rank end
local function below(score) return math.max(0, redis.call('ZCOUNT', bucket, '-inf', score) - extra) end

-- Lua's own comparison follows the locale.
local function precedes(a, b)
  for at = 1, math.min(#a, #b) do
    local difference = string.byte(a, at) - string.byte(b, at)
    if difference ~= 0 then return difference < 0 end
  end
  return #a < #b
end

local function rank_of(form, side, score, member)
  if form == 'edge' then return side == 'after' and size or 0 end
  if form == 'score' then return below(side == 'after' and score or '(' .. score) end
  local low, high = 0, size
  if form == 'entry' then low, high = below('(' .. score), below(score) end
  while low < high do
    local middle = math.floor((low + high) / 2)
    local name = redis.call('ZRANGE', bucket, real(middle), real(middle))[1]
    if precedes(name, member) or name == member and side == 'after' then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

local low, high = rank_of(unpack(ARGV, 4, 7)), rank_of(unpack(ARGV, 8, 11))
local total = math.max(0, high - low)
local count = math.min(ARGV[14] + 0, total - ARGV[13])
if count <= 0 then return { total, {} } end
local first = ARGV[12] == 'down' and high - ARGV[13] - count or low + ARGV[13]
return { total, redis.call('ZRANGE', bucket, real(first), real(first + count - 1), 'WITHSCORES') }
