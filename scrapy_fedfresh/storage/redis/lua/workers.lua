-- What a worker's scripts know of the frontier and of the other workers.
local meta = read_meta(
  'format', 'pages', 'dropped', 'journal', 'observations', 'changes', 'mail', 'deaths',
  'active_at', 'began_at', 'balance', 'balance_at'
)
local epoch, has_balance = unpack(redis.call('HMGET', KEYS[1], 'epoch', 'balance'))
if meta.format > call.format then
  fail('converted')
elseif epoch ~= call.epoch then
  fail('vanished')
elseif meta.journal < call.cursor then
  fail('rolled back')
end

local workers, flat = {}, redis.call('HGETALL', key('workers'))
has_been_read[key('workers')] = true
for i = 1, #flat, 2 do
  workers[flat[i]] = cmsgpack.unpack(flat[i + 1])
end

-- The rows and hosts that others wrote after the worker's cursor, and whether the journal has been
-- trimmed past that cursor.
local new_rows, new_hosts, behind = {}, {}, false
if meta.journal > call.cursor then
  local entries = redis.call('XRANGE', key('journal'), text(call.cursor + 1), '+')
  for _, entry in ipairs(entries) do
    local writer, ids, names = cmsgpack.unpack(entry[2][2])
    if writer ~= call.worker then
      for _, id in ipairs(ids) do new_rows[id] = true end
      for _, name in ipairs(names) do new_hosts[name] = true end
    end
  end
  behind = #entries < meta.journal - call.cursor
end

local function balance()
  if not has_balance then
    return call.budget.balance
  end
  local accrued = math.max(now - meta.balance_at, 0) * call.budget.rate
  return math.min(meta.balance + accrued, call.budget.capacity)
end

