-- Every script starts with this. KEYS[1] is the frontier's `meta`, and the others share its slot.
local call = cmsgpack.unpack(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local NONE = {}

-- Ends the script with one of the faults that keyspace.py explains.
local function fail(fault, name)
  error({err = 'FRONTIER [' .. fault .. '] [' .. (name or '') .. ']'})
end

local declared, name_at = {}, #KEYS[1] - #'meta' + 1
for i = 1, #KEYS do declared[string.sub(KEYS[i], name_at)] = KEYS[i] end

-- Keys whose type has been proved by reading them, which saves asking for it before a write.
local has_been_read = {}

local function key(name)
  return declared[name] or fail('undeclared', name)
end

-- Every number goes to Redis through this, since some versions would write 100000000 as 1e+8.
local function text(number)
  return string.format(number % 1 == 0 and '%d' or '%.17g', number)
end

local function stored_number(value, name)
  local number = tonumber(value or 0)
  return number and math.abs(number) < 2 ^ 53 and number or fail('damaged', name)
end

-- Returns the numbers with these names in `meta`, where one that is not set is 0.
local function read_meta(...)
  local names, numbers = {...}, {}
  for i, value in ipairs(redis.call('HMGET', KEYS[1], ...)) do
    numbers[names[i]] = stored_number(value, 'meta')
  end
  has_been_read[KEYS[1]] = true
  return numbers
end

-- A page's record is its row's number, its request's length, its request and its PageRecord.
local function row_number(record, pages)
  local id = record and #record >= 8 and struct.unpack('<I4', record)
  return id and id < pages and id
end

-- Lua's stack limits how many arguments a command can have.
local MOST_ARGUMENTS = 2000

local function read_records(pages, count)
  local records = {}
  if #pages > 0 and redis.call('EXISTS', key('details')) == 0 then
    return count == 0 and records or fail('lost', 'details')
  end
  for first = 1, #pages, MOST_ARGUMENTS do
    local last = math.min(first + MOST_ARGUMENTS - 1, #pages)
    for i, record in ipairs(redis.call('HMGET', key('details'), unpack(pages, first, last))) do
      records[first + i - 1] = record
    end
    has_been_read[key('details')] = true
  end
  return records
end

