#!lua
-- Writes one batch, renews the worker's leases, and returns what other workers have done.
-- A call with nothing to say writes nothing, apart from a renewal now and then.
local RENEWALS_PER_LEASE = 5

-- Calls are numbered, and `taken` is the last of which the worker has heard that it was written.
local was_known = workers[call.worker] ~= nil
local me = workers[call.worker] or {batch = call.taken, reserved = 0, busy = true}
if me.batch < call.taken then fail('rolled back') end

local function set(field, number)
  meta[field] = number
  put('meta', field, text(number))
end

local active_at = meta.active_at
for _, worker in pairs(workers) do active_at = math.max(active_at, worker.at or 0) end
workers[call.worker] = nil

-- If Redis's clock has gone back, leases and waits keep the time that they had left.
local step_s = active_at - now
local has_stepped = step_s > 1
for _, name in ipairs(has_stepped and {'turns', 'rests'} or NONE) do
  local waits = redis.call('ZRANGE', key(name), '0', '-1', 'WITHSCORES')
  for i = 1, #waits, 2 do
    write('ZADD', name, text(stored_number(waits[i + 1], name) - step_s), waits[i])
  end
end

-- If Redis was out of everyone's reach, their silence does not show that they are dead.
local outage = was_known and now - active_at > call.lease_s / 2
local unpaid = 0
for name, worker in pairs(workers) do
  if has_stepped or outage then
    worker.expires, worker.at = outage and now + call.lease_s or worker.expires - step_s, nil
    put('workers', name, cmsgpack.pack(worker))
  elseif worker.expires < now then
    unpaid, workers[name] = unpaid + worker.reserved, nil
    put('workers', name, nil)
    set('deaths', meta.deaths + 1)
  end
end

if call.taken == 0 and not was_known and not next(workers) then set('began_at', now) end

local mine, theirs = {}, {}
local leases = redis.call('HGETALL', key('leases'))
for i = 1, #leases, 2 do
  if leases[i + 1] == call.worker then
    mine[leases[i]] = true
  elseif workers[leases[i + 1]] then
    theirs[leases[i]] = true
  else
    put('leases', leases[i], nil)
  end
end

local function is_taken_over(page, id)
  return not mine[page] and (theirs[page] or new_rows[id] or behind)
end

