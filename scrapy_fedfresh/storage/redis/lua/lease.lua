#!lua
-- Claims the pages that nobody else holds or has just written, as far as the budget goes.
local me, granted = workers[call.worker], {}
if not me or behind then
  return finish({granted = granted, tokens = 0})
end

local tokens = math.huge
if call.budget and call.paid then
  tokens = balance()
  for _, worker in pairs(workers) do tokens = tokens - worker.reserved end
end
local reserved = math.max(math.min(call.tokens or 0, math.floor(tokens)), 0)
local records = read_records(call.pages, meta.pages)
for i, page in ipairs(call.pages) do
  if tokens < 1 then break end
  local holder, record = redis.call('HGET', key('leases'), page), records[i]
  if not record then
    -- If all that were counted are there, the page came from a write that has been lost.
    fail(redis.call('HLEN', key('details')) < meta.pages and 'lost' or 'rolled back', 'details')
  end
  local is_free = holder == call.worker or not workers[holder]
  if is_free and not new_rows[row_number(record, meta.pages)] then
    put('leases', page, call.worker)
    granted[#granted + 1] = {page, record}
    tokens, me.busy = tokens - 1, true
  end
end
if reserved + #granted > 0 then
  me.reserved = me.reserved + reserved + #granted
  put('workers', call.worker, cmsgpack.pack(me))
end
return finish({granted = granted, tokens = reserved})
