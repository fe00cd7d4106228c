-- Whether a name matches a pattern of KEYS, as cotenant_commands::glob::matches decides it.
local pattern, name = ...

local STAR, ANY, OPEN, CLOSE, NOT, DASH, ESCAPE = string.byte('*?[]^-\\', 1, 7)

local function signed(byte) return byte > 127 and byte - 256 or byte end

-- The position after the element at `at`, if that element matches the byte.
local function step(at, byte)
  local first, second = string.byte(pattern, at, at + 1)
  if first == ANY then return at + 1 end
  if first == ESCAPE and second then return second == byte and at + 2 end
  if first ~= OPEN then return first == byte and at + 1 end
  local negated, found = second == NOT, false
  at = at + (negated and 2 or 1)
  while at <= #pattern do
    local low, middle, high = string.byte(pattern, at, at + 2)
    if low == ESCAPE and middle then
      low, high, at = middle, middle, at + 2
    elseif low == CLOSE then
      at = at + 1
      break
    elseif middle == DASH and high then
      at = at + 3
    else
      high, at = low, at + 1
    end
    low, high = signed(low), signed(high)
    found = found or math.min(low, high) <= signed(byte) and signed(byte) <= math.max(low, high)
  end
  return found ~= negated and at
end

if name == '' then return pattern == '' end
local at, position, after_star, star_position = 1, 1, nil, nil
while position <= #name do
  cotenant_ticks = cotenant_ticks - 1
  if cotenant_ticks < 0 then cotenant_check() end
  if string.byte(pattern, at) == STAR then
    at, after_star, star_position = at + 1, at + 1, position
  else
    at, position = step(at, string.byte(name, position)), position + 1
    if not at then
      if not after_star then return false end
      star_position = star_position + 1
      at, position = after_star, star_position
    end
  end
end
return not string.find(pattern, '[^*]', at)