-- If the batch rests on what no longer holds, returns those of its claimed pages that are lost.
local function outdated(batch)
  local lost, claimed = {}, {}
  for _, page in ipairs(batch.claimed or NONE) do
    if not mine[page] then claimed[#claimed + 1] = page end
  end
  for i, record in ipairs(read_records(claimed, meta.pages)) do
    local id = row_number(record, meta.pages)
    if id and is_taken_over(claimed[i], id) then lost[#lost + 1] = claimed[i] end
  end
  for name, value in pairs(batch.expected or NONE) do
    if redis.call('HGET', key('documents'), name) ~= value then return lost end
  end
  return #lost > 0 and lost
end

local stored_pages, runs = meta.pages, {}
local BLANK_TAIL = string.rep('\0', TAILS.size)
-- Redis pads a string that grows by 1 MB, which after a long step could pass its last size class.
local LONGEST_RUN = 2000

-- Rows that follow one another, as new ones do, make a run that is written at once.
local function write_part(part, id, data)
  local holder, offset = place(part, id)
  if part == TAILS then
    if offset >= holder.length and data == BLANK_TAIL then return end
  elseif holder.length < math.min(stored_pages - holder.first, part.per_key) * part.size then
    fail('lost', holder.name)
  end
  local run = holder.run
  if not run or run.offset + #run * part.size ~= offset or #run == LONGEST_RUN then
    run = {name = holder.name, offset = offset}
    holder.run, runs[#runs + 1] = run, run
  end
  run[#run + 1] = data
end

-- Returns the row's number, or nil if another worker knows the page better.
local function write_page(page, record, row, request, page_record)
  local id = row_number(record, stored_pages)
  if not id then
    if not request then return nil end
    id, page_record, record = meta.pages, page_record or '', false
    meta.pages, row = id + 1, row or string.rep('\0', HEADS.size + TAILS.size)
  elseif is_taken_over(page, id) then
    return nil
  end
  if row then
    write_part(HEADS, id, string.sub(row, 1, HEADS.size))
    write_part(TAILS, id, string.sub(row, HEADS.size + 1))
    if new_rows[id] then new_rows[id] = row end
  end
  if request or page_record then
    local split = record and 8 + struct.unpack('<I4', record, 5)
    request = request or string.sub(record, 9, split)
    meta.dropped = meta.dropped + (#request == 0 and 1 or 0) - (split == 8 and 1 or 0)
    page_record = page_record or string.sub(record, split + 1)
    put('details', page, struct.pack('<I4I4', id, #request) .. request .. page_record)
  end
  return id
end

local function write_pages(pages, contents)
  local ids, rejected, dropped = {}, {}, meta.dropped
  local records = read_records(pages, stored_pages)
  for i, page in ipairs(pages) do
    local id = write_page(page, records[i], unpack(contents[i]))
    if id then ids[#ids + 1] = id else rejected[#rejected + 1] = page end
  end
  for _, run in ipairs(runs) do write('SETRANGE', run.name, text(run.offset), table.concat(run)) end
  if meta.pages ~= stored_pages then set('pages', meta.pages) end
  if meta.dropped ~= dropped then set('dropped', meta.dropped) end
  return ids, rejected[1] and rejected
end

local function write_hosts(hosts)
  local names = {}
  for i, host in ipairs(hosts) do
    local name, value, rest_until = unpack(host)
    names[i] = name
    put('hosts', name, value)
    if new_hosts[name] then new_hosts[name] = value end
    if rest_until > now then write('ZADD', 'rests', 'GT', text(rest_until), name) end
  end
  return names
end

-- An entry's id is the number of its first or last record, by which the log is trimmed.
local function log(name, entry, by_first)
  local last = meta[name] + entry.count + entry.skipped
  set(name, last)
  local id = next_id(name, by_first and last - entry.count + 1 or last)
  write('XADD', name, 'MINID', text(math.max(last - entry.most + 1, 0)), id, '', entry.data)
end

local function write_batch(batch)
  local ids, names = NONE, write_hosts(batch.hosts or NONE)
  if batch.pages then ids, me.rejected = write_pages(batch.pages, batch.contents) end
  for _, page in ipairs(batch.released or NONE) do
    if mine[page] then put('leases', page, nil) end
  end
  for name, value in pairs(batch.documents or NONE) do put('documents', name, value) end
  for name, cells in pairs(batch.cells or NONE) do
    for _, cell in ipairs(cells) do put(name, cell[1], cell[2]) end
  end
  for _, order in ipairs(batch.orders_done or NONE) do write('XDEL', 'orders', order) end
  if batch.observations then log('observations', batch.observations, true) end
  if batch.changes then log('changes', batch.changes, false) end
  if batch.mail then
    -- Mail is numbered by the clock, so that no number is used again after a failover.
    set('mail', math.max(meta.mail + 1, math.floor(now * 1e6)))
    write('XADD', 'mail', next_id('mail', meta.mail), 'from', call.worker, unpack(batch.mail))
  end
  if batch.mail_done then write('XTRIM', 'mail', 'MINID', text(batch.mail_done)) end
  if #ids + #names > 0 then
    set('journal', meta.journal + 1)
    local id, value = next_id('journal', meta.journal), cmsgpack.pack(call.worker, ids, names)
    write('XADD', 'journal', 'MAXLEN', '~', text(call.journal_length), id, '', value)
  end
end

local function has_changed(presence)
  return presence.spent > 0 or presence.reserved ~= me.reserved or presence.busy ~= me.busy
    or presence.note ~= me.note
end

-- A batch is sent again if its answer was lost, and must then not count twice.
local batch, presence = call.writes, call.presence
local has_news = batch or not was_known or presence and has_changed(presence)
local is_taken = has_news and me.batch < call.batch
if is_taken then
  local lost = outdated(batch or NONE)
  if lost then return cmsgpack.pack({outdated = lost}) end
  me.batch, me.rejected = call.batch, nil
  write_batch(batch or NONE)
  if presence then
    me.reserved, me.busy, me.note = presence.reserved, presence.busy, presence.note
    unpaid = unpaid + presence.spent
  end
end

local news = {
  batch = me.batch, rejected = me.batch == call.batch and me.rejected or NONE, behind = behind,
  now = now, cursor = meta.journal, deaths = meta.deaths, began_at = meta.began_at,
  last_mail = meta.mail, size = meta.pages - meta.dropped, pages = meta.pages,
  others = 0, busy = false, notes = {}, hosts = {},
}
-- Orders go to the worker whose name comes first.
local orders_done = is_taken and batch and batch.orders_done or NONE
news.order = redis.call('XLEN', key('orders')) > #orders_done
local reserved = 0
for name, worker in pairs(workers) do
  news.order = news.order and redis.sha1hex(call.worker) < redis.sha1hex(name)
  news.others, news.busy = news.others + 1, news.busy or worker.busy
  reserved = reserved + worker.reserved
  news.notes[news.others] = worker.note or ''
end
local rows, leased = {}, {}
for id, row in pairs(behind and NONE or new_rows) do
  rows[#rows + 1] = row == true and read_row(id) or row
end
for name, value in pairs(behind and NONE or new_hosts) do
  if value == true then value = redis.call('HGET', key('hosts'), name) end
  news.hosts[#news.hosts + 1] = {name, value}
end
for page in pairs(theirs) do leased[#leased + 1] = page end
news.rows, news.leased = table.concat(rows), table.concat(leased)

local is_eventful = is_taken or has_stepped or call.leaving
if call.budget then
  local left = balance() - unpaid
  if is_eventful or unpaid > 0 or not has_balance then
    set('balance', left)
    set('balance_at', now)
  end
  news.tokens = left - reserved
elseif presence and has_balance and news.others == 0 then
  put('meta', 'balance', nil)
end

if is_eventful then set('active_at', now) end
local used_s = math.abs(now + call.lease_s - (me.expires or 0))
if call.leaving then
  put('workers', call.worker, nil)
elseif is_eventful or used_s > call.lease_s / RENEWALS_PER_LEASE then
  me.expires, me.at = now + call.lease_s, now
  put('workers', call.worker, cmsgpack.pack(me))
end
return finish(news)
