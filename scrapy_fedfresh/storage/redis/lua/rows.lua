-- The heads of rows lie end to end in the strings `rows:0`, `rows:1` and so on, and their tails in
-- `tails:0` and so on. A tail that lies beyond the end of its string is all zeros.
local HEADS = {name = 'rows:', size = call.sizes[1], per_key = call.sizes[2]}
local TAILS = {name = 'tails:', size = call.sizes[3], per_key = call.sizes[4]}

-- Returns the string that holds this part of a row, and where.
local function place(part, id)
  local at = id % part.per_key
  local number = (id - at) / part.per_key
  if not part[number] then
    local name = part.name .. number
    part[number] = {name = name, first = id - at, length = redis.call('STRLEN', key(name))}
    has_been_read[key(name)] = true
  end
  return part[number], at * part.size
end

local function read_part(part, id)
  local holder, offset = place(part, id)
  if offset + part.size <= holder.length then
    return redis.call('GETRANGE', key(holder.name), text(offset), text(offset + part.size - 1))
  end
  return part == TAILS and string.rep('\0', part.size) or fail('lost', holder.name)
end

local function read_row(id)
  return read_part(HEADS, id) .. read_part(TAILS, id)
end

