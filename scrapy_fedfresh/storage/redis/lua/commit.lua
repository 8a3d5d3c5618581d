-- Writes one batch, renews the worker's leases, and returns what other workers have done.
if fault() then
  return reply({fault = fault()})
end
local workers = read_workers()
local me = workers[call.worker] or {batch = call.batch - 1, reserved = 0, busy = true, rejected = {}}
if me.batch < call.batch - 1 then
  return reply({fault = 'rolled back'})
end

-- If Redis's clock has gone back, leases and waits keep the time that they had left.
local step_s = number('active_at') - now
if step_s > 1 then
  for name, worker in pairs(workers) do
    worker.expires = worker.expires - step_s
    redis.call('HSET', key('workers'), name, cmsgpack.pack(worker))
  end
  for _, waits in ipairs({key('turns'), key('rests')}) do
    for _, host in ipairs(redis.call('ZRANGE', waits, 0, -1)) do
      redis.call('ZINCRBY', waits, -step_s, host)
    end
  end
end

-- If Redis was out of everyone's reach, their silence does not show that they are dead.
local outage = workers[call.worker] and now - number('active_at') > call.lease_s / 2
local unpaid = 0
workers[call.worker] = nil
for name, worker in pairs(workers) do
  if outage then
    worker.expires = now + call.lease_s
    redis.call('HSET', key('workers'), name, cmsgpack.pack(worker))
  elseif worker.expires < now then
    unpaid, workers[name] = unpaid + worker.reserved, nil
    redis.call('HDEL', key('workers'), name)
    redis.call('HINCRBY', meta, 'deaths', 1)
  end
end

if call.batch == 1 and not next(workers) then
  redis.call('HSET', meta, 'began_at', now)
end

local mine, theirs = {}, {}
local leases = redis.call('HGETALL', key('leases'))
for i = 1, #leases, 2 do
  if leases[i + 1] == call.worker then
    mine[leases[i]] = true
  elseif workers[leases[i + 1]] then
    theirs[leases[i]] = true
  else
    redis.call('HDEL', key('leases'), leases[i])
  end
end
local new_rows, new_hosts, behind = unseen()

local made = {}
local function write_part(part, id, data)
  local name, offset = place(part, id)
  if made[name] == nil then made[name] = redis.call('EXISTS', name) == 1 end
  if not made[name] then
    if part == 'tails' and not string.find(data, '[^%z]') then return end
    -- Made at its full size, a string is not padded for growth.
    redis.call('SETRANGE', name, call.rows_per_key * call[part] - 1, '\0')
    made[name] = true
  end
  redis.call('SETRANGE', name, offset, data)
end

local function is_taken_over(page, id)
  return not mine[page] and (theirs[page] or new_rows[id] or behind)
end

-- If the batch rests on what no longer holds, returns those of its claimed pages that are lost.
local function outdated()
  local lost = {}
  for _, page in ipairs(call.claimed) do
    local id = not mine[page] and row_number(redis.call('HGET', key('details'), page) or '')
    if id and is_taken_over(page, id) then table.insert(lost, page) end
  end
  for name, value in pairs(call.expected) do
    if redis.call('HGET', key('documents'), name) ~= value then return lost end
  end
  return #lost > 0 and lost
end

