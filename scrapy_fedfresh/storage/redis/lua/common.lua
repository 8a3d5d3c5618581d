#!lua
-- Every script starts with this. All keys share KEYS[1]'s hash tag, and so one cluster slot.
local meta = KEYS[1]
local prefix = string.sub(meta, 1, -#'meta' - 1)
local call = cmsgpack.unpack(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function key(name)
  return prefix .. name
end

local function number(field)
  return tonumber(redis.call('HGET', meta, field)) or 0
end

local function reply(value)
  return cmsgpack.pack(value)
end

-- Says what is wrong if this is not the frontier that the worker has been following.
local function fault()
  if number('format') > call.format then
    return 'converted'
  elseif redis.call('HGET', meta, 'epoch') ~= call.epoch then
    return 'vanished'
  elseif number('journal') < call.cursor then
    return 'rolled back'
  end
end

local function read_workers()
  local workers, flat = {}, redis.call('HGETALL', key('workers'))
  for i = 1, #flat, 2 do
    workers[flat[i]] = cmsgpack.unpack(flat[i + 1])
  end
  return workers
end

-- Returns the rows and hosts that others wrote after the worker's cursor, and whether
-- the journal has been trimmed past that cursor.
local function unseen()
  local rows, hosts = {}, {}
  local entries = redis.call('XRANGE', key('journal'), call.cursor + 1, '+')
  for _, entry in ipairs(entries) do
    local writer, ids, names = cmsgpack.unpack(entry[2][2])
    if writer ~= call.worker then
      for _, id in ipairs(ids) do rows[id] = true end
      for _, name in ipairs(names) do hosts[name] = true end
    end
  end
  return rows, hosts, #entries < number('journal') - call.cursor
end

-- A page's record is its row's number, its request's length, its request and its PageRecord.
local function row_number(record)
  if #record >= 8 then
    return (struct.unpack('<I4', record))
  end
end

-- `part` is 'rows' or 'tails', and the call gives the size of each.
local function place(part, id)
  return key(part .. ':' .. math.floor(id / call.rows_per_key)), id % call.rows_per_key * call[part]
end

local function read_part(part, id)
  local name, offset = place(part, id)
  local data = redis.call('GETRANGE', name, offset, offset + call[part] - 1)
  return data .. string.rep('\0', call[part] - #data)
end

local function read_row(id)
  return read_part('rows', id) .. read_part('tails', id)
end

local function balance()
  local stored = tonumber(redis.call('HGET', meta, 'balance'))
  if not stored then
    return call.budget.balance
  end
  local accrued = math.max(now - number('balance_at'), 0) * call.budget.rate
  return math.min(stored + accrued, call.budget.capacity)
end

