-- Returns the row and the record of each page that is stored.
local found = {}
for _, page in ipairs(call.pages) do
  local record = redis.call('HGET', key('details'), page)
  local id = record and row_number(record)
  if id then table.insert(found, {page, read_row(id), record}) end
end
return reply({found = found})