-- Returns the row's number, or nil if another worker knows the page better.
local function write_page(page, row, request, page_record)
  local record = redis.call('HGET', key('details'), page)
  local id = record and row_number(record)
  if not id then
    if not request then return nil end
    id, page_record = redis.call('HINCRBY', meta, 'pages', 1) - 1, page_record or ''
  elseif is_taken_over(page, id) then
    return nil
  end
  if row then
    write_part('rows', id, string.sub(row, 1, call.rows))
    write_part('tails', id, string.sub(row, call.rows + 1))
  end
  if request or page_record then
    local split = record and #record >= 8 and 8 + struct.unpack('<I4', record, 5)
    request = request or string.sub(record, 9, split)
    local dropped = (#request == 0 and 1 or 0) - (split == 8 and 1 or 0)
    if dropped ~= 0 then redis.call('HINCRBY', meta, 'dropped', dropped) end
    local rest = request .. (page_record or string.sub(record, split + 1))
    redis.call('HSET', key('details'), page, struct.pack('<I4I4', id, #request) .. rest)
  end
  return id
end

-- An entry's id is the number of its first or last record, so that a bound is one XTRIM.
local function log(name, batch, by_first)
  local last = redis.call('HINCRBY', meta, name, batch.count + batch.skipped)
  redis.call('XADD', key(name), by_first and last - batch.count + 1 or last, '', batch.data)
  redis.call('XTRIM', key(name), 'MINID', math.max(last - batch.most + 1, 0))
end

-- A batch is sent again if its answer was lost, and must then not count twice.
if me.batch < call.batch then
  local lost = outdated()
  if lost then return reply({outdated = lost}) end
  local ids, names = {}, {}
  me.batch, me.rejected = call.batch, {}
  for _, page in ipairs(call.pages) do
    local id = write_page(unpack(page))
    table.insert(id and ids or me.rejected, id or page[1])
  end
  for _, page in ipairs(call.released) do
    if mine[page] then redis.call('HDEL', key('leases'), page) end
  end
  for _, host in ipairs(call.hosts) do
    local name, value, rest_until = unpack(host)
    table.insert(names, name)
    redis.call('HSET', key('hosts'), name, value)
    if rest_until > now then redis.call('ZADD', key('rests'), 'GT', rest_until, name) end
  end
  for name, value in pairs(call.documents) do
    redis.call('HSET', key('documents'), name, value)
  end
  for name, cells in pairs(call.cells) do
    for _, cell in ipairs(cells) do
      if cell[2] then
        redis.call('HSET', key(name), cell[1], cell[2])
      else
        redis.call('HDEL', key(name), cell[1])
      end
    end
  end
  for _, order in ipairs(call.orders_done) do
    redis.call('XDEL', key('orders'), order)
  end
  if call.observations then log('observations', call.observations, true) end
  if call.changes then log('changes', call.changes, false) end
  if #call.mail > 0 then
    -- Mail is numbered by the clock, so that no number is used again after a failover.
    local last = string.format('%d', math.max(number('mail') + 1, math.floor(now * 1e6)))
    redis.call('XADD', key('mail'), last, 'from', call.worker, unpack(call.mail))
    redis.call('HSET', meta, 'mail', last)
  end
  if call.mail_done > 0 then
    redis.call('XTRIM', key('mail'), 'MINID', string.format('%d', call.mail_done))
  end
  if #ids + #names > 0 then
    local entry = redis.call('HINCRBY', meta, 'journal', 1)
    local value = cmsgpack.pack(call.worker, ids, names)
    redis.call('XADD', key('journal'), 'MAXLEN', '~', call.journal_length, entry, '', value)
  end
  if call.presence then
    me.reserved, me.busy, me.note = call.presence.reserved, call.presence.busy, call.presence.note
    unpaid = unpaid + call.presence.spent
  end
end

local news = {
  rows = {}, hosts = {}, leased = {}, rejected = me.rejected, behind = behind, now = now,
  cursor = number('journal'), deaths = number('deaths'), others = 0, busy = false,
  began_at = number('began_at'), notes = {}, last_mail = number('mail'),
  size = number('pages') - number('dropped'),
}
-- Orders go to the worker whose name comes first.
news.order = redis.call('XLEN', key('orders')) > 0
local reserved = 0
for name, worker in pairs(workers) do
  news.order = news.order and redis.sha1hex(call.worker) < redis.sha1hex(name)
  news.others, news.busy = news.others + 1, news.busy or worker.busy
  reserved = reserved + worker.reserved
  table.insert(news.notes, worker.note or '')
end
if call.budget then
  local left = balance() - unpaid
  redis.call('HSET', meta, 'balance', left, 'balance_at', now)
  news.tokens = left - reserved
elseif call.presence and news.others == 0 then
  redis.call('HDEL', meta, 'balance')
end
for id in pairs(new_rows) do
  table.insert(news.rows, read_row(id))
end
for name in pairs(new_hosts) do
  table.insert(news.hosts, {name, redis.call('HGET', key('hosts'), name)})
end
for page in pairs(theirs) do
  table.insert(news.leased, page)
end
news.rows, news.leased = table.concat(news.rows), table.concat(news.leased)

redis.call('HSET', meta, 'active_at', now)
if call.leaving then
  redis.call('HDEL', key('workers'), call.worker)
else
  me.expires = now + call.lease_s
  redis.call('HSET', key('workers'), call.worker, cmsgpack.pack(me))
end
return reply(news)
