-- Claims the pages that nobody else holds or has just written, as far as the budget goes.
if fault() then
  return reply({fault = fault()})
end
local workers = read_workers()
local me, granted = workers[call.worker], {}
local new_rows, _, behind = unseen()
if not me or behind then
  return reply({granted = granted, tokens = 0})
end

local tokens = math.huge
if call.budget and call.paid then
  tokens = balance()
  for _, worker in pairs(workers) do tokens = tokens - worker.reserved end
end
local reserved = math.max(math.min(call.tokens or 0, math.floor(tokens)), 0)
me.reserved = me.reserved + reserved
for _, page in ipairs(call.pages) do
  if tokens < 1 then break end
  local holder = redis.call('HGET', key('leases'), page)
  local record = redis.call('HGET', key('details'), page)
  if not record then
    return reply({fault = 'lost pages'})
  end
  if (holder == call.worker or not workers[holder]) and not new_rows[row_number(record) or -1] then
    redis.call('HSET', key('leases'), page, call.worker)
    table.insert(granted, {page, record})
    tokens, me.reserved, me.busy = tokens - 1, me.reserved + 1, true
  end
end
redis.call('HSET', key('workers'), call.worker, cmsgpack.pack(me))
return reply({granted = granted, tokens = reserved})
