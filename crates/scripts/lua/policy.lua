-- A tenant's policy, as cotenant_commands::policy applies it outside scripts. Its form is in
-- src/policy.rs.
local rules, tools = ...
local fail, keyword, integer = tools.fail, tools.keyword, tools.integer

local seed, max_value, max_elements, allows, listed, ttl_rules, max_collection, compresses =
  string.match(rules, '^(%d+);(%d+);(%d+);([+-])([^;]*);([^;]*);(%d+);(%d)')
max_value, max_elements = max_value + 0, max_elements + 0

local policy = {}

function policy.denies(name)
  return (string.find(listed, ',' .. name .. ',', 1, true) ~= nil) ~= (allows == '+')
end

local function number(value) return value and integer(value) or 0 end

-- Its longest argument, or the length that it would stretch a string to.
local function largest_value(name, request)
  local largest = 0
  if name == 'setrange' and request[4] ~= '' then
    largest = number(request[3]) + #tostring(request[4])
  elseif name == 'setbit' then
    largest = math.floor(number(request[3]) / 8) + 1
  end
  for at = 2, request.n do
    largest = math.max(largest, #tostring(request[at]))
    local option = name == 'bitfield' and at + 2 <= request.n and keyword(request[at])
    if option == 'set' or option == 'incrby' then
      local bits, offset = number(string.sub(request[at + 1], 2)), request[at + 2]
      local index = string.match(offset, '^#(.*)')
      local start = index and number(index) * bits or number(offset)
      largest = math.max(largest, math.ceil((start + bits) / 8))
    end
  end
  return largest
end

local check_strings = COMPRESSED

-- For a string that SORT reads, by its stored name.
function policy.admit_read(key)
  local problem = compresses == '1' and check_strings('sort', { 'sort', key }, 2, tostring)
  if problem then fail(problem) end
end

-- Raises an error, or returns what looks after the TTLs of the command's keys, if anything must.
function policy.admit(name, request, arity, traits)
  local width, has_values, effect = string.match(traits, '^(%d)(%d)(%a*)')
  if policy.denies(name) then
    fail("NOPERM This tenant has no permissions to run the '" .. name .. "' command")
  elseif has_values == '1' and max_value > 0 and largest_value(name, request) > max_value then
    fail('ERR tenant quota exceeded: max_value is ' .. max_value .. ' bytes')
  elseif width ~= '0' and max_elements > 0 and (request.n + arity) / width >= max_elements then
    fail('ERR tenant quota exceeded: max_elements is ' .. max_elements)
  end
  local entry, problem = ',' .. name .. ',', nil
  if max_collection ~= '0' and string.find(ADDING, entry, 1, true) then
    problem = GROWTH(name, request, request.n, tools.stored, max_collection + 0)
  elseif compresses == '1' and string.find(ON_STRINGS, entry, 1, true) then
    problem = check_strings(name, request, request.n, tools.stored)
  end
  if problem then fail(problem) end
  if effect ~= '' and ttl_rules ~= '' then return TTL(ttl_rules, seed, name, effect) end
end

return policy
